"""Which steps were open when something came that could cancel them.

A task may pass through a thread or a socket on its way to a step, as the frameworks' tasks do. A
replay hands over outcomes and timers without delay, so one that cancelled the task *in* the step would
now cancel it *before* the step, which would then never be taken again. So the log says when such
steps began, and a replay holds back whatever came later until they have begun again.

Nothing is written while the loop has heard from no thread or socket, since the order is then fixed
anyway, nor for a step that stays the only thing that the body waits for.
"""

from __future__ import annotations

from collections.abc import Collection

from actors._asyncio.guest import GuestLoop
from actors._engine.attempt_state import AttemptState
from actors._journal.core import details


class OpenSteps:
    """``keys`` are those of the steps that tasks wait for, at any time."""

    def __init__(self, state: AttemptState, loop: GuestLoop, keys: Collection[str]) -> None:
        self._state, self._history, self._loop, self._keys = state, state.history, loop, keys
        self._lone: list[tuple[int, str]] = []  # At most one, which may yet get company.
        self._unwritten: list[tuple[int, str]] = []

    def is_unplaced(self, key: str) -> bool:
        """Whether the step begins at a time that nothing in the log fixes."""
        return self._loop.has_heard_outside and key not in self._history.opened

    # Recording.

    def begin(self, key: str) -> None:
        """Called before ``key`` joins the keys."""
        if not self._keys:
            self._lone = []
        if self.is_unplaced(key):
            self._lone.append((self._history.reached, key))
        if self._keys:
            self.note_company()

    def note_company(self) -> None:
        """Another step begins, or a timer fires."""
        self._unwritten += self._lone if self._keys else []
        self._lone = []

    def write(self) -> None:
        if self._unwritten and self._state.branches.live:
            steps = [(after, key) for after, key in self._unwritten if key in self._keys]
            self._unwritten = []  # The others ended in the replay, which adds nothing to the log.
            if steps:
                self._state.recorder.note(details.StepsOpen(steps).event())

    # Replaying.

    def hold_back(self, after: int, written: int = 0) -> bool:
        """Whether a step has yet to begin that began before the outcome or timer that is next.

        ``after`` is the seq of the outcome, or of the one before the timer; ``written`` is that of
        the timer's event.
        """
        history, awaited = self._history, self._history.to_open
        while awaited:
            its_after, its_written, key = awaited[-1]
            if key not in self._keys and (key in history.recorded or key in history.unfinished):
                return its_after < after or (its_after == after and its_written < written)
            awaited.pop()
        return False
