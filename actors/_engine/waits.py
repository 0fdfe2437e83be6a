"""Steps that only wait. Their deadlines are on the wall clock, since they outlive the process."""

from __future__ import annotations

import math
from collections.abc import Awaitable, Callable, Collection
from typing import NamedTuple

import trio

from actors._common.clock import Clock
from actors._journal.core.commands import Expect
from actors._journal.core.events import ANYTHING, LISTEN

_TICK_S = 0.25  # The wall clock can jump, so look at it again this often.


class Wait(NamedTuple):
    deadline: float
    fire: Callable[[], None]
    expect: Expect | None = None  # What else would end it.
    poll: Callable[[], None] | None = None


class Waits:
    """The steps of an attempt that wait for a deadline or for another run."""

    def __init__(self, clock: Clock) -> None:
        self.polling: set[str] = set()  # Steps whose question is on its way to the journal.
        self._clock = clock
        self._waits: dict[str, Wait] = {}
        self._nap = trio.CancelScope()

    def __bool__(self) -> bool:
        return bool(self._waits)

    def __contains__(self, step: str) -> bool:
        return step in self._waits

    def add(self, step: str, wait: Wait) -> None:
        self._waits[step] = wait
        self.wake()

    def discard(self, step: str) -> None:
        self._waits.pop(step, None)

    def wake(self) -> None:
        """End the current ``wait_change``."""
        self._nap.cancel()

    def expects(self) -> list[Expect]:
        return [wait.expect for wait in self._waits.values() if wait.expect]

    def only_for_people(self) -> bool:
        """Then the run gives up its process at once, and so they hear that it is their turn."""
        return all(
            wait.expect and (wait.expect.what == "approval" or wait.expect.step.name == LISTEN)
            for wait in self._waits.values()
        )

    def notify(self, topics: Collection[str] | None) -> None:
        """``topics`` has "" for a message, a step for its reply, an id for that run's end. With
        None, anything may have happened."""
        if topics and ANYTHING in topics:
            topics = None
        for step, wait in list(self._waits.items()):
            if (
                wait.expect
                and wait.poll
                and (topics is None or step in topics or wait.expect.id in topics)
            ):
                wait.poll()
        self.wake()

    def next_at(self) -> float | None:
        soonest = min((wait.deadline for wait in self._waits.values()), default=math.inf)
        return None if soonest == math.inf else soonest

    def fire_due(self) -> None:
        """Earliest first, so that a race between timers ends the same after any downtime."""
        now = self._clock()
        due = sorted((w.deadline, step) for step, w in self._waits.items() if w.deadline <= now)
        for _, step in due:
            self._waits.pop(step).fire()

    async def wait_change(self, at_most_s: float) -> None:
        """Sleep until a wait is added or may be due."""
        if self._waits:
            at_most_s = min(at_most_s, _TICK_S, (self.next_at() or math.inf) - self._clock())
        with trio.CancelScope() as self._nap:
            await trio.sleep(max(at_most_s, 0))

    async def wait_change_or(self, other: Callable[[], Awaitable[None]]) -> None:
        """The same on a clock that never jumps, and for no longer than ``other`` takes."""
        due_in_s = max((self.next_at() or math.inf) - self._clock(), 0)
        with trio.move_on_after(due_in_s) as self._nap:
            await other()
