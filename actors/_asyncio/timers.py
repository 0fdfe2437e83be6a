"""The timers of an asyncio body, which a replay fires where they fired before, and at once.

They are what ``asyncio.sleep``, ``wait_for`` and ``timeout`` are made of. A timer fires only between
two outcomes, and the log says after which. It is no step: libraries set timers too, not always the
same ones, so a recorded timer that a replay lacks is no divergence. Nor does a firing wait for the
disk. It only has to be written before whatever the attempt sends next.
"""

from __future__ import annotations

import asyncio
import contextvars
import heapq
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from hashlib import blake2b
from typing import Any

from actors._asyncio.guest import GuestLoop
from actors._asyncio.open_steps import OpenSteps
from actors._engine.attempt_state import AttemptState
from actors._journal.core import details

_MOST_UNWRITTEN = 1000
_LONG_S = 1.0  # A timer this long is written as it fires, so that no crash repeats the wait.


@dataclass(eq=False)
class _Timer:
    id: int
    prefix: str  # Of the line that set it.
    span_s: float
    fire: Callable[[], object]
    handle: asyncio.TimerHandle


class Timers:
    """``on_fire`` is told the prefix of the line whose timer fires."""

    def __init__(
        self,
        state: AttemptState,
        loop: GuestLoop,
        open_steps: OpenSteps,
        on_fire: Callable[[str], None],
    ) -> None:
        self._state, self._loop, self._open_steps, self._on_fire = state, loop, open_steps, on_fire
        self._set: dict[_Timer, None] = {}  # Those that have not fired. Some have been cancelled.
        self._tidy_at = 64
        self._in_log: list[tuple[tuple[int, int], int, _Timer]] = []  # A heap: order, after, timer.
        self._due: deque[_Timer] = deque()  # By the clock.
        self._unwritten: list[tuple[int, int]] = []
        self._fired_after = self._released_after = -1  # Each is the seq of an outcome.

    def add(
        self,
        prefix: str,
        name: str,
        when: float,
        callback: Callable[..., object],
        args: tuple[Any, ...],
        context: contextvars.Context | None,
    ) -> asyncio.TimerHandle:
        """``name`` is the same in every attempt, and no other timer of the line has it."""
        loop, own = self._loop, contextvars.copy_context() if context is None else context
        id = int.from_bytes(blake2b(f"{prefix}{name}".encode(), digest_size=6).digest())
        timer = _Timer(
            id, prefix, when - loop.time(),
            lambda: loop.call_soon(callback, *args, context=own),
            loop.call_at_unhooked(when, lambda: self._due.append(timer)),
        )  # fmt: skip
        if len(self._set) >= self._tidy_at:
            self._set = {each: None for each in self._set if not each.handle.cancelled()}
            self._tidy_at = 2 * len(self._set) + 64
        self._set[timer] = None
        if fired := self._state.history.timers.pop(id, None):
            heapq.heappush(self._in_log, (*fired, timer))
        return timer.handle

    def any_pending(self) -> bool:
        return any(not timer.handle.cancelled() for timer in self._set)

    def release(self) -> None:
        """Replay stands still, perhaps in a loop that polls: until it moves, follow the clock."""
        self._released_after = self._state.history.reached

    def any_due(self) -> bool:
        return self._is_next_in_log() or self._is_next_by_clock()

    def _is_next_in_log(self) -> bool:
        if not self._in_log:
            return False
        head = self._state.history.head()
        return (head is None or self._in_log[0][1] < head.seq) and not self._is_held_back()

    def _is_held_back(self) -> bool:
        (written, _), after, _ = self._in_log[0]
        return self._open_steps.hold_back(after, written)

    def _is_next_by_clock(self) -> bool:
        if not self._due:
            return False
        history = self._state.history
        if not self._state.branches.live:
            return self._released_after == history.reached
        return history.head() is None or self._fired_after != history.reached  # They take turns.

    def fire_due(self) -> None:
        """A timer that starts a step is the last for now, since that step's branch goes next."""
        branches, reached = self._state.branches, self._state.history.reached
        while self._is_next_in_log() and not branches.has_ready:
            timer = heapq.heappop(self._in_log)[2]
            if not timer.handle.cancelled():
                self._loop.skip_to(timer.handle.when())
                self._fire(timer)
        for _ in range(len(self._due) if self._is_next_by_clock() else 0):
            if branches.has_ready:
                return
            self._fired_after, timer = reached, self._due.popleft()
            is_held_back = self._in_log and self._in_log[0][2] is timer and self._is_held_back()
            if not (timer.handle.cancelled() or is_held_back):
                self._open_steps.note_company()
                self._open_steps.write()
                if branches.live:
                    self._unwritten.append((reached, timer.id))
                if timer.span_s >= _LONG_S or len(self._unwritten) >= _MOST_UNWRITTEN:
                    self.write()
                self._fire(timer)

    def _fire(self, timer: _Timer) -> None:
        del self._set[timer]
        timer.handle.cancel()
        self._on_fire(timer.prefix)
        timer.fire()
        self._loop.run_slice()

    def write(self) -> None:
        if self._unwritten:
            fired, self._unwritten = self._unwritten, []
            self._state.recorder.note(details.TimersFired(fired).event())
