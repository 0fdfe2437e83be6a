"""Values keep their meaning across edits to their classes, and annotations are honoured."""

import datetime as dt
import enum
from collections import UserList
from decimal import Decimal
from types import SimpleNamespace
from typing import Annotated, Any

import numpy as np
import pytest
from pydantic import AfterValidator, AwareDatetime, Field, PositiveInt, SecretStr, create_model

from actors import UsageError, actor, tool
from actors import _values as values
from actors._common import codec
from actors._engine.arguments import Arguments
from actors.agent._schemas import Signature


def model(name, **fields):
    return create_model(name, amount=(int, ...), **fields)


def test_a_renamed_member_is_never_read_as_another_that_was_known():
    paid, refund, renamed = model("Paid"), model("Refund"), model("Refunded", why=(str, ""))
    data, _ = values.settle(refund(amount=5), paid | refund)
    assert values.load(data, paid | renamed) == renamed(amount=5)
    assert codec.decode(data) == {"amount": 5}
    for declared in (paid, paid | None, renamed | model("Other")):
        with pytest.raises(UsageError, match="recorded as a Refund"):
            values.load(data, declared)


def test_an_enum_member_is_found_by_its_name():
    old, new = enum.Enum("State", "PAID REFUNDED"), enum.Enum("State", "NEW PAID REFUNDED")
    data = values.dump(old.REFUNDED)
    assert values.load(data, new) is new.REFUNDED
    with pytest.raises(UsageError, match="no member REFUNDED"):
        values.load(data, enum.Enum("State", "NEW PAID"))


def test_an_added_default_is_made_as_its_class_would_unless_it_could_vary():
    data = values.dump(model("Bill")(amount=2))
    fee = (Decimal, Field("1.5", validate_default=True))
    twice = (int, Field(default_factory=lambda data: data["amount"] * 2))
    new = model("Bill", fee=fee, twice=twice)
    assert values.load(data, new) == new(amount=2)
    with pytest.raises(UsageError, match="'day', whose default could be another"):
        values.load(data, model("Bill", day=(dt.date, Field(default_factory=dt.date.today))))


def test_an_actors_annotations_and_field_defaults_apply_once():
    @actor
    async def pay(
        ctx, n: PositiveInt, to: Annotated[str, AfterValidator(lambda s: s + "!")],
        at: AwareDatetime, tries: int = Field(default=3),
    ): ...  # fmt: skip

    given = {"n": 1, "to": "a", "at": "2026-01-01T00:00:00Z"}
    with values.enforced():
        bound, _ = pay._bind(given)
    assert bound == {"n": 1, "to": "a!", "at": dt.datetime(2026, 1, 1, tzinfo=dt.UTC), "tries": 3}
    assert pay._bind(bound, recorded=True)[0] == bound
    with pytest.raises(UsageError, match="greater than 0"):
        pay._admit(given | {"n": -1})
    assert values.settle(-1, PositiveInt)[1] == -1


def test_a_tool_gets_the_default_of_its_field():
    @tool
    def refund(order: str, why: str = Field(default="none", description="Why")): ...

    assert Arguments(refund, ("A",), {}).fresh() == (("A", "none"), {})
    schema = Signature(refund).definition["input_schema"]
    assert (schema["required"], schema["properties"]["why"]["description"]) == (["order"], "Why")


def test_inputs_and_arguments_are_told_apart_by_class():
    charge, refund = model("Charge")(amount=5), model("Refund")(amount=5)
    assert values.told_apart(values.dump([charge]), values.dump([refund]))
    assert values.told_apart(values.dump(SecretStr("a")), values.dump(SecretStr("b")))
    assert not values.told_apart(values.dump([charge]), values.dump([{"amount": 5}]))
    assert not values.matches([refund], values.digest([charge]))
    assert values.matches([model("Charge", note=(str, ""))(amount=5)], values.digest([charge]))
    assert values.matches([charge], codec.digest([charge]))


def test_less_common_values_arrive_equal():
    held = model("Held", extra=(Any, None))(amount=1, extra={(1, 2): {3}})
    for value in (UserList([1]), SimpleNamespace(a=(1,)), dt.timezone(dt.timedelta(hours=2)), held):
        assert values.settle(value, type(value))[1] == value
    assert values.settle(np.ones((2, 3), order="F"), np.ndarray)[1].flags.f_contiguous
    strings = np.array(["a"], dtype=np.dtypes.StringDType())
    assert values.settle(strings, np.ndarray)[1].dtype == strings.dtype


def test_a_zone_that_cannot_be_found_again_is_refused():
    class Local(dt.tzinfo):
        def utcoffset(self, when):
            return when and dt.timedelta(hours=1)

    with pytest.raises(UsageError, match="time zone"):
        values.dump(dt.datetime(2026, 1, 1, tzinfo=Local()))
