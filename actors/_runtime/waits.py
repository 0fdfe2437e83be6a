"""Steps that only wait. Their deadlines are on the wall clock, since they outlive the process."""

from __future__ import annotations

import math
import time
from collections.abc import Callable

import trio

_TICK_S = 0.25  # The wall clock can jump, so look at it again this often.


class Waits:
    def __init__(self) -> None:
        self._waits: dict[str, tuple[float, Callable[[], None]]] = {}
        self._nap = trio.CancelScope()

    def __bool__(self) -> bool:
        return bool(self._waits)

    def add(self, step: str, deadline: float, fire: Callable[[], None]) -> None:
        self._waits[step] = (deadline, fire)
        self._nap.cancel()

    def discard(self, step: str) -> None:
        self._waits.pop(step, None)

    def next_at(self) -> float | None:
        soonest = min((deadline for deadline, _ in self._waits.values()), default=math.inf)
        return None if soonest == math.inf else soonest

    def fire_due(self, now: float) -> None:
        """Earliest first, so that a race between timers ends the same after any downtime."""
        due = sorted((at, step) for step, (at, _) in self._waits.items() if at <= now)
        for _, step in due:
            self._waits.pop(step)[1]()

    async def wait_change(self, at_most_s: float) -> None:
        """Sleep until a wait is added or may be due."""
        if self._waits:
            at_most_s = min(at_most_s, _TICK_S, (self.next_at() or math.inf) - time.time())
        with trio.CancelScope() as self._nap:
            await trio.sleep(max(at_most_s, 0))
