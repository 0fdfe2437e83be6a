"""What a class is made of: its kind, its fields, and how to find it again by name."""

from __future__ import annotations

import collections
import dataclasses
import datetime as dt
import enum
import functools
import re
import sys
import types
from collections.abc import Callable, Iterator, Mapping
from decimal import Decimal
from hashlib import sha256
from pathlib import PurePath
from typing import Any, NamedTuple, TypeVar, cast
from uuid import UUID

import msgspec

from actors._common.handles import Child
from actors._common.types import class_hints

# A library's class is known by name, since the app may not have imported the library.
_KINDS_BY_NAME = {
    "pydantic.BaseModel": "model",
    "pydantic._SecretBase": "secret",
    "pydantic._BaseUrl": "text",
    "pydantic._BaseMultiHostUrl": "text",
    "pydantic.NameEmail": "text",
    "pydantic_core.Url": "text",
    "pydantic_core.MultiHostUrl": "text",
    "ipaddress._IPAddressBase": "text",
    "fractions.Fraction": "text",
    "zoneinfo.ZoneInfo": "text",
    "numpy.ndarray": "numpy",
    "numpy.generic": "numpy",
}
_KINDS_BY_BASE: list[tuple[Any, str]] = [
    (dt.datetime | dt.time, "clock"),
    (complex | PurePath | Decimal | UUID, "text"),
    (str | int | float | bytes | bytearray | memoryview | dt.date | dt.timedelta | Child, "scalar"),
    (list | tuple | set | frozenset | collections.deque | collections.UserList, "items"),
    (types.SimpleNamespace, "namespace"),
    (dt.timezone, "offset"),
    (Mapping, "pairs"),
    (re.Pattern, "pattern"),
    (range, "range"),
]
RECORDS = frozenset({"model", "record", "row"})
_F = TypeVar("_F", bound=Callable[..., Any])


def _cached(function: _F) -> _F:
    return cast(_F, functools.lru_cache(maxsize=4096)(function))


@_cached
def kind_of(cls: type) -> str:
    """How its instances are stored, or "" if they cannot be. The words are part of the format."""
    if issubclass(cls, enum.Enum):
        return "enum"
    for base in cls.__mro__:
        if kind := _KINDS_BY_NAME.get(f"{base.__module__.partition('.')[0]}.{base.__name__}"):
            return kind
    if issubclass(cls, tuple) and hasattr(cls, "_fields"):
        return "row"
    if any(hasattr(cls, f"__{m}__") for m in ("dataclass_fields", "struct_fields", "attrs_attrs")):
        return "record"
    kind = next((kind for base, kind in _KINDS_BY_BASE if issubclass(cls, base)), "")
    return kind or ("dumped" if hasattr(cls, "model_dump") else "")


class Field(NamedTuple):
    declared: Any
    default: Callable[[], Any] | None  # None if it is required.
    key: str  # Its name in JSON.
    parameter: str | None  # Its name in the constructor, if it is given there.
    factory: Any = None  # What makes the default, if it is not a constant.


@_cached
def fields_of(cls: Any) -> dict[str, Field]:
    """The fields of a model, a dataclass, a struct, an attrs class or a named tuple."""
    if kind_of(cls) == "model":
        hints = {} if cls.__pydantic_fields_complete__ else class_hints(cls)
        return {
            name: _model_field(name, field, hints.get(name, field.annotation))
            for name, field in cls.model_fields.items()
        }
    hints, missing = class_hints(cls), dataclasses.MISSING

    def field(name: str, default: Any, factory: Any, key: str, parameter: str | None) -> Field:
        made = factory is not missing
        make = factory if made else None if default is missing else lambda: default
        return Field(hints.get(name, Any), make, key, parameter, factory if made else None)

    found: dict[str, Field] = {}
    if dataclasses.is_dataclass(cls):
        for f in dataclasses.fields(cls):
            name = f.name
            found[name] = field(name, f.default, f.default_factory, name, name if f.init else None)
            if info := getattr(cls, "__pydantic_fields__", {}).get(name):
                found[name] = _model_field(name, info, found[name].declared)._replace(key=name)
    elif issubclass(cls, msgspec.Struct):
        names, defaults = cls.__struct_fields__, cls.__struct_defaults__
        padded = (msgspec.NODEFAULT,) * (len(names) - len(defaults)) + defaults
        for name, key, given in zip(names, cls.__struct_encode_fields__, padded, strict=True):
            factory = given.factory if type(given).__name__ == "Factory" else missing
            default = missing if given is msgspec.NODEFAULT else given
            found[name] = field(name, default, factory, key, name)
    elif issubclass(cls, tuple):
        defaults = getattr(cls, "_field_defaults", {})
        for name in getattr(cls, "_fields", ()):
            found[name] = field(name, defaults.get(name, missing), missing, name, name)
    else:
        for a in cls.__attrs_attrs__:
            default = missing if a.default is sys.modules["attr"].NOTHING else a.default
            factory = getattr(default, "factory", missing)
            found[a.name] = field(a.name, default, factory, a.name, a.alias if a.init else None)
    return found


