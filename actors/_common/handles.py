"""Values that name another run. They hold no connection, so they can be kept in a loop's state."""

from __future__ import annotations

import sys
from collections.abc import Mapping
from contextvars import ContextVar
from dataclasses import dataclass
from types import ModuleType
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from actors._common.errors import UsageError

if TYPE_CHECKING:
    import typing_extensions

    from actors._context import Context

    T = typing_extensions.TypeVar("T", default=Any)
else:
    T = TypeVar("T")

current_context: ContextVar[Context] = ContextVar("current_context")

modules: ContextVar[Mapping[str, ModuleType]] = ContextVar("modules")
"""Where a child's actor is looked up, if not in ``sys.modules``. A simulation sets it."""


class Child(Generic[T]):
    """A run that ``ctx.spawn`` started, whose id is ``id``. It can be kept in a loop's state."""

    def __init__(self, id: str, actor: str = "", number: int | str = 0) -> None:
        self.id = id
        self._actor = actor  # As module:name, where its result's type is found.
        self._number = int(number)  # Tells the run from a later one with its id. 0 in format 1.

    def _stored(self) -> str:
        """The constructor's arguments, between tabs."""
        return f"{self.id}\t{self._actor}" + (f"\t{self._number}" if self._number else "")

    async def result(self) -> T:
        """Wait for the child. It raises ``RunFailed`` or ``RunCancelled`` if it gave no result."""
        if (ctx := current_context.get(None)) is None:
            raise UsageError("child.result() works only in an actor; elsewhere use client.wait(id)")
        module, _, name = self._actor.partition(":")
        hints = getattr(getattr(modules.get(sys.modules).get(module), name, None), "_hints", {})
        result: T = await ctx._result_of(self.id, hints.get("return", Any), self._number)
        return result

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Child) and other.id == self.id

    def __hash__(self) -> int:
        return hash(self.id)

    def __repr__(self) -> str:
        return f"<child {self.id}>"


@dataclass(frozen=True)
class Request(Generic[T]):
    """What ``ctx.receive`` returns for a ``ctx.ask``. Answer it with ``ctx.reply``.

    ``message`` is what was asked, ``sender`` the asker's id, and ``step`` says which question it was.
    """

    message: T
    sender: str
    step: str


@dataclass(frozen=True)
class Exit:
    """How a monitored run ended: its ``status`` is "completed", "failed" or "cancelled".

    A completed run has a ``result``, and a failed one the type and message of its ``error``.
    """

    id: str
    status: str
    result: Any = None
    error: str | None = None
