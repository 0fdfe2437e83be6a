"""Fingerprints of what a step was given, and whether a recorded one is still of the same value.

A digest is of a value's plain shape, as in format 1, combined with the names of the app's classes in
it. Format 1 had no names, so the digest of the shape alone matches too.

Only the digest of a finished step's arguments is kept, so to learn whether a field was added since,
fields that hold their defaults are left out, a few at a time, until the digest is the recorded one.
"""

from __future__ import annotations

import contextlib
import itertools
from collections import deque
from collections.abc import Iterator, Mapping
from contextvars import ContextVar
from typing import Any

from actors._common import codec, limits
from actors._common.errors import UsageError
from actors._values import classes
from actors._values.defaults import is_steady
from actors._values.reading import Node, parse
from actors._values.writing import Writer

_GUESSES = 4096
# The keys of an object's plain shape (a row has a length), one of them, and its encoded default.
_Default = tuple[frozenset[Any] | int, Any, bytes]
# Off in a run of format 1: a call that ``patched`` moves is found again, with its idempotency key, by
# its digest alone.
naming_classes = ContextVar("naming_classes", default=True)
_lately: deque[tuple[_Default, ...]] = deque(maxlen=16)  # One edit explains many steps.


def digest(value: object) -> int:
    try:
        plain = codec.digest(value)
    except (UsageError, TypeError, ValueError):
        plain = codec.digest(_shape(value))
    return plain ^ _digest_of_names(value)


def _digest_of_names(value: object) -> int:
    names = sorted(_names(value, "")) if naming_classes.get() else []
    return codec.digest(names) if names else 0


def _names(value: Any, path: str, implied: bool = False) -> Iterator[tuple[str, str]]:
    """Where each of the app's classes stands. Its module is left out, so that it may move."""
    kind = classes.kind_of(type(value))
    if (kind == "enum" or kind in classes.RECORDS) and not implied:
        yield path, type(value).__name__.partition("[")[0]
    if kind in classes.RECORDS:
        for name, field in classes.fields_of(type(value)).items():
            item = getattr(value, name, None)
            # A field that holds its default may have been added since.
            if type(item) not in codec.SCALARS and not _is_default(item, field):
                yield from _names(item, f"{path}.{name}", type(item) is field.declared)
    elif kind in ("items", "pairs") and path.count(".") < limits.NESTING:
        for key, item in value.items() if kind == "pairs" else enumerate(value):
            if type(item) not in codec.SCALARS:
                placed = type(key) in codec.SCALARS and not isinstance(value, set | frozenset)
                yield from _names(item, f"{path}.{key if placed else ''}")


def _is_default(item: Any, field: classes.Field) -> bool:
    with contextlib.suppress(Exception):  # Factories and comparisons are users' code.
        return bool(field.default and is_steady(field.factory) and item == field.default())
    return False


def told_apart(one: bytes, other: bytes) -> bool:
    """Whether two values of one plain shape differ in a class or a secret.

    A part that was given as JSON has no class, and so differs from none.
    """
    return one != other and _differ(parse(one), parse(other))


def _differ(one: Any, other: Any) -> bool:
    if type(one) is Node and type(other) is Node:
        if one.kind == other.kind == "secret":
            return bool(one.state != other.state)
        if {one.kind, other.kind} <= {"enum", *classes.RECORDS} and one.own != other.own:
            return True
    one, other = _parts(one), _parts(other)
    return any(_differ(one[key], other[key]) for key in one.keys() & other.keys())


def _parts(tree: Any) -> dict[Any, Any]:
    if type(tree) is Node and tree.kind == "pairs":
        return {k.data if type(k) is Node else k: v for k, v in zip(*tree.state[:2], strict=True)}
    if type(tree) is Node and tree.kind in ("items", "namespace", *classes.RECORDS):
        tree = tree.state[0]
    return tree if type(tree) is dict else dict(enumerate(tree)) if type(tree) is list else {}


def matches(value: object, recorded: int) -> bool:
    """Whether ``recorded`` is the digest that ``value`` had before optional fields were added."""
    wanted = (recorded, recorded ^ _digest_of_names(value))
    with contextlib.suppress(UsageError, TypeError, ValueError), codec.sets_unsorted():
        if codec.digest(value) in wanted:
            return True
    shape, defaults = _shape(value), list(dict.fromkeys(_defaults(value)))
    if codec.digest(shape) in wanted:
        return True
    sizes = range(1, len(defaults) + 1)
    tails = (tuple(defaults[-size:]) for size in sizes)
    subsets = (each for size in sizes for each in itertools.combinations(defaults[::-1], size))
    for guess in itertools.islice(itertools.chain(list(_lately), tails, subsets), _GUESSES):
        if codec.digest(_without(shape, guess)) in wanted:
            if guess not in _lately:
                _lately.appendleft(guess)
            return bool(set(guess) & set(defaults))
    return False


def _shape(value: object) -> Any:
    try:
        return codec.decode(codec.encode(value))
    except (UsageError, TypeError, ValueError):
        return codec.decode(codec.pack(Writer().write(value)))


def _defaults(value: Any) -> Iterator[_Default]:
    kind = classes.kind_of(type(value))
    if kind in ("items", "pairs"):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from _defaults(item)
    elif kind in classes.RECORDS:
        shape, fields = _shape(value), classes.fields_of(type(value))
        for index, (name, field) in enumerate(fields.items()):
            yield from _defaults(item := getattr(value, name, None))
            with contextlib.suppress(Exception):  # Factories and comparisons are users' code.
                if field.default and item == field.default():
                    row = isinstance(shape, list)
                    key = index + len(shape) - len(fields) if row else field.key
                    yield len(shape) if row else frozenset(shape), key, codec.encode(shape[key])


def _without(shape: Any, defaults: tuple[_Default, ...]) -> Any:
    if not isinstance(shape, dict | list):
        return shape
    outline = frozenset(shape) if isinstance(shape, dict) else len(shape)
    gone = {k for of, k, data in defaults if of == outline and codec.encode(shape[k]) == data}
    if isinstance(shape, dict):
        return {key: _without(item, defaults) for key, item in shape.items() if key not in gone}
    return [_without(item, defaults) for index, item in enumerate(shape) if index not in gone]