def _model_field(name: str, field: Any, declared: Any) -> Field:
    default = functools.partial(field.get_default, call_default_factory=True)
    key, factory = field.serialization_alias or name, field.default_factory
    return Field(declared, None if field.is_required() else default, key, name, factory)


def is_pydantic(cls: type) -> bool:
    return hasattr(cls, "__pydantic_validator__")


@_cached
def runs_code(cls: type) -> bool:
    """Whether making an instance twice from the same data might give two values."""
    return (
        is_pydantic(cls)
        or hasattr(cls, "__post_init__")
        or hasattr(cls, "__attrs_attrs__")
        or any(f.factory and f.default not in (list, dict, set) for f in fields_of(cls).values())
    )


@_cached
def marks_of(cls: type) -> dict[str, bytes]:
    """Three bytes for each field, which change with its type, but not with a module or an address."""
    return {
        name: sha256(
            re.sub(r"[\w<>]+\.|0x\w+", "", ascii((name, field.declared))).encode()
        ).digest()[:3]
        for name, field in fields_of(cls).items()
    }


@_cached
def layout_of(cls: type) -> bytes:
    return b"".join(marks_of(cls).values())


@_cached
def label_of(cls: type) -> str:
    """``module:name``, and then the names of the bases that have fields."""
    bases = [base.__name__ for base in cls.__mro__[1:] if _has_fields(base)]
    return ":".join([cls.__module__, cls.__qualname__, *bases])


def _has_fields(cls: type) -> bool:
    library = cls.__module__.partition(".")[0] in ("pydantic", "msgspec")
    return not library and kind_of(cls) in RECORDS


def family(cls: type) -> Iterator[type]:
    """The class, and then every subclass that is loaded, the newest first."""
    seen, queue = {id(cls)}, collections.deque([cls])
    while queue:
        yield (each := queue.popleft())
        subclasses: list[type] = type.__subclasses__(each)
        for sub in reversed(subclasses):
            if id(sub) not in seen:
                seen.add(id(sub))
                queue.append(sub)


def loaded(label: str) -> type | None:
    """The class that is where the label says, if its module has been imported."""
    module, name, *_ = label.split(":")
    found: Any = sys.modules.get(module)
    for part in name.split("."):
        found = getattr(found, "__dict__", {}).get(part)
    return found if isinstance(found, type) else None


def find(label: str, kind: str, bases: tuple[type, ...]) -> type | None:
    """The labelled class, among ``bases`` and their subclasses. Its module only breaks a tie."""
    module, qualified, *_ = label.split(":")
    here = loaded(label)
    if here and kind_of(here) == kind and any(is_subclass(here, base) for base in bases):
        return here
    # A generic model's class exists only once some code has written its parameters.
    for name in dict.fromkeys((qualified, qualified.partition("[")[0])):
        for pool in (bases, (sub for base in bases for sub in family(base))):
            named = [c for c in pool if _same_name(c, name) and kind_of(c) == kind]
            named = [c for c in named if c.__module__ == module] or named
            if len({c.__module__ for c in named}) == 1:
                return named[0]
    return None


def _same_name(cls: type, name: str) -> bool:
    own = cls.__qualname__
    return own == name or ("[" in own and _unqualified(own) == _unqualified(name))


def _unqualified(name: str) -> str:
    return re.sub(r"[\w<>]+\.", "", name)


def is_subclass(cls: type, base: type) -> bool:
    try:
        return issubclass(cls, base)
    except TypeError:  # A protocol or a TypedDict.
        return base in cls.__mro__ or getattr(base, "_is_protocol", False)
