"""The plain shape of users' values: MessagePack, with extensions for what it cannot hold.

Views and digests use this shape. ``actors._values`` adds classes to it, as nodes.
"""

from __future__ import annotations

import base64
import contextlib
import copy
import dataclasses
import datetime as dt
import enum
import json
import math
import struct
from collections.abc import Callable, Iterator, Mapping
from contextvars import ContextVar
from decimal import Decimal
from hashlib import sha256
from pathlib import Path, PurePath
from typing import Any
from uuid import UUID

import msgspec
from msgspec.msgpack import Ext

from actors._common import limits
from actors._common.errors import UsageError
from actors._common.handles import Child

# The codes are part of the store's format. A subclass stands before its base.
_EXTENSIONS: list[tuple[int, type, Callable[[Any], str], Callable[[str], Any]]] = [
    (1, int, hex, lambda text: int(text, 16)),
    (2, str, str, str),
    (3, dt.datetime, dt.datetime.isoformat, dt.datetime.fromisoformat),
    (4, dt.date, dt.date.isoformat, dt.date.fromisoformat),
    (5, dt.time, dt.time.isoformat, dt.time.fromisoformat),
    (6, dt.timedelta, lambda span: str(span // dt.timedelta.resolution),
     lambda text: dt.timedelta(microseconds=int(text))),
    (7, UUID, str, UUID),
    (8, Decimal, str, Decimal),
    (9, PurePath, str, Path),
    (10, Child, Child._stored, lambda text: Child(*text.split("\t"))),
]  # fmt: skip
NODE = 11  # Holds [kind, class, state], and then the plain shape if the state does not give it.
_sorting = ContextVar("sorting", default=True)
_signed = struct.Struct(">q").unpack_from
SCALARS = frozenset({str, int, float, bool, bytes, type(None)})
_BASES: tuple[Any, ...] = (int, float, bytes, list, tuple)
_PARSERS = {code: parse for code, _, _, parse in _EXTENSIONS}


def from_extension(code: int, data: memoryview) -> Any:
    if code == NODE:
        return shape_of(*decode(data))
    return _PARSERS[code](bytes(data).decode(errors="surrogatepass"))


def shape_of(kind: str, label: str, state: Any, *shown: Any) -> Any:
    """The plain shape of a node, whose parts are already plain."""
    if shown:
        return shown[0]
    if kind == "pairs":
        return dict(zip(map(hashable, state[0]), state[1], strict=True))
    if kind == "row":
        return list(state[0].values())
    return state if kind in ("scalar", "text", "range", "dumped", "among") else state[0]


def hashable(key: Any) -> Any:
    if isinstance(key, list):
        return tuple(map(hashable, key))
    return json.dumps(jsonable(key)) if isinstance(key, dict) else key


class _ExtensionKey:
    """Ext is not hashable, so it cannot be a dict's key by itself."""

    def __init__(self, extension: Ext) -> None:
        self.extension = extension


pack = msgspec.msgpack.Encoder(enc_hook=lambda key: key.extension).encode
decode = msgspec.msgpack.Decoder(ext_hook=from_extension).decode


def has_secret(data: bytes) -> bool:
    """Whether ``decode`` would mask a part of it."""
    kinds = set()

    def look(code: int, part: memoryview) -> Any:
        if code != NODE:
            return from_extension(code, part)
        kinds.add((node := looking(part))[0])
        return shape_of(*node)

    looking = msgspec.msgpack.Decoder(ext_hook=look).decode
    looking(data)
    return "secret" in kinds


def encode(value: object) -> bytes:
    return limited(pack(_plain(value, 0, False)))


def packable(value: object) -> Any:
    return _plain(value, 0, False)


def limited(data: bytes) -> bytes:
    if len(data) > limits.VALUE_BYTES:
        raise UsageError(
            f"a value of {len(data):,} bytes is over the limit of "
            f"{limits.VALUE_BYTES // limits.MIB} MiB; keep it in a file and pass the path"
        )
    return data


def digest(value: object) -> int:
    """A 64-bit fingerprint, the same whatever the order of a dict's keys."""
    data = pack(_plain(value, 0, True))
    return int.from_bytes(sha256(data).digest()[:8], signed=True)


def is_flat_list(value: Any) -> bool:
    return type(value) is list and SCALARS.issuperset(map(type, value))


def digest_flat(items: tuple[object, ...]) -> int | None:
    """``digest([items])`` at a fraction of its cost, if each is a scalar or a list of scalars that
    MessagePack holds as it is; else None."""
    for item in items:
        if type(item) not in SCALARS and not is_flat_list(item):
            return None
    try:
        return _signed(sha256(pack((items,))).digest())[0]  # type: ignore[no-any-return]
    except (OverflowError, UnicodeEncodeError):
        return None


def _plain(value: Any, depth: int, ordered: bool) -> Any:
    kind = type(value)
    if kind is str:
        return value if value.isascii() or _is_utf8(value) else _extension(value)
    if kind is int:
        return value if -(1 << 63) <= value < (1 << 64) else _extension(value)
    if value is None or kind is float or kind is bool or kind is bytes:
        return value
    if kind is not list and kind is not tuple and kind is not dict:
        simpler = _simplify(value)
        return simpler if type(simpler) in (Ext, msgspec.Raw) else _plain(simpler, depth, ordered)
    if depth >= limits.NESTING:
        raise UsageError(f"a value is over the nesting limit of {limits.NESTING}, or holds itself")
    depth += 1
    if kind is not dict:
        return [_plain(item, depth, ordered) for item in value]
    pairs = [(_key(key, depth), _plain(item, depth, ordered)) for key, item in value.items()]
    if ordered:
        pairs.sort(key=lambda pair: pack(pair[0]))
    return dict(pairs)


def _key(key: object, depth: int) -> object:
    plain = _plain(key, depth, False)
    if isinstance(plain, list):
        return tuple(_key(part, depth) for part in plain)
    if isinstance(plain, dict):
        raise UsageError(f"a dict with {type(key).__name__} keys cannot be stored")
    return _ExtensionKey(plain) if isinstance(plain, Ext) else plain


def _simplify(value: Any) -> Any:
    """One step towards the built-in types."""
    if isinstance(value, Ext | msgspec.Raw):
        return value
    if isinstance(value, enum.Enum):
        return value.value
    if isinstance(value, str):
        return str.__str__(value)
    if isinstance(value, set | frozenset):
        return sorted(value, key=encode)
    if isinstance(value, bytearray | memoryview):
        return bytes(value)
    for base in _BASES:
        if isinstance(value, base):
            return base(value)
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, type):
        return _extension(value)
    if hasattr(value, "model_dump"):
        return _dump_model(value)
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if isinstance(value, msgspec.Struct):
        kept = (bytes, dt.datetime, dt.date, dt.time, dt.timedelta, UUID, Decimal)
        value = _in_order(value) if _sorting.get() else value
        return msgspec.to_builtins(value, builtin_types=kept, enc_hook=_simplify)
    return _extension(value)


