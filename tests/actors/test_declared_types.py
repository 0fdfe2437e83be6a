"""A value with a declared type is read back equal, in the same classes, with nothing run again."""

import collections as cs
import dataclasses
import datetime as dt
import enum
import ipaddress
import json
import random
import re
import threading
import types
import typing as t
from decimal import Decimal
from fractions import Fraction
from pathlib import Path, PurePosixPath
from uuid import UUID, uuid4
from zoneinfo import ZoneInfo

import msgspec
import pydantic
import pytest

from actors import UsageError
from actors import _values as values
from actors._common import codec
from actors._common.types import hints

if t.TYPE_CHECKING:
    from email.headerregistry import Address

T = t.TypeVar("T")
RAN = []


@dataclasses.dataclass(frozen=True)
class Paid:
    note: str


@dataclasses.dataclass(frozen=True)
class Declined:
    note: str


@dataclasses.dataclass(frozen=True)
class Tipped(Paid):
    tip: int


class Rate(enum.Enum):
    LOW = 0.5
    PAIR = (1, 2)


class Mode(enum.Flag):
    READ = 1
    WRITE = 2


class Level(enum.IntEnum):
    HIGH = 2


class Point(t.NamedTuple):
    x: int
    outcome: Paid | Declined


class Row(t.TypedDict):
    outcome: Paid | Declined
    when: t.NotRequired[dt.date]


@dataclasses.dataclass(slots=True)
class Scaled:
    cents: int
    factor: dataclasses.InitVar[int]
    total: int = dataclasses.field(init=False)

    def __post_init__(self, factor):
        self.total = self.cents * factor


@dataclasses.dataclass
class Tree:
    children: "list[Tree]"


class Login(pydantic.BaseModel, extra="allow"):
    token: pydantic.SecretStr
    url: pydantic.HttpUrl
    hidden: int = pydantic.Field(0, exclude=True)
    _session: str = pydantic.PrivateAttr(default_factory=lambda: uuid4().hex)

    @pydantic.computed_field
    def host(self) -> str:
        return self.url.host


class Ids(pydantic.RootModel[list[UUID]]):
    pass


class Strict(pydantic.BaseModel, strict=True):
    when: dt.date
    level: Level


@pydantic.dataclasses.dataclass
class Doubled:
    n: t.Annotated[int, pydantic.AfterValidator(lambda n: n * 2)]


class Cat(msgspec.Struct, tag=True, array_like=True):
    name: str


class Dog(msgspec.Struct, tag=True, rename="camel"):
    pet_name: str
    toy: str | msgspec.UnsetType = msgspec.UNSET


LONDON = dt.datetime(2024, 10, 27, 1, 30, tzinfo=ZoneInfo("Europe/London"), fold=1)
LOGIN = Login(token="hunter2", url="http://example.org", hidden=3, more="x")
CASES = [
    (Paid | Declined, Declined("no")),
    (Paid, Tipped("yes", 2)),
    (Paid | Declined, Tipped("yes", 2)),
    (t.Sequence[Paid | Declined], (Declined("no"), Paid("yes"))),
    (t.Mapping[Paid | Declined, Rate], {Declined("no"): Rate.LOW, Paid("yes"): Rate.PAIR}),
    (dict[tuple[int, str], frozenset[int]], {(1, "a"): frozenset({1, 2})}),
    (Mode, Mode.READ | Mode.WRITE),
    (int, Level.HIGH),
    (t.Literal[Level.HIGH, "a"], Level.HIGH),
    (t.Annotated[t.NewType("Id", UUID), "note"], UUID(int=1)),
    (list[str | UUID], [UUID(int=1), str(UUID(int=1))]),
    (list[float | int], [1, 1.0, 1 << 80]),
    (list[list[int] | tuple[int, ...]], [(1,), [1]]),
    (float, 2**53 + 1),
    (Point, Point(1, Declined("no"))),
    (Row, {"outcome": Declined("no")}),
    (Scaled, Scaled(2, 3)),
    (Tree, Tree([Tree([])])),
    (cs.Counter[str], cs.Counter("aab")),
    (cs.OrderedDict[int, str], cs.OrderedDict({2: "b", 1: "a"})),
    (cs.defaultdict[str, list[int]], cs.defaultdict(list, a=[1])),
    (cs.deque[int], cs.deque([1], maxlen=3)),
    (dt.datetime, LONDON),
    (tuple[Decimal, Fraction, complex], (Decimal("1.10"), Fraction(1, 3), 1 + 2j)),
    (tuple[Path, PurePosixPath, bytearray], (Path("a"), PurePosixPath("b"), bytearray(b"c"))),
    (tuple[ipaddress.IPv4Address, re.Pattern], (ipaddress.ip_address("127.0.0.1"), re.compile("a"))),
    (Login, LOGIN),
    (pydantic.SecretStr, pydantic.SecretStr("hunter2")),
    (Ids, Ids([UUID(int=1)])),
    (Strict, Strict(when=dt.date(2020, 1, 1), level=Level.HIGH)),
    (Doubled, Doubled(2)),
    (list[Cat | Dog], [Cat("a"), Dog("b")]),
]  # fmt: skip


