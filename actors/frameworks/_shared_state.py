"""Noticing that a tool has changed an object that the agent's run shares, such as its ``deps``.

A replay does not run a recorded tool, so it would go on without the change. Only data counts:
containers, records, and the attributes of the app's own classes. A library's object, such as a
connection pool, changes all the time and is no part of the answer.
"""

from __future__ import annotations

import contextlib
import dataclasses
import datetime as dt
import enum
import sys
import sysconfig
from collections import deque
from collections.abc import Iterator, Mapping
from decimal import Decimal
from types import SimpleNamespace
from typing import Any
from uuid import UUID

from actors._common import codec
from actors._common.errors import UsageError

_PLAIN = (str, int, float, bytes, Decimal, UUID, enum.Enum, dt.date, dt.time, dt.timedelta)
_LIBRARIES = tuple({sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")})
_MOST_VALUES = 100_000


def data_in(value: object) -> dict[str, str]:
    """Each plain value within ``value``, by its path."""
    found: dict[str, str] = {}
    seen: set[int] = set()
    todo: deque[tuple[str, object]] = deque([("", value)])
    while todo and len(found) < _MOST_VALUES:
        path, each = todo.popleft()
        if isinstance(each, _PLAIN):
            found[path] = repr(each)
        elif isinstance(each, set | frozenset):
            found[path] = repr(sorted(repr(item) for item in each if isinstance(item, _PLAIN)))
        elif id(each) not in seen:
            seen.add(id(each))
            todo.extend((path + part, item) for part, item in _parts(each))
    return found


def digest_of(value: object) -> str:
    """The same in every process for equal data."""
    return f"{codec.digest(data_in(value)) % 16**8:08x}"


@contextlib.contextmanager
def unchanged(value: object, what: str, tool: str) -> Iterator[None]:
    """Around a tool's live call. ``what`` is the value as the user's code spells it."""
    before = data_in(value)
    yield
    after = data_in(value)
    for path in (path for path in before | after if before.get(path) != after.get(path)):
        raise UsageError(
            f"the tool {tool} ran and changed {what}{path}, which a replay would lose. Return the "
            f'value instead, or give the tool {{"step": False}} and wrap its effects in ctx.step'
        )


def _parts(value: Any) -> list[tuple[str, object]]:
    if isinstance(value, Mapping):
        return [
            (f"[{key!r}]", item) for key, item in list(value.items()) if isinstance(key, _PLAIN)
        ]
    if isinstance(value, list | tuple | deque):
        return [(f"[{index}]", item) for index, item in enumerate(list(value))]
    is_record = dataclasses.is_dataclass(value) or hasattr(type(value), "model_fields")
    if isinstance(value, type) or not (is_record or _holds_data(type(value))):
        return []
    slots = (name for each in type(value).__mro__ for name in getattr(each, "__slots__", ()))
    names = [*getattr(value, "__dict__", ()), *(x for x in slots if not x.startswith("__"))]
    return [(f".{name}", getattr(value, name, None)) for name in names]


def _holds_data(kind: type) -> bool:
    """Whether the class is the app's own, and extends no library's."""
    return kind is SimpleNamespace or all(
        _is_apps(each.__module__) or each.__module__ in ("abc", "typing")
        for each in kind.__mro__[:-1]
    )


def _is_apps(module: str) -> bool:
    file = getattr(sys.modules.get(module), "__file__", None)
    return not file.startswith(_LIBRARIES) if file else module not in sys.stdlib_module_names
