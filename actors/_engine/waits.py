"""Steps that only wait. Their deadlines are on the wall clock, since they outlive the process."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Collection
from typing import NamedTuple

import trio

from actors._journal.core.commands import Expect

_TICK_S = 0.25  # The wall clock can jump, so look at it again this often.


class Wait(NamedTuple):
    deadline: float
    fire: Callable[[], None]
    expect: Expect | None = None  # What else would end it.
    poll: Callable[[], None] | None = None


class Waits:
    def __init__(self) -> None:
        self._waits: dict[str, Wait] = {}
        self._nap = trio.CancelScope()

    def __bool__(self) -> bool:
        return bool(self._waits)

    def __contains__(self, step: str) -> bool:
        return step in self._waits

    def add(self, step: str, wait: Wait) -> None:
        self._waits[step] = wait
        self.nudge()

    def discard(self, step: str) -> None:
        self._waits.pop(step, None)

    def nudge(self) -> None:
        self._nap.cancel()

    def expects(self) -> list[Expect]:
        return [wait.expect for wait in self._waits.values() if wait.expect]

    def poke(self, news: Collection[str] | None) -> None:
        """``news`` holds "" for a message, a step for its reply, an id for that run's end. With
        None, anything may have happened."""
        for step, wait in list(self._waits.items()):
            if (
                wait.expect
                and wait.poll
                and (news is None or step in news or wait.expect.id in news)
            ):
                wait.poll()

    def next_at(self) -> float | None:
        soonest = min((wait.deadline for wait in self._waits.values()), default=math.inf)
        return None if soonest == math.inf else soonest

    def fire_due(self, now: float) -> None:
        """Earliest first, so that a race between timers ends the same after any downtime."""
        due = sorted((w.deadline, step) for step, w in self._waits.items() if w.deadline <= now)
        for _, step in due:
            self._waits.pop(step).fire()

    async def wait_change(self, at_most_s: float) -> None:
        """Sleep until a wait is added or may be due."""
        if self._waits:
            at_most_s = min(at_most_s, _TICK_S, (self.next_at() or math.inf) - time.time())
        with trio.CancelScope() as self._nap:
            await trio.sleep(max(at_most_s, 0))
