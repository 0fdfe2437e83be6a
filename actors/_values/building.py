"""Putting an object together from its recorded state, without the code that validates it."""

from __future__ import annotations

import collections
import contextlib
import copy
import datetime as dt
import importlib
from typing import Any

import msgspec

from actors._values import classes

_COLLECTIONS = (list, tuple, set, frozenset, collections.deque)


def collection(cls: Any, items: list[Any], maxlen: int | None = None) -> Any:
    if issubclass(cls, collections.UserList):
        made = cls.__new__(cls)
        made.data = items
        return made
    base: Any = next(base for base in _COLLECTIONS if issubclass(cls, base))
    with contextlib.suppress(Exception):  # Its own constructor may set up more than its items.
        if maxlen is None and (cls is base or base(cls(items)) == base(items)):
            return cls(items)
    if base in (tuple, frozenset):
        return base.__new__(cls, items)
    made = base.__new__(cls)
    base.__init__(made, items, *([maxlen] if base is collections.deque else []))
    return made


def record(cls: Any, values: dict[str, Any], attributes: dict[str, Any], partial: bool) -> Any:
    if issubclass(cls, msgspec.Struct):
        made, put = _blank_struct(cls), msgspec.structs.force_setattr
    else:
        base: Any = next(each for each in cls.__mro__ if each.__module__ == "builtins")
        made, put = base.__new__(cls), object.__setattr__
    for name, value in values.items():
        put(made, name, value)
    if partial and hasattr(cls, "__post_init__"):  # Only it can make what could not be stored.
        _record_again(made, values, put)
    for name, value in attributes.items():
        vars(made)[name] = value
    return made


def _record_again(made: Any, values: dict[str, Any], put: Any) -> None:
    for name, value in values.items():
        put(made, name, copy.deepcopy(value))
    made.__post_init__()
    for name, value in values.items():
        put(made, name, value)


def _blank_struct(cls: Any) -> Any:
    """msgspec has no way to make a struct without its ``__post_init__``, but CPython has."""
    if not hasattr(cls, "__post_init__"):
        return cls(**dict.fromkeys(cls.__struct_fields__))
    import ctypes

    signature = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.py_object, ctypes.c_ssize_t)
    return signature(("PyType_GenericAlloc", ctypes.pythonapi))(cls, 0)


def model(
    cls: Any,
    values: dict[str, Any],
    private: dict[str, Any],
    partial: bool,
    unset: list[str],
    extra: dict[str, Any] | None,
) -> Any:
    made, put = cls.__new__(cls), object.__setattr__
    put(made, "__dict__", dict(values))
    put(made, "__pydantic_fields_set__", {*values, *(extra or ())} - {*unset})
    if not cls.__pydantic_root_model__:
        put(made, "__pydantic_extra__", extra)
        put(made, "__pydantic_private__", None)
    if partial:  # Only it can make what could not be stored.
        made.model_post_init(None)
        put(made, "__dict__", values)
    if cls.__pydantic_post_init__:
        fresh = {
            name: attribute.default_factory() if attribute.default_factory else attribute.default
            for name, attribute in cls.__private_attributes__.items()
            if name not in private and not partial
        }
        fresh = {k: v for k, v in fresh.items() if type(v).__name__ != "PydanticUndefinedType"}
        if cls.__private_attributes__:
            put(made, "__pydantic_private__", (made.__pydantic_private__ or {}) | fresh | private)
    return made


def mapping(cls: Any, pairs: list[tuple[Any, Any]], factory: str | None) -> Any:
    if not issubclass(cls, dict):
        return cls(dict(pairs))
    with contextlib.suppress(Exception):  # Its own constructor may set up more than its items.
        if not factory and list((made := cls(dict(pairs))).items()) == pairs:
            return made
    base: Any = collections.OrderedDict if issubclass(cls, collections.OrderedDict) else dict
    made = base.__new__(cls)
    for key, item in pairs:
        base.__setitem__(made, key, item)
    if factory:
        maker = classes.loaded(factory)
        made.default_factory = maker if maker and classes.kind_of(maker) else None
    return made


def scalar(cls: Any, value: Any) -> Any:
    if issubclass(cls, bytearray | memoryview):
        return cls(value)
    if isinstance(value, dt.date):
        return cls(value.year, value.month, value.day)
    if isinstance(value, dt.timedelta):
        return cls(days=value.days, seconds=value.seconds, microseconds=value.microseconds)
    return type(value).__new__(cls, value)


def clock(cls: Any, value: Any, zone: str | None, fold: int) -> Any:
    day = (value.year, value.month, value.day) if isinstance(value, dt.datetime) else ()
    time = (value.hour, value.minute, value.second, value.microsecond)
    return cls(*day, *time, tzinfo=_zone(zone, value) if zone else value.tzinfo, fold=fold)


def _zone(name: str, value: Any) -> Any:
    library, _, key = name.rpartition(":")
    if library == "dateutil":
        if found := importlib.import_module("dateutil.tz").gettz(key):
            return found
    elif library == "pytz":  # It has one object for each offset that the zone has had.
        zone = importlib.import_module("pytz").timezone(key)
        if isinstance(value, dt.time):
            return zone
        zones = [value.astimezone(zone).tzinfo, zone, *zone._tzinfos.values()]
        return next((each for each in zones if each._utcoffset == value.utcoffset()), value.tzinfo)
    return importlib.import_module("zoneinfo").ZoneInfo(key)


def namespace(cls: Any, attributes: dict[str, Any]) -> Any:
    made = cls.__new__(cls)
    vars(made).update(attributes)
    return made


def array(cls: Any, items: Any, dtype: Any, shape: list[int], order: str = "C") -> Any:
    numpy = importlib.import_module("numpy")
    made = numpy.array(items, dtype=dtype).reshape(shape)
    made = numpy.asfortranarray(made) if order == "F" else made
    return made.view(cls) if issubclass(cls, numpy.ndarray) else made[()]
