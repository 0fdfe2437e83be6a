import dataclasses
import datetime as dt
import enum
from pathlib import Path

import pydantic
import pytest
from hypothesis import given
from hypothesis import strategies as st

from actors import UsageError
from actors._common import codec
from actors._values import load

text = st.text(st.characters(exclude_categories=()))
keys = text | st.integers() | st.binary() | st.uuids() | st.tuples(st.integers(), text)
scalars = (
    st.none() | st.booleans() | st.integers(-(1 << 200), 1 << 200) | st.floats(allow_nan=False)
    | text | st.binary() | st.dates() | st.timedeltas() | st.uuids() | st.decimals(allow_nan=False)
    | st.datetimes(timezones=st.sampled_from([None, dt.timezone(dt.timedelta(hours=5.5))]))
)  # fmt: skip
values = st.recursive(
    scalars, lambda inner: st.lists(inner) | st.dictionaries(keys, inner), max_leaves=10
)


@given(values)
def test_plain_values_round_trip_without_a_declared_type(value):
    assert codec.decode(codec.encode(value)) == value


@given(st.dictionaries(text, st.integers(), min_size=2))
def test_a_digest_ignores_the_order_of_keys_but_not_a_value(value):
    assert codec.digest(value) == codec.digest(dict(reversed(value.items())))
    assert codec.digest(value) != codec.digest({**value, next(iter(value)): None})


@given(st.lists(values | st.lists(st.integers() | text), max_size=3).map(tuple))
def test_the_quick_digest_of_flat_arguments_is_the_ordinary_one(items):
    assert codec.digest_flat(items) in (None, codec.digest([items]))


def test_a_list_of_scalars_is_flat_and_a_list_of_dicts_is_not():
    assert codec.digest_flat((1, ["a"])) == codec.digest([(1, ["a"])])
    assert codec.digest_flat(([{"b": 1, "a": 2}],)) is None


class Colour(enum.Enum):
    RED = "red"


@dataclasses.dataclass
class Cat:
    name: str


@dataclasses.dataclass
class Dog:
    name: str
    born: dt.datetime


class Page(pydantic.BaseModel):
    url: pydantic.HttpUrl
    title: str = pydantic.Field(alias="Title")


@pytest.mark.parametrize(
    ("value", "declared"),
    [
        ((1, "a"), tuple[int, str]),
        ({1: b"\xff"}, dict[int, bytes]),
        ({"a", "b"}, set[str]),
        ([Colour.RED], list[Colour]),
        (Path("a/b"), Path),
        ([Cat("a"), Dog("b", dt.datetime(2020, 1, 1))], list[Cat | Dog]),
        ([Page(url="http://example.org", Title="t"), None], list[Page | None]),
        ([1 << 70, "\ud800"], list[int | str]),
    ],
)
def test_a_value_of_format_1_is_read_as_its_declared_type(value, declared):
    assert load(codec.encode(value), declared) == value


def test_nesting_is_limited_to_200_and_a_cycle_is_refused():
    nested = []
    for _ in range(199):
        nested = [nested]
    assert codec.decode(codec.encode(nested)) == nested
    cycle = []
    cycle.append(cycle)
    for value in ([nested], cycle):
        with pytest.raises(UsageError, match="nesting limit of 200"):
            codec.encode(value)
