"""LangGraph's savers and stores in memory, which a replay fills again unless a loop hides the past."""

from __future__ import annotations

import functools
import weakref
from typing import Any

from langgraph.checkpoint.memory import InMemorySaver
from langgraph.store.memory import InMemoryStore

from actors._api.current import current_context
from actors.frameworks.langchain._errors import NotDurable


def _place() -> str:
    """The iteration of ``ctx.iterate`` that is running, if any."""
    line: Any = (ctx := current_context()) and ctx._line
    return str(line._namespace.base) if line and line.on_asyncio else ""


def check_made_here(memory: InMemorySaver | InMemoryStore) -> None:
    """A replay skips past iterations, so it would not fill again what outlives one."""
    if _place() not in ("", _made_in.get(id(memory))):
        raise NotDurable(
            f"an {type(memory).__name__} that is made outside ctx.iterate would forget past "
            "iterations after a crash. Make it inside the iteration, and keep what must last, such "
            "as the messages, in the loop's state"
        )


def _note_places_of(kind: Any) -> None:
    init = kind.__init__

    @functools.wraps(init)
    def noting(self: Any, *args: Any, **named: Any) -> None:
        init(self, *args, **named)
        if place := _place():
            _made_in[id(self)] = place
            weakref.finalize(self, _made_in.pop, id(self), None)

    kind.__init__ = noting


_made_in: dict[int, str] = {}  # By an object's id, since a store takes no new attributes.
_note_places_of(InMemorySaver)
_note_places_of(InMemoryStore)
