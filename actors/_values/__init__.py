"""Values that arrive as they were given.

``dump`` writes a value with the class and the state of each part, and ``load`` puts it together
again as its declared type, without validating it. What is given in another form than the declared
one, such as a dict for a model, is validated once by ``settle``, and the outcome is what is stored.
A value of scalars, lists and dicts is bare MessagePack, as is every value of format 1.

``codec.decode`` reads the same bytes as their plain shape, with secrets masked. It needs none of the
app's classes, so it serves every view.
"""

from __future__ import annotations

import contextlib
import functools
import inspect
import sys
import typing
from collections import abc
from collections.abc import Callable
from typing import Any

import msgspec

from actors._common import codec, limits
from actors._common.errors import UsageError
from actors._common.types import ITS_OWN, Unresolved, spell, unwrap
from actors._values import classes
from actors._values.constraints import current as enforcement
from actors._values.constraints import enforced
from actors._values.defaults import is_steady
from actors._values.digests import digest, matches, naming_classes, told_apart
from actors._values.reading import Edited, ValueReader, parse, undeclared
from actors._values.writing import Refusal, Writer, Written, is_plain, node, parse_number

__all__ = [
    "Edited",
    "Written",
    "admit",
    "check",
    "digest",
    "dump",
    "enforced",
    "enforcement",
    "is_steady",
    "load",
    "load_whole",
    "matches",
    "naming_classes",
    "parse_number",
    "runs_code",
    "settle",
    "settle_data",
    "split",
    "stands_for",
    "told_apart",
]

_FRAMES_A_LEVEL = 20


class _HasNodes(Exception):
    """The value is more than bare MessagePack."""


def _no_node(code: int, data: memoryview) -> Any:
    if code == codec.NODE:
        raise _HasNodes
    return codec.from_extension(code, data)


@functools.lru_cache(maxsize=4096)
def _is_bare(declared: Any) -> bool:
    """Whether the type is made only of scalars, lists and dicts, with no class of the app's."""
    declared, origin, parts, constraints = unwrap(declared)
    if any(type(each) is not msgspec.Meta for each in constraints):
        return False
    if origin in (list, dict, typing.Union):
        return all(map(_is_bare, parts))
    return declared is Any or declared in codec.SCALARS


_bare = msgspec.msgpack.Decoder(ext_hook=_no_node).decode
_split = msgspec.msgpack.Decoder(dict[str, msgspec.Raw]).decode


def dump(value: object) -> bytes:
    if is_plain(value):
        with contextlib.suppress(OverflowError, UnicodeEncodeError):
            return codec.limited(codec.pack(value))
        return codec.encode(value)
    return codec.limited(codec.pack(_deeply(lambda: Writer().write(value))))


def load(data: bytes, declared: Any) -> Any:
    """A value that ``settle`` stored."""
    return admit(data, declared, recorded=True)[0]


def load_whole(data: bytes, declared: Any) -> Any:
    """``load``, for an argument: a part with no declared type keeps its class too."""
    return _read(
        ValueReader(recorded=True, whole=True), data, ITS_OWN if declared is Any else declared
    )


def stands_for(data: bytes, value: object) -> bool:
    """Whether ``data`` is ``value``, written whole or, as in format 1, in its plain shape."""
    for write in (dump, codec.encode):
        with contextlib.suppress(UsageError):
            if write(value) == data:
                return True
    return False


def admit(data: bytes, declared: Any, recorded: bool = False) -> tuple[Any, bool]:
    """A value from a writer that did not know its type, and whether it had to be converted."""
    return _admit(ValueReader(recorded), data, declared)


def _admit(reader: ValueReader, data: bytes, declared: Any) -> tuple[Any, bool]:
    if declared is Any:
        return undeclared(data), False
    try:  # The quick way, for a value with no nodes that msgspec finds to fit as it is.
        if type(value := _bare(data)) is declared:
            return value, False
        if _is_bare(declared) and (fitted := msgspec.convert(value, declared)) == value:
            return fitted, False
    except (_HasNodes, msgspec.ValidationError, TypeError, NameError):
        pass
    return _read(reader, data, declared), reader.converted