def _dump_model(model: Any) -> Any:
    fields = model.model_dump(by_alias=True, round_trip=True)
    try:
        return decode(encode(fields))
    except UsageError:  # A field of one of pydantic's own types, such as a URL.
        spelled = model.model_dump(mode="json", by_alias=True, round_trip=True)
        return _sorted_like(fields, spelled) if _sorting.get() else spelled


@contextlib.contextmanager
def sets_unsorted() -> Iterator[None]:
    """Format 1 wrote the sets in a struct, and in some models, in the order of their hashes."""
    token = _sorting.set(False)
    try:
        yield
    finally:
        _sorting.reset(token)


def _varies(value: object) -> bool:
    """Whether it is a set whose order may be another in another process."""
    return (
        isinstance(value, set | frozenset)
        and len(value) > 1
        and not all(isinstance(item, int | float | UUID | Decimal) for item in value)
    )


def _in_order(value: Any) -> Any:
    """A copy of a struct, with sorted lists for its sets."""
    if _varies(value):
        return sorted(map(_in_order, value), key=encode)
    if type(value) in (list, tuple) and value:
        return type(value)(map(_in_order, value))
    if type(value) is dict and value:
        return {key: _in_order(item) for key, item in value.items()}
    struct = isinstance(value, msgspec.Struct)
    if not struct and not hasattr(type(value), "__dataclass_fields__"):
        return value
    twin, put = copy.copy(value), msgspec.structs.force_setattr if struct else object.__setattr__
    for name in value.__struct_fields__ if struct else [f.name for f in dataclasses.fields(value)]:
        put(twin, name, _in_order(getattr(value, name)))
    return twin


def _sorted_like(fields: Any, spelled: Any) -> Any:
    """A model's JSON form, sorted wherever its Python form has a set."""
    if _varies(fields) and isinstance(spelled, list):
        return sorted(spelled, key=encode)
    if isinstance(fields, dict) and isinstance(spelled, dict) and len(fields) == len(spelled):
        return dict(zip(spelled, map(_sorted_like, fields.values(), spelled.values()), strict=True))
    if isinstance(fields, list | tuple) and type(spelled) is list and len(fields) == len(spelled):
        return list(map(_sorted_like, fields, spelled))
    return spelled


def _extension(value: object) -> Ext:
    for code, kind, spell, _ in _EXTENSIONS:
        if isinstance(value, kind):
            return Ext(code, spell(value).encode(errors="surrogatepass"))
    raise UsageError(
        f"a value of type {type(value).__qualname__} cannot be stored; "
        "use built-in types, dataclasses or pydantic models"
    )


def _is_utf8(text: str) -> bool:
    try:
        text.encode()
    except UnicodeEncodeError:
        return False
    return True


def jsonable(value: Any) -> Any:
    """A decoded value as JSON can hold it: bytes in base64, NaN as null, keys as strings."""
    if isinstance(value, dict):
        return {
            key if isinstance(key, str) else str(jsonable(key)): jsonable(item)
            for key, item in value.items()
        }
    if isinstance(value, list | tuple):
        return [jsonable(item) for item in value]
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if isinstance(value, int):  # Python refuses to spell more than 4,300 decimal digits.
        return value if value.bit_length() < 14_000 else hex(value)
    if value is None or isinstance(value, str):
        return value
    if isinstance(value, Child):
        return value.id
    if isinstance(value, bytes):
        return base64.b64encode(value).decode()
    return msgspec.to_builtins(value, enc_hook=str)