def carried(value, declared):
    data, live = values.settle(value, declared)
    replayed = values.load(data, declared)
    assert repr(live) == repr(replayed)
    return replayed


@pytest.mark.parametrize(("declared", "value"), CASES, ids=[repr(c[0])[:40] for c in CASES])
def test_a_value_arrives_as_it_was_given_and_shows_in_its_plain_shape(declared, value):
    got = carried(value, declared)
    assert (got, type(got), repr(got)) == (value, type(value), repr(value))
    shown = codec.decode(values.dump(value))
    assert "hunter2" not in json.dumps(codec.jsonable(shown))
    try:
        plain = codec.encode(value)
    except UsageError:
        return
    assert codec.encode(shown) == plain


@pytest.mark.parametrize(
    ("declared", "given", "wanted"),
    [
        (float, 1, 1.0),
        (Decimal | None, values.parse_number("1234567890123456789.01"),
         Decimal("1234567890123456789.01")),
        (list[float], [values.parse_number("0.10000000000000001")], [0.1]),
        (list[Rate], [0.5, [1, 2]], [Rate.LOW, Rate.PAIR]),
        (Strict, {"when": "2020-01-01", "level": 2},
         Strict(when=dt.date(2020, 1, 1), level=Level.HIGH)),
        (dict[int, set[UUID]], {"1": [str(UUID(int=1))]}, {1: {UUID(int=1)}}),
        (Scaled, {"cents": 2, "factor": 3}, Scaled(2, 3)),
        (Doubled, {"n": 2}, Doubled(2)),
        (list[Cat | Dog], [["Cat", "a"], {"type": "Dog", "petName": "b"}], [Cat("a"), Dog("b")]),
        (Paid | Tipped, {"note": "a", "tip": 1}, Tipped("a", 1)),
        (Row, {"outcome": Declined("a"), "when": "2020-01-01"},
         {"outcome": Declined("a"), "when": dt.date(2020, 1, 1)}),
        (t.Any, (Paid("a"), {1}), [{"note": "a"}, [1]]),
        (dict[str, t.Any], {"a": (Paid("a"), Rate.LOW)}, {"a": [{"note": "a"}, 0.5]}),
    ],
)  # fmt: skip
def test_another_form_is_converted_once(declared, given, wanted):
    assert repr(carried(given, declared)) == repr(wanted)


def test_numpy_values_keep_their_type_and_shape():
    np = pytest.importorskip("numpy")
    for value in (
        np.float32(0.1), np.int64(3), np.bool_(True), np.float64(0.5), np.zeros((0, 2), "u1"),
        np.arange(6, dtype="f4").reshape(2, 3), np.array(["2020-01-01"], "M8[ns]"), np.array([1j]),
        np.array([(1, 2.0)], [("a", "i4"), ("b", "f8")]), np.array(["a", "bc"]),
    ):  # fmt: skip
        assert repr(carried(value, type(value))) == repr(value)
    assert repr(carried([np.int64(3)], list[int])) == "[3]"
    assert repr(carried([1, 2], np.typing.NDArray[np.float32])) == repr(np.array([1, 2], "f4"))


def test_a_class_may_be_nested_up_to_the_limit():
    @dataclasses.dataclass
    class Link:
        rest: "Link | None"

    chain = None
    for _ in range(190):
        chain = Link(chain)
    assert carried(chain, Link) == chain


def test_attrs_converters_run_once():
    attrs = pytest.importorskip("attrs")

    @attrs.frozen
    class Price:
        _cents: int = attrs.field(converter=lambda n: n * 100)

    assert carried(Price(2), Price) == Price(2)


def test_an_annotation_that_does_not_resolve_still_carries_its_class():
    @dataclasses.dataclass
    class Local:
        to: "Address | Paid | None"

    def function() -> "list[Local] | None": ...

    assert carried([Local(Paid("a"))], hints(function)["return"]) == [Local(Paid("a"))]


def test_what_cannot_be_stored_is_named():
    @dataclasses.dataclass
    class Holder:
        lock: threading.Thread

    with pytest.raises(UsageError, match=r"Thread cannot be stored.*\$\[0\]\.lock"):
        values.dump([Holder(threading.Thread())])
    with pytest.raises(UsageError, match=r"Thread cannot be stored.*\$\.lock"):
        values.check(Holder | None)
    with pytest.raises(UsageError, match="Expected `Paid`, got `Declined`"):
        values.settle(Declined("no"), Paid)
    for declared, _ in CASES:
        values.check(declared)


