"""Where a tool call stands, from its events so far. No I/O."""

from __future__ import annotations

from collections.abc import Iterable

from actors._common import limits
from actors._common.backoff import doubling_s
from actors._common.failure import Failure
from actors._journal.core import details
from actors._journal.core.events import Event

_WITH_ARGUMENTS = ("step_started", "step_keyed", "approval_requested")


class CallState:
    """The fold of one call's events."""

    def __init__(self, events: Iterable[Event]) -> None:
        self.unknown = False  # The effect may or may not have happened.
        self.abandoned = False  # By a host that may be frozen, and may yet have the effect.
        self.failures = 0
        self.last_failure: Event | None = None
        self.answer: Event | None = None  # A person's word on the outcome.
        self.request: Event | None = None  # For approval, until it is answered.
        self.needs_approval: bool | None = None  # None until that has been decided.
        self.corrections: bytes | None = None  # An approver's, until `arguments` holds them.
        self.corrected = False
        self.verdict: Event | None = None  # An approval that is not yet used up, or a denial.
        self.arguments: bytes | None = None  # As first recorded, or first after a correction.
        for event in events:
            self.note(event)

    def note(self, event: Event) -> None:
        if (self.arguments is None or self.corrections) and event.kind in _WITH_ARGUMENTS:
            self.arguments, self.corrections = event.value, None
        match event.kind:
            case "step_started" | "step_in_doubt":
                self.unknown, self.answer, self.verdict = True, None, None
            case "step_abandoned":
                self.abandoned = True
            case "step_released":
                self.unknown = False
            case "step_retrying" | "step_timed_out":
                self.failures += 1
                self.last_failure, self.verdict = event, None
            case "approval_requested":
                self.request, self.verdict, self.needs_approval = event, None, True
                self.corrected &= not details.ApprovalRequested.of(event).problem
            case "approval_waived":
                self.needs_approval = False
            case "approval_answered":
                self.request, self.verdict, self.corrections = None, event, event.value
                self.corrected |= event.value is not None
            case "step_resolved":
                self.abandoned = False
                self.unknown, self.failures, self.last_failure = False, 0, None
                self.answer = None if details.Resolved.of(event).answer == "retry" else event

    @property
    def failure(self) -> Failure | None:
        """Of the last try that failed."""
        return details.Failed.of(self.last_failure).failure if self.last_failure else None

    @property
    def denial(self) -> str | None:
        if self.verdict is None or (answer := details.ApprovalAnswered.of(self.verdict)).approved:
            return None
        if answer.timed_out:
            return "nobody approved this call in time"
        return "a person denied this call" + (f": {answer.reason}" if answer.reason else "")

    def exhausted(self, retries: int, idempotent: bool) -> bool:
        """A try that was cut short and then found to have had no effect is owed another."""
        if self.last_failure is None:
            return False
        cut_short = not idempotent and details.Retrying.of(self.last_failure).cut_short
        return self.failures > (max(retries, limits.UNKNOWN_RERUNS) if cut_short else retries)

    def backoff_s(self) -> float:
        return doubling_s(self.failures, 0.05, 10.0)
