"""Values to bytes, with the class of each part that MessagePack alone would lose."""

from __future__ import annotations

import collections
import datetime as dt
import enum
import functools
from decimal import Decimal
from typing import Any
from uuid import UUID

import msgspec
from msgspec.msgpack import Ext

from actors._common import codec, limits
from actors._common.errors import UsageError
from actors._common.handles import Child
from actors._values import classes

LEAVES = codec.SCALARS | {dt.date, dt.timedelta, UUID, Decimal, Child}
_NUMPY_AS_TEXT = ("f16", "f12", "c32", "c24")


class Refusal(UsageError):
    """A part of a value cannot be stored or does not fit. Each container adds to the path."""

    path = ""

    def at(self, place: str) -> Refusal:
        self.path = place + self.path
        return self

    def __str__(self) -> str:
        where = self.path if len(self.path) < 200 else f"{self.path[:200]}..."
        return super().__str__() + (f" - at `${where}`" if where else "")


class _Digits(float):
    """A number from JSON with more digits than a float holds. A declared Decimal gets them all."""

    text: str


class Written:
    """Stands for a value that another process wrote, and is written as it is."""

    def __init__(self, data: bytes) -> None:
        self.data = data


def parse_number(text: str) -> float:
    number = float(text)
    if Decimal(repr(number)) != Decimal(text):
        number = _Digits(text)
        number.text = text
    return number


def is_plain(value: Any, depth: int = 0) -> bool:
    """Whether it is made only of scalars, lists and dicts."""
    kind = type(value)
    if kind is dict:
        if not codec.SCALARS.issuperset(map(type, value)):
            return False
        value = value.values()
    elif kind is not list:
        return kind in codec.SCALARS
    if depth >= limits.NESTING:
        return False
    for item in value:
        if type(item) not in codec.SCALARS and not is_plain(item, depth + 1):
            return False
    return True


def node(kind: str, label: str, state: Any, *shown: Any) -> Ext:
    return Ext(codec.NODE, codec.pack([kind, label, state, *shown]))