def quote(*fields, module="shop"):
    cls = dataclasses.make_dataclass("Quote", fields)
    cls.__module__ = module
    return cls


def test_an_edited_class_reads_its_records_or_names_the_field():
    old = quote(("cents", int, 0))
    data = values.dump(old(500))
    moved = quote(("cents", int, 0), ("note", str, ""), module="billing")
    assert values.load(data, moved | Paid) == moved(500)
    assert values.matches([moved(500)], codec.digest([old(500)]))
    assert not values.matches([moved(500, "gift")], codec.digest([old(500)]))
    assert not values.matches([moved(0)], codec.digest([old(500)]))
    fresh = ("id", UUID, dataclasses.field(default_factory=uuid4))
    for edited, field in [
        (quote(("total", int, 0)), "cents"),
        (quote(("cents", str)), "cents"),
        (quote(("cents", int), fresh), "'id'"),
    ]:
        with pytest.raises(UsageError, match=field):
            values.load(data, edited)


LEAVES = [
    (int, lambda r: r.randrange(-(1 << 70), 1 << 70)),
    (str | UUID, lambda r: r.choice([UUID(int=r.getrandbits(64)), "é"])),
    (float | None, lambda r: r.choice([None, r.random()])),
    (Decimal, lambda r: Decimal(r.randrange(999)) / 100),
    (dt.datetime, lambda r: LONDON),
    (Rate, lambda r: Rate.LOW),
    (set[str], lambda r: set(r.sample("abcdef", 3))),
]


def generate(r, depth):
    """A type, and a function that makes values of it."""
    shape = r.choice(["class"] * 4 + ["list", "tuple", "dict", "union"]) if depth else "leaf"
    if shape == "leaf":
        return r.choice(LEAVES)
    inner, make = generate(r, r.randrange(depth))
    if shape == "list":
        return list[inner], lambda r: [make(r) for _ in range(r.randrange(3))]
    if shape == "tuple":
        return tuple[inner, int], lambda r: (make(r), 1)
    if shape == "dict":
        return dict[int, inner], lambda r: {r.randrange(9): make(r)}
    members = [generate_class(r, inner, make) for _ in range(1 if shape == "class" else 3)]
    return t.Union[tuple(m[0] for m in members)], lambda r: r.choice(members)[1](r)  # noqa: UP007


def generate_class(r, inner, make):
    """Its validator is not idempotent, and its default is another each time."""

    def bump(self):
        RAN.append(self)
        self.count += 1
        return self

    library, generic = r.choice(["dataclass", "pydantic", "msgspec"]), r.random() < 0.4
    body = {"__annotations__": {"item": T if generic else inner, "count": int, "own_id": UUID}}
    body |= {"count": 0, "__module__": __name__}
    bases, options = (t.Generic[T],) if generic else (), {}
    if library == "pydantic":
        body["own_id"] = pydantic.Field(default_factory=uuid4, serialization_alias="ownId")
        body["bump"] = pydantic.model_validator(mode="after")(bump)
        body["model_config"] = {"arbitrary_types_allowed": True, "strict": r.random() < 0.5}
        bases = (pydantic.BaseModel, *bases)
    elif library == "msgspec":
        body |= {"own_id": msgspec.field(default_factory=uuid4), "__post_init__": bump}
        bases, options = (msgspec.Struct, *bases), {"rename": "camel", "tag": r.random() < 0.5}
    else:
        body |= {"own_id": dataclasses.field(default_factory=uuid4), "__post_init__": bump}
    name = f"Made{r.getrandbits(40)}"
    cls = types.new_class(name, bases, options, lambda space: space.update(body))
    cls = dataclasses.dataclass(cls) if library == "dataclass" else cls
    declared = cls[inner] if generic else cls
    maker = declared if library == "pydantic" else cls
    return declared, lambda r: maker(item=make(r))


def classes_in(value):
    if isinstance(value, dict | list | tuple):
        return [type(value), *map(classes_in, value.values() if type(value) is dict else value)]
    return [type(value), classes_in(value.item)] if hasattr(value, "own_id") else type(value)


def test_generated_classes_arrive_equal_and_run_no_validator_again():
    for seed in range(250):
        r = random.Random(seed)
        declared, make = generate(r, 4)
        value = make(r)
        RAN.clear()
        data, live = values.settle(value, declared)
        for got in (
            live,
            values.load(data, declared),
            values.admit(values.dump(value), declared)[0],
        ):
            assert (got, classes_in(got), RAN) == (value, classes_in(value), []), seed
        assert values.digest(live) == values.digest(value), seed
