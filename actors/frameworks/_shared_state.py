"""Noticing that a tool has changed an object that the agent's run shares, such as its ``deps``.

A replay does not run a recorded tool, so it would go on without the change. Only data counts:
containers, records, and the attributes of the app's own classes. A library's object, such as a
connection pool, changes all the time and is no part of the answer.
"""

from __future__ import annotations

import asyncio
import contextlib
import dataclasses
import datetime as dt
import enum
import functools
import io
import queue
import sys
import sysconfig
import types
from collections import deque
from collections.abc import Awaitable, Callable, Generator, Iterator, Mapping
from decimal import Decimal
from typing import Any
from uuid import UUID

from actors._common import codec
from actors._common.errors import UsageError

_PLAIN = (str, int, float, bytes, Decimal, UUID, enum.Enum, dt.date, dt.time, dt.timedelta)
_LIBRARIES = tuple({sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")})
_CONTAINERS = (Mapping, list, tuple, deque, set, frozenset)
_MOST_VALUES = 100_000

_Parts = list[tuple[str, object]]


def data_in(value: object) -> dict[str, str]:
    """Each plain value within ``value``, by its path."""
    return _walk(value, _all_parts)


def _walk(value: object, parts: Callable[[Any], _Parts]) -> dict[str, str]:
    found: dict[str, str] = {}
    seen: dict[int, object] = {}  # Holds each, so that no id is used twice.
    todo: deque[tuple[str, object]] = deque([("", value)])
    while todo and len(found) < _MOST_VALUES:
        path, each = todo.popleft()
        if isinstance(each, _PLAIN):
            found[path] = repr(each)
        elif isinstance(each, (set, frozenset)):
            found[path] = repr(sorted(repr(item) for item in each if isinstance(item, _PLAIN)))
        elif id(each) not in seen:
            seen[id(each)] = each
            todo += [(path + part, item) for part, item in parts(each) if item is not None]
    return found


def digest_of(value: object) -> str:
    """The same in every process for equal data. It is in stored keys, so it must never change."""
    return f"{codec.digest(_walk(value, _parts)) % 16**8:08x}"


class _Watch:
    def __init__(self, value: object) -> None:
        self._value, self._known = value, data_in(value)
        self.changed: str | None = None  # The first path that the tool changed.

    def look(self, *, blame: bool) -> None:
        before, self._known = self._known, (now := data_in(self._value))
        if blame and self.changed is None:
            self.changed = next((x for x in before | now if before.get(x) != now.get(x)), None)


_watches: list[_Watch] = []  # Of the tools that are running.


@contextlib.contextmanager
def unchanged(value: object, what: str, tool: str) -> Iterator[None]:
    """Around a tool's live call. ``what`` is the value as the user's code spells it."""
    _watches.append(watch := _Watch(value))
    try:
        yield
    finally:
        _watches.remove(watch)
    watch.look(blame=True)
    if watch.changed is not None:
        raise UsageError(
            f"the tool {tool} ran and changed {what}{watch.changed}, which a replay would lose. "
            'Return the value instead, or give the tool {"step": False} and wrap its effects in '
            "ctx.step"
        )


@types.coroutine
def excused(code: Awaitable[Any]) -> Generator[Any, Any, Any]:
    """Await code that a replay runs again, and blame no running tool for what it changes.

    It is this code that is followed from await to await, and not the tool, because a tool may work
    in threads and tasks of its own. So a change of unknown origin still stops the run.
    """
    slices = code.__await__()
    resume: Callable[[Any], Any] = slices.send
    given: Any = None
    while True:
        for watch in (watches := list(_watches)):
            watch.look(blame=True)
        try:
            awaited = resume(given)
        except StopIteration as stop:
            return stop.value
        finally:
            for watch in watches:
                watch.look(blame=False)
        try:
            resume, given = slices.send, (yield awaited)
        except BaseException as error:
            resume, given = slices.throw, error


def _all_parts(value: Any) -> _Parts:
    """A conversation is walked around every tool call, so its kinds of object take a short way."""
    kind: type = type(value)
    if kind in (list, dict):
        return _parts(value)
    if _is_simple_record(kind):
        return [(f".{name}", item) for name, item in vars(value).items()]
    return _parts(value) + _hidden_parts(value)


@functools.lru_cache(maxsize=1024)
def _is_simple_record(kind: type) -> bool:
    """Whether it is a dataclass that extends only others, and has all its data in its dict."""
    bases = [each for each in kind.__mro__[:-1] if each.__module__ not in ("abc", "typing")]
    return bool(bases) and all(
        "__dataclass_fields__" in vars(each) and "__slots__" not in vars(each) for each in bases
    )


def _hidden_parts(value: Any) -> _Parts:
    """What buffers, queues and private attributes hold. The last two often hold clients."""
    if isinstance(value, io.StringIO | io.BytesIO):
        return [] if value.closed else [("", value.getvalue())]
    if isinstance(value, bytearray):
        return [("", bytes(value))]
    if isinstance(value, asyncio.Queue | queue.Queue):
        held = vars(value).get("_queue", vars(value).get("queue", ()))
        return _parts([item for item in list(held) if not _is_client(item)])
    if hasattr(type(value), "model_fields") and _is_apps(type(value).__module__):
        private = list((getattr(value, "__pydantic_private__", None) or {}).items())
        return [(f".{name}", item) for name, item in private if not _is_client(item)]
    return []


def _is_client(value: object) -> bool:
    """Whether it is a library's object, or one of the app's that wraps such an object."""
    if isinstance(value, _CONTAINERS):
        return False
    return _is_foreign(value) or any(_is_foreign(item) for _, item in _parts(value))


def _is_foreign(value: object) -> bool:
    holders = (bytearray, io.StringIO, io.BytesIO, asyncio.Queue, queue.Queue)
    is_data = isinstance(value, (*_PLAIN, *_CONTAINERS, *holders, types.SimpleNamespace))
    return not (value is None or is_data or _is_apps(type(value).__module__))


def _parts(value: Any) -> _Parts:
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
    return kind is types.SimpleNamespace or all(
        _is_apps(each.__module__) or each.__module__ in ("abc", "typing")
        for each in kind.__mro__[:-1]
    )


def _is_apps(module: str) -> bool:
    file = getattr(sys.modules.get(module), "__file__", None)
    return not file.startswith(_LIBRARIES) if file else module not in sys.stdlib_module_names