def settle(value: object, declared: Any) -> tuple[bytes, Any]:
    """The bytes to store for ``value``, and what ``load`` gives for them."""
    if declared is Any or (type(value) is declared and declared in codec.SCALARS):
        try:
            return (data := codec.encode(value)), codec.decode(data)
        except UsageError:
            pass
    return settle_data(dump(value), declared)


def settle_data(data: bytes, declared: Any) -> tuple[bytes, Any]:
    """``settle``, for a value that is already written."""
    value, converted = _admit(reader := ValueReader(), data, declared)
    if not converted or (is_plain(value) and not enforcement.get()):
        return _among(data, reader.alternatives), value
    writer = Writer()
    tree = writer.write(value)
    settled = codec.limited(codec.pack(tree))
    given = codec.encode(codec.decode(data))
    if not writer.secrets and given != codec.encode(codec.decode(settled)):
        with contextlib.suppress(UsageError):  # Views show it as it was given, if there is room.
            settled = codec.limited(codec.pack(node("shown", "", tree, msgspec.Raw(given))))
    value, _ = _admit(reader := ValueReader(recorded=True), settled, declared)
    return _among(settled, reader.alternatives), value


def _among(data: bytes, alternatives: set[str]) -> bytes:
    """With the names of the classes that the value could have had, so none is taken for a rename."""
    if not alternatives:
        return data
    return codec.limited(
        codec.pack(node("among", ":".join(sorted(alternatives)), msgspec.Raw(data)))
    )


def split(data: bytes) -> dict[str, bytes]:
    """The bytes of each item of a dict whose keys are names."""
    try:
        return {key: bytes(item) for key, item in _split(data).items()}
    except msgspec.ValidationError:
        raise UsageError("a key is not a name that a parameter could have") from None


def runs_code(value: object) -> bool:
    """Whether validating the same data again might give another value than this one."""
    writer = Writer()
    writer.write(value)
    return writer.runs_code


def _deeply(walk: Callable[[], Any]) -> Any:
    """A level of nesting takes several frames, so the deepest values need more than Python allows."""
    with contextlib.suppress(RecursionError):
        return walk()
    sys.setrecursionlimit(max(sys.getrecursionlimit(), limits.NESTING * _FRAMES_A_LEVEL))
    try:
        return walk()
    except RecursionError:
        raise Refusal("the value is nested too deeply") from None


def _read(reader: ValueReader, data: bytes, declared: Any) -> Any:
    try:
        return _deeply(lambda: reader.read(parse(data), declared))
    except Refusal as refusal:
        kind = Edited if isinstance(refusal, Edited) else UsageError
        raise kind(f"expected {spell(declared)}: {refusal}") from None


def check(declared: Any, seen: tuple[Any, ...] = ()) -> None:
    """Refuse a type that no stored value can have."""
    declared, origin, parts, _ = unwrap(declared)
    if origin is typing.Union:
        refusals = []
        for member in (members := [part for part in parts if part is not type(None)]):
            try:
                check(member, seen)
            except Refusal as refusal:
                refusals.append(refusal)
        if len(refusals) == len(members):
            raise refusals[0]
        return
    if not isinstance(origin, type) or isinstance(origin, Unresolved) or declared in seen:
        return
    kind, seen = classes.kind_of(origin), (*seen, declared)
    if kind in ("items", "pairs"):
        for part in parts:
            check(part, seen)
    elif kind in ("record", "row"):
        for name, field in classes.fields_of(origin).items():
            try:
                if field.default is None:
                    check(field.declared, seen)
            except Refusal as refusal:
                raise refusal.at(f".{name}") from None
    elif not kind and origin not in (Any, object, type(None), msgspec.UnsetType):
        open_ended = inspect.isabstract(origin) or getattr(origin, "_is_protocol", False)
        if origin in (abc.Iterator, abc.Generator, abc.AsyncIterator, abc.Callable) or not (
            open_ended
            or origin.__module__ == "numbers"
            or any(map(classes.kind_of, classes.family(origin)))
        ):
            raise Refusal(
                f"a value of type {origin.__qualname__} cannot be stored; "
                "use built-in types, dataclasses or pydantic models"
            )