class Writer:
    def __init__(self) -> None:
        self.secrets = 0
        self._open: tuple[str, ...] = ()  # The attributes that are being written.
        self.runs_code = False  # It met a class with validators or default factories.

    def write(self, value: Any, depth: int = 0) -> Any:
        """``value`` in a form that ``codec.pack`` takes."""
        cls = type(value)
        if cls in LEAVES:
            return codec.packable(value)
        if depth >= limits.NESTING:
            raise Refusal(f"a value is over the nesting limit of {limits.NESTING}, or holds itself")
        depth += 1
        if cls is list:
            return self._each(value, depth)
        if cls is dict and all(type(key) is str and codec.packable(key) is key for key in value):
            return self._named(value, depth)
        if cls is Written:
            return msgspec.Raw(value.data)
        if cls is _Digits:
            return node("digits", ":", value.text, float(value))
        if value is msgspec.UNSET:
            return node("unset", classes.label_of(cls), None, None)
        if not (kind := classes.kind_of(cls)):
            raise Refusal(
                f"a value of type {cls.__qualname__} cannot be stored; "
                "use built-in types, dataclasses or pydantic models"
            )
        return getattr(self, f"_{kind}")(value, classes.label_of(cls), depth)

    def _each(self, items: Any, depth: int) -> list[Any]:
        written: list[Any] = []
        try:
            for item in items:
                written.append(self.write(item, depth))
        except Refusal as refusal:
            raise refusal.at(f"[{len(written)}]") from None
        return written

    def _named(self, items: dict[str, Any], depth: int) -> dict[str, Any]:
        written = {}
        for name, item in items.items():
            try:
                written[name] = self.write(item, depth)
            except Refusal as refusal:
                raise refusal.at(f".{name}") from None
        return written

    def _items(self, value: Any, label: str, depth: int) -> Ext:
        items = self._each(value, depth)
        if isinstance(value, set | frozenset):
            items.sort(key=_shown)
        return node("items", label, [items, getattr(value, "maxlen", None)])

    def _pairs(self, value: Any, label: str, depth: int) -> Ext:
        factory = value.default_factory if isinstance(value, collections.defaultdict) else None
        maker = classes.label_of(factory) if isinstance(factory, type) else None
        keys, items = self._each(value, depth), self._each(value.values(), depth)
        return node("pairs", label, [keys, items, maker])

    def _enum(self, value: enum.Enum, label: str, depth: int) -> Ext:
        try:
            return node("enum", label, [self.write(value.value, depth), value.name])
        except Refusal:
            return node("enum", label, [value.name, value.name])

    def _scalar(self, value: Any, label: str, depth: int) -> Any:
        if getattr(
            value, "__dict__", None
        ):  # Its class, without that state, would be a broken one.
            return codec.packable(value)
        return node("scalar", label, codec.packable(value))

    def _text(self, value: Any, label: str, depth: int) -> Ext:
        return node("text", label, codec.packable(str(value)), *_legacy(value))

    def _pattern(self, value: Any, label: str, depth: int) -> Ext:
        pattern = codec.packable(value.pattern)
        return node("pattern", label, [pattern, value.flags], pattern)

    def _range(self, value: range, label: str, depth: int) -> Ext:
        return node("range", label, codec.packable([value.start, value.stop, value.step]))

    def _clock(self, value: Any, label: str, depth: int) -> Any:
        zone = _zone_name(value.tzinfo)
        if not zone and not value.fold and type(value) in (dt.datetime, dt.time):
            return codec.packable(value)
        nanoseconds = getattr(value, "nanosecond", 0)
        if nanoseconds:
            raise Refusal(f"a {type(value).__name__} with nanoseconds cannot be stored")
        return node("clock", label, [codec.packable(value), zone, value.fold])

    def _offset(self, value: Any, label: str, depth: int) -> Ext:
        return node("offset", label, codec.packable(value.__getinitargs__()), str(value))

    def _namespace(self, value: Any, label: str, depth: int) -> Ext:
        return node("namespace", label, [self._named(vars(value), depth)])

    def _secret(self, value: Any, label: str, depth: int) -> Ext:
        self.secrets += 1
        return node("secret", label, self.write(value.get_secret_value(), depth), str(value))

    def _numpy(self, value: Any, label: str, depth: int) -> Ext:
        dtype = value.dtype
        if hasattr(value, "mask"):
            raise Refusal("a masked array cannot be stored; pass its data and its mask")
        as_text = dtype.kind in "Mm" or dtype.str[1:] in _NUMPY_AS_TEXT
        source = value.astype("int64" if dtype.kind == "m" else str) if as_text else value
        items = source.tolist()
        items = items if dtype.kind in "biuf" and not as_text else self.write(items, depth)
        spelled = self.write(dtype.descr, depth) if dtype.names else dtype.str
        if dtype.kind == "T":
            if hasattr(dtype, "na_object"):
                raise Refusal("a StringDType array with an na_object cannot be stored")
            spelled = "T"
        order = ["F"] if value.flags.f_contiguous and not value.flags.c_contiguous else []
        return node("numpy", label, [items, spelled, list(value.shape), *order])

    def _row(self, value: Any, label: str, depth: int) -> Ext:
        fields = self._named(dict(zip(value._fields, value, strict=True)), depth)
        return node("row", label, [fields, classes.layout_of(type(value)), {}, False])

    def _record(self, value: Any, label: str, depth: int) -> Ext:
        cls = type(value)
        self.runs_code |= classes.runs_code(cls)
        names = classes.fields_of(cls)
        given = {name: getattr(value, name) for name in names if hasattr(value, name)}
        fields = self._named(given, depth)
        others = {k: v for k, v in getattr(value, "__dict__", {}).items() if k not in names}
        state = [fields, classes.layout_of(cls), *self._attributes(cls, others, depth)]
        shown = _legacy(value, unless=fields) if isinstance(value, msgspec.Struct) else ()
        return node("record", label, state, *shown)

    def _model(self, value: Any, label: str, depth: int) -> Ext:
        cls, secrets = type(value), self.secrets
        self.runs_code = True
        names = classes.fields_of(cls)
        try:
            fields = self._named({k: v for k, v in vars(value).items() if k in names}, depth)
            extra = value.__pydantic_extra__ and self._named(value.__pydantic_extra__, depth)
        except Refusal as refusal:
            return self._dumped(value, label, depth, refusal)
        private = self._attributes(cls, value.__pydantic_private__ or {}, depth)
        unset = [name for name in fields if name not in value.model_fields_set]
        state = [fields, classes.layout_of(cls), *private, unset, extra]
        shown = _legacy(value, unless=fields if secrets == self.secrets else None)
        if not shown and (hidden := [n for n in fields if cls.model_fields[n].exclude]):
            shown = ({name: item for name, item in fields.items() if name not in hidden},)
        return node("model", label, state, *shown)

    def _dumped(self, value: Any, label: str, depth: int, refusal: Refusal | None = None) -> Ext:
        """An object that only its own serializer can write, provided that it reads back equal."""
        shown = _legacy(value)
        try:
            same = shown and (
                refusal is None or value.model_validate(codec.decode(codec.pack(*shown))) == value
            )
        except Exception:  # Validators are users' code, and may raise anything.
            same = False
        if not same:
            raise refusal or Refusal(f"a value of type {type(value).__qualname__} cannot be stored")
        return node("dumped", label, *shown)

    def _attributes(self, cls: type, given: dict[str, Any], depth: int) -> tuple[Any, bool]:
        """What an object keeps beside its fields, and whether some, such as a lock, was left out."""
        kept, partial = {}, False
        for name, item in given.items():
            cached = isinstance(getattr(cls, name, None), functools.cached_property)
            if cached or name == "__orig_class__" or name in self._open:
                partial |= name in self._open
                continue
            self._open += (name,)  # A link back to a parent would be followed for ever.
            try:
                kept[name] = self.write(item, depth)
            except Refusal:
                partial = True
            finally:
                self._open = self._open[:-1]
        return kept, partial


def _zone_name(zone: Any) -> str | None:
    """What ``building.clock`` finds the zone by, or None if its offset says it all."""
    if type(zone).__name__ == "ZoneInfo" and zone.key:
        return str(zone.key)
    if zone is None or zone.utcoffset(None) is not None:
        return None
    library = type(zone).__module__.partition(".")[0]
    if library == "pytz":
        return f"pytz:{zone.zone}"
    key = getattr(zone, "_filename", "").rpartition("zoneinfo/")[2]
    if library == "dateutil" and key and not key.startswith(("/", "<")):
        return f"dateutil:{key}"
    if key := getattr(zone, "key", None):
        return str(key)
    raise Refusal(f"the time zone {zone!r} cannot be stored; use zoneinfo.ZoneInfo")


def _shown(written: Any) -> bytes:
    return codec.encode(codec.decode(codec.pack(written)))


def _legacy(value: Any, unless: Any = None) -> tuple[Any, ...]:
    """The plain shape that the value's own library gives it, if it has one and it is another."""
    try:
        shape = codec.encode(value)
    except Exception:  # Serializers are users' code, and may raise anything.
        return ()
    return () if unless is not None and shape == _shown(unless) else (msgspec.Raw(shape),)
