"""When an attempt's process must be killed, and what its end means. No I/O or clock."""

from __future__ import annotations

import math

from actors._common import limits
from actors._journal.core.commands import Release
from actors._journal.core.events import Event, Run
from actors._protocol.messages import Deadline, Stop

CANCEL, DRAIN = Stop("cancel"), Stop("drain")


class ExitLadder:
    """It is told what happens to one attempt. Times are on any one steady clock."""

    def __init__(self) -> None:
        self.stop: Stop | None = None  # What the actor has been asked to do.
        self.fenced = False  # Another host may soon have the run.
        self.breach: Event | None = None  # The run's failure, if it passed one of its limits.
        self._stop_at = math.inf
        self._deadlines: dict[str, tuple[float, Event]] = {}  # Of tools' tries, by step.
        self._overdue: list[Event] = []  # Of the tries that were past their timeout at the kill.

    def ask_to_stop(self, stop: Stop, now: float, drain_s: float) -> bool:
        """Returns whether the actor must be told. A repeat, or a drain after a cancel, is ignored."""
        if self.stop in (stop, CANCEL) and self._stop_at < math.inf:
            return False
        self.stop = stop
        self._stop_at = now + (limits.UNRESPONSIVE_S if stop == CANCEL else drain_s)
        return True

    def heard_stopping(self, now: float) -> None:
        """A cancelled actor that answers is not hung, so its at-most-once calls may settle."""
        if self.stop == CANCEL:
            self._stop_at = now + limits.SETTLE_S

    def reprieve(self) -> None:
        """The run is wanted again, so a drain need not cut off its steps in flight."""
        if self.stop == DRAIN:
            self._stop_at = math.inf

    def heard_deadline(self, deadline: Deadline, now: float) -> None:
        if deadline.after_s is None:
            self._deadlines.pop(deadline.event.step, None)
        else:
            self._deadlines[deadline.event.step] = (now + deadline.after_s, deadline.event)

    def kill_at(self) -> float:
        if self.fenced or self.breach:
            return -math.inf
        return min([self._stop_at, *(at for at, _ in self._deadlines.values())])

    def killing(self, now: float) -> bool:
        """Returns whether a tool's timeout is the cause."""
        deadlines = self._deadlines.values()
        if any(at <= now for at, _ in deadlines):
            # A try that is in its grace period is past its timeout too.
            self._overdue = [e for at, e in deadlines if at <= now + limits.TIMEOUT_GRACE_S]
        return bool(self._overdue)

    def release(self, run: Run, *, still_running: bool) -> Release | None:
        """How the attempt ended, by the first reason that holds. None means that it just died.

        ``still_running`` is false if the journal has said that the run ended, parked or suspended.
        """
        number, attempt = run.number, run.attempt
        if self.fenced:
            return Release(number, attempt, "its host lost its lease", lapsed=True)
        if self.breach:
            return Release(number, attempt, "killed at a limit", event=self.breach)
        # A try that ended just before the kill did not time out, nor did a later try of its step.
        pending = {id(event) for _, event in self._deadlines.values()}
        if timeouts := [event for event in self._overdue if id(event) in pending]:
            return Release(number, attempt, "killed at a tool's timeout", timeouts=timeouts)
        if self.stop or self._overdue or not still_running:
            return Release(number, attempt, "drained" if self.stop else "stopped")
        return None
