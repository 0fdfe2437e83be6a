"""What code can learn of the run that it is in, without being handed a context."""

from __future__ import annotations

from collections.abc import Callable
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any

from actors import _values as values
from actors._api.tool import current_key
from actors._common import handles
from actors._common.errors import UsageError

if TYPE_CHECKING:
    from actors._context import Context
    from actors._engine.line import Line


class CurrentRun:
    """What ``current_run()`` returns."""

    def __init__(self, line: Line, load_input: Callable[[], dict[str, Any]]) -> None:
        self._line, self._load_input = line, load_input

    @property
    def id(self) -> str:
        """The run's id, as ``ctx.id`` gives it."""
        return self._line.id

    @property
    def user(self) -> str | None:
        """The user who owns the run, if it has one."""
        return self._line.run.user or None

    @property
    def attempt(self) -> int:
        """Counts the run's processes from 1. A replay sees another, so no step may depend on it."""
        return self._line.run.attempt

    @property
    def input(self) -> dict[str, Any]:
        """The run's input by name, in its declared types. Each read gives a new copy."""
        return self._load_input()

    def emit(self, value: object) -> None:
        """Add a value to the run's stream. A tool that runs again after a crash emits again."""
        if context := current_context():
            context.emit(value)
        else:
            self._line.emit_from_tool(values.dump(value))


this_run: ContextVar[CurrentRun] = ContextVar("this_run")


def current_run() -> CurrentRun:
    """In an actor or a tool: the run's ``id``, ``user``, ``attempt`` and ``input``, and ``emit``."""
    try:
        return this_run.get()
    except LookupError:
        raise UsageError(
            "current_run() works only in an actor, or in a tool that it runs"
        ) from None


def current_context() -> Context | None:
    """The context of the running actor. It is None outside an actor, and inside a step."""
    return None if current_key.get(None) else handles.current_context.get(None)
