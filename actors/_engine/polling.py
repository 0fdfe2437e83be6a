"""Asking the journal whether a message, a reply, an approval, a place or a run's end has come."""

from __future__ import annotations

from actors._engine.attempt_state import AttemptState
from actors._engine.waits import Wait
from actors._journal.core import commands as c
from actors._journal.core.events import Event
from actors._journal.core.replies import Outcome, Refusal


class Poller:
    """Asks the journal for a step's outcome, and again whenever it may have come."""

    def __init__(self, state: AttemptState, what: c.Expect, child: c.Submit | None) -> None:
        self.answer: Event | None = None  # To a request for approval or for a place.
        self._is_for_work = what.what in ("approval", "place")  # Its answer is no outcome.
        self.wanted = self._is_for_work  # Whether that work still waits.
        self._state, self._what, self._child = state, what, child
        self._key = what.step.key
        self._again = self._expired = False

    def begin(self, deadline: float) -> None:
        """With a deadline of 0, it asks once."""
        if deadline:
            self._state.waits.add(self._key, Wait(deadline, self._expire, self._what, self._ask))
        self._expired = not deadline
        self._ask()

    def _expire(self) -> None:
        self._expired = True
        self._ask()

    def _ask(self) -> None:
        state = self._state
        if self._key in state.waits.polling:
            self._again = True
        elif not state.ending.why:
            state.waits.polling.add(self._key)
            self._again = False
            state.recorder.send(c.Poll(self._what, self._expired, self._child), self._answered)

    def _answered(self, reply: Outcome | Refusal) -> None:
        state = self._state
        state.waits.polling.remove(self._key)
        self._child = None
        if isinstance(reply, Outcome) and reply.event:
            state.waits.discard(self._key)
            if self._is_for_work:
                self.answer = reply.event
            else:
                state.history.outcomes.append(reply.event)
        elif self._again and (
            self.wanted if self._is_for_work else state.branches.awaits(self._key)
        ):
            self._ask()
        state.waits.wake()
