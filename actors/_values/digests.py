"""Fingerprints of what a step was given, and whether a recorded one is still of the same value.

A digest is of a value's plain shape, as in format 1. Only the digest of a finished step's arguments
is kept, so to learn whether a field was added since, fields that hold their defaults are left out,
a few at a time, until the digest is the recorded one.
"""

from __future__ import annotations

import contextlib
import itertools
from collections import deque
from collections.abc import Iterator, Mapping
from typing import Any

from actors import _codec as codec
from actors._errors import UsageError
from actors._values import classes
from actors._values.writing import Writer

_GUESSES = 4096
# The keys of an object's plain shape (a row has a length), one of them, and its encoded default.
_Default = tuple[frozenset[Any] | int, Any, bytes]
_lately: deque[tuple[_Default, ...]] = deque(maxlen=16)  # One edit explains many steps.


def digest(value: object) -> int:
    try:
        return codec.digest(value)
    except (UsageError, TypeError, ValueError):
        return codec.digest(_shape(value))


def matches(value: object, recorded: int) -> bool:
    """Whether ``recorded`` is the digest that ``value`` had before optional fields were added."""
    with contextlib.suppress(UsageError, TypeError, ValueError), codec.sets_unsorted():
        if codec.digest(value) == recorded:
            return True
    shape, defaults = _shape(value), list(dict.fromkeys(_defaults(value)))
    sizes = range(1, len(defaults) + 1)
    tails = (tuple(defaults[-size:]) for size in sizes)
    subsets = (each for size in sizes for each in itertools.combinations(defaults[::-1], size))
    for guess in itertools.islice(itertools.chain(list(_lately), tails, subsets), _GUESSES):
        if codec.digest(_without(shape, guess)) == recorded:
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
