"""Keeps a replay from sending the SDK's traces again.

From the start of a replay until the agent next does something for real, spans that end are
dropped. Those still open then are passed on, so that new spans have their parents.
"""

from __future__ import annotations

import functools
import weakref
from collections.abc import Callable
from typing import Any

from agents.tracing import get_trace_provider

from actors._common import handles

# For each attempt that is replaying, the starts that are held back, by the id of their span.
_held: weakref.WeakKeyDictionary[Any, dict[int, Callable[[], None]]] = weakref.WeakKeyDictionary()


class Gate:
    """Stands in front of all the provider's processors, those that are added later too."""

    def __init__(self, processors: Any) -> None:
        self._processors = processors

    def __getattr__(self, name: str) -> Any:
        return getattr(self._processors, name)

    def on_trace_start(self, trace: Any) -> None:
        _start(self._processors.on_trace_start, trace)

    def on_span_start(self, span: Any) -> None:
        _start(self._processors.on_span_start, span)

    def on_trace_end(self, trace: Any) -> None:
        _end(self._processors.on_trace_end, trace)

    def on_span_end(self, span: Any) -> None:
        _end(self._processors.on_span_end, span)


def _start(send: Callable[[Any], None], item: Any) -> None:
    if (held := _holding()) is None:
        send(item)
    else:
        held[id(item)] = functools.partial(send, item)


def _end(send: Callable[[Any], None], item: Any) -> None:
    if (held := _holding()) is None:
        send(item)
    else:
        held.pop(id(item), None)


def _holding() -> dict[int, Callable[[], None]] | None:
    if (ctx := handles.current_context.get(None)) is None:
        return None
    line = ctx._line
    return _held.setdefault(line._state, {}) if line.replaying else _held.get(line._state)


def install() -> None:
    provider: Any = get_trace_provider()
    processors = getattr(provider, "_multi_processor", None)
    if processors is not None and not isinstance(processors, Gate):
        provider._multi_processor = Gate(processors)


def begin_run() -> None:
    install()
    _holding()


def would_repeat() -> bool:
    """A provider of the user's own has no place for the gate, so its replayed runs go untraced."""
    ctx = handles.current_context.get(None)
    return bool(ctx and ctx._line.replaying) and not hasattr(
        get_trace_provider(), "_multi_processor"
    )


def go_live() -> None:
    """Called at the start of a model call or tool that really runs."""
    if ctx := handles.current_context.get(None):
        for start in _held.pop(ctx._line._state, {}).values():
            start()
