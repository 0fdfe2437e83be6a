"""Runs that share a name must take it in turns that no thread or socket can reorder.

The steps of an agent's run are named after its prompt, and a name's second use gets a number. If a
replay began two such runs in the other order, each would get the other's replies.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any
from weakref import WeakKeyDictionary

from actors._asyncio.lines import Birth, TaskLine, ticks

# By scope, the latest turn at each name.
_latest: WeakKeyDictionary[object, dict[str, Turn]] = WeakKeyDictionary()


class Turn:
    """One run's use of a name."""

    def __init__(self, about: Any = None) -> None:
        self.about = about
        self._ended = math.inf
        self._task: Birth | None = None

    def end(self) -> None:
        self._ended = next(ticks)

    def take(self, line: TaskLine, name: str) -> Turn | None:
        """Returns the turn before this one, if only timing put that one first."""
        turns = _latest.setdefault(line._namespace, {})
        other, turns[name] = turns.get(name), self
        self._task = self._task or line.birth
        return None if other is None or other is self or self._follows(other) else other

    def _follows(self, other: Turn) -> bool:
        """Whether a task that led to the other run went on, after its end, to lead to this one."""
        elder = next((x for x in _lineage(self._task) if x.tick < other._ended), None)
        return other._ended < math.inf and any(x is elder for x in _lineage(other._task))


def _lineage(task: Birth | None) -> Iterator[Birth]:
    while task:
        yield task
        task = task.parent
