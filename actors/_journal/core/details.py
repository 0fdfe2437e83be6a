"""The details of each kind of event, as types. They are stored as JSON in ``Event.info``.

These classes are the store's format: a field's name, its order and whether its default is written
must stay as they are. Write an event with ``Parked("budget", why).event()``, and read one with
``Parked.of(event)``. Reading ignores fields that the class lacks, so a base class reads every event
of its subclasses. A kind that is not here has no details, apart from ``run_started``, whose details
are an ``Origin``.
"""

from __future__ import annotations

import functools
from typing import Any, ClassVar, Literal, Self

import msgspec
from msgspec import UNSET, UnsetType

from actors._common.failure import Failure
from actors._common.process_id import ProcessId
from actors._journal.core.events import Code, Event, Kind, Meter, ParkReason

_encode = msgspec.json.Encoder().encode
_decoder = functools.cache(msgspec.json.Decoder)


class Details(msgspec.Struct, frozen=True):
    """What one kind of event says beside its step, name, digest and value."""

    kind: ClassVar[Kind]

    def json(self) -> str:
        return _encode(self).decode()

    def event(
        self, step: str = "", name: str = "", digest: int = 0, value: bytes | None = None
    ) -> Event:
        return Event(self.kind, step, name, digest, value, self.json())

    @classmethod
    def of(cls, event: Event) -> Self:
        details: Self = _decoder(cls).decode(event.info or "{}")
        return details


# The run and its attempts.


class CodeMoved(Details, frozen=True):
    kind: ClassVar[Kind] = "code_moved"
    code: Code


class Forked(Details, frozen=True):
    """The events before this one are copies, from the run ``source`` up to its event ``at``."""

    kind: ClassVar[Kind] = "run_forked"
    source: str
    at: int


class AttemptStarted(Details, frozen=True):
    kind: ClassVar[Kind] = "attempt_started"
    attempt: int
    process: ProcessId


PASSED_ON = "its code could not replay it, so it passed to a host of another version"


class AttemptEnded(Details, frozen=True):
    """An attempt that did not end itself: it died, or was drained or killed."""

    kind: ClassVar[Kind] = "attempt_ended"
    attempt: int
    cause: str
    died: bool
    ran_s: float


class Suspended(Details, frozen=True):
    kind: ClassVar[Kind] = "run_suspended"
    wake_at: float | None
    mail: bool = False  # Whether a message would wake it.


class Parked(Details, frozen=True):
    kind: ClassVar[Kind] = "run_parked"
    reason: ParkReason
    detail: str


class ParkedWaiting(Parked, frozen=True):
    """Only some branches wait for a person, so the run also wakes for what the others wait for."""

    wakes: bool = False
    wake_at: float | None = None
    mail: bool = False


class BudgetSet(Details, frozen=True):
    """Only the fields that are present change. ``Run`` says what each means."""

    kind: ClassVar[Kind] = "budget_set"
    caps: Meter | UnsetType = UNSET
    declared: Meter | UnsetType = UNSET
    raised: Meter | UnsetType = UNSET
    lowered: Meter | UnsetType = UNSET
    # An actor sends this with ``declared``. The journal stores what follows from them instead.
    edited: list[str] | UnsetType = UNSET


# Failures.


class Failed(Details, frozen=True):
    """An exception. It also reads the events of its subclasses."""

    kind: ClassVar[Kind] = "step_failed"
    type: str
    message: str
    traceback: str = ""

    @classmethod
    def from_failure(cls, failure: Failure) -> Self:
        return cls(failure.type, failure.message, failure.traceback)

    @property
    def failure(self) -> Failure:
        return Failure(self.type, self.message, self.traceback)


class RunFailure(Failed, frozen=True):
    kind: ClassVar[Kind] = "run_failed"


class Retrying(Failed, frozen=True):
    """A try of a call failed, and the call is not over."""

    kind: ClassVar[Kind] = "step_retrying"
    cut_short: bool = False  # The try may have had its effect.


class TimedOut(Retrying, frozen=True):
    kind: ClassVar[Kind] = "step_timed_out"


class Raised(Failed, frozen=True):
    """An exception that the tool declares. The event's value holds its class and state."""

    declared: bool = False


class Cancelled(Failed, frozen=True):
    """The step was cut short because its asyncio task was cancelled."""

    cancelled: bool = False  # It tells this from a tool that raised the same exception.
    cut_off: bool = False  # A model call, which may have been billed.

    @classmethod
    def now(cls, *, cut_off: bool = False) -> Self:
        return cls("CancelledError", "its task was cancelled", "", True, cut_off)


class Interrupted(Failed, frozen=True):
    """A person stopped the reply. The event's value may hold what had been written of it."""

    interrupted: bool = False
    cut_off: bool = False  # The call had begun, so it counts at its reserve.

    @classmethod
    def now(cls, *, cut_off: bool) -> Self:
        return cls("Interrupted", "a person stopped the reply", "", True, cut_off)


class ModelFailed(Failed, frozen=True):
    remedy: Literal["wait", "compact", "person", "rejected"] = "person"
    cut_off: bool = False  # It may have been billed, so it counts at its reserve.
    wait_s: float | None = None
    window: int | None = None  # The model's context window, if its refusal said.


# Steps under way.


class InDoubt(Details, frozen=True):
    kind: ClassVar[Kind] = "step_in_doubt"
    why: str = ""
    returns: dict[str, Any] = {}  # The JSON Schema of the call's result.


class Keyed(Details, frozen=True):
    """In a successor, the idempotency key that the call had in the source."""

    kind: ClassVar[Kind] = "step_keyed"
    key: str = ""


class BatchStarted(Details, frozen=True):
    kind: ClassVar[Kind] = "batch_started"
    total: int


class Resolved(Details, frozen=True):
    """A person's word on a call in doubt. The event's value is the result, or the error's text."""

    kind: ClassVar[Kind] = "step_resolved"
    answer: Literal["done", "retry", "fail"]


class ApprovalRequested(Details, frozen=True, omit_defaults=True):
    """The event's value holds the call's arguments. In format 1 it had no details."""

    kind: ClassVar[Kind] = "approval_requested"
    schemas: dict[str, Any] | None = None  # Of each argument, for corrections.
    waits: bool = False  # Only its own branch waits, and it can be answered at any time.
    deadline: float | None = None
    on_timeout: Literal["deny", "approve"] = "deny"
    problem: str = ""  # Why it is asked again: the last answer's corrections did not fit.


class ApprovalAnswered(Details, frozen=True, omit_defaults=True):
    """The event's value, if it has one, holds the arguments that the approver corrected."""

    kind: ClassVar[Kind] = "approval_answered"
    approved: bool
    reason: str
    by: str = ""
    timed_out: bool = False
    token: str = ""  # The name of the HTTP token that it came with.


class ApprovalsWithdrawn(Details, frozen=True):
    """These steps lost a race, so nobody need answer them."""

    kind: ClassVar[Kind] = "approvals_withdrawn"
    steps: list[str]


class TimerStarted(Details, frozen=True):
    kind: ClassVar[Kind] = "timer_started"
    deadline: float


class ModelStarted(Details, frozen=True):
    kind: ClassVar[Kind] = "model_started"
    reserve: Meter
    max_tokens: int


class Patched(Details, frozen=True):
    """A patch that is taken has no details. One that was rolled back has these."""

    kind: ClassVar[Kind] = "patched"
    withdrawn: bool = False


class Logged(Details, frozen=True):
    kind: ClassVar[Kind] = "log"
    text: str


class Unseen(Details, frozen=True):
    """A step has its outcome, but its asyncio task was cancelled and never saw it."""

    kind: ClassVar[Kind] = "outcome_unseen"
    mail: int = 0  # The seq of a message that the step took, and that is now unread again.


class TimersFired(Details, frozen=True):
    """Of an asyncio body, in order: the seq of the outcome that each came after, and its id."""

    kind: ClassVar[Kind] = "timers_fired"
    timers: list[tuple[int, int]]


class StepsOpen(Details, frozen=True):
    """Of an asyncio body: the seq of the outcome that each step began after, and its key."""

    kind: ClassVar[Kind] = "steps_open"
    steps: list[tuple[int, str]]


class Mail(Details, frozen=True):
    """A message from another run. One from a client has no details."""

    kind: ClassVar[Kind] = "message"
    sender: str = ""
    reply_to: str = ""  # For an ask: the step that awaits the reply.


class MailReply(Mail, frozen=True):
    kind: ClassVar[Kind] = "reply"


# Outcomes. A tool's result has no details, unless its call was corrected.


class Completed(Details, frozen=True, omit_defaults=True):
    kind: ClassVar[Kind] = "step_completed"


class Corrected(Completed, frozen=True):
    """Of a tool's call that ran with an approver's corrections."""

    arguments: str = ""  # All that it ran with, as JSON.


class Sent(Completed, frozen=True):
    """Of ``ctx.send``, and of the first half of ``ctx.ask``."""

    to: str = ""
    reply_to: str = ""
    stamped: bool = False  # The question carried the asker's number, as none did in format 1.


class Received(Completed, frozen=True):
    mail: int = 0  # The seq of the message that was taken.
    sender: str = ""
    reply_to: str = ""


class Spawned(Completed, frozen=True):
    child: str
    number: int = 0  # Format 1 did not record it.


class Awaited(Completed, frozen=True):
    """Of a step that waited for another run's end. The event's value is that run's result."""

    status: str = ""
    error: str | None = None


class BatchEnded(Completed, frozen=True):
    number: int = 0  # Of the run that has its items, which a fork does not.
    done: int = 0
    failed: int = 0


class RaceWon(Completed, frozen=True):
    winner: int | None
    # The losers unwind after this event, and may take steps. Not in format 1.
    cleanup: bool = False


class ModelReplied(Completed, frozen=True):
    """A reply that is no turn of the conversation, such as a summary."""

    usage: Meter = {}
    shrunk: bool = False  # The budget allowed fewer output tokens than were wanted.


class Exchange(msgspec.Struct, frozen=True, omit_defaults=True):
    """What people are shown of a call that a framework's agent made, whatever its own format."""

    agent: str = ""
    prompt: str = ""  # What a person said since the last call, if anything.
    text: str = ""
    calls: list[tuple[str, str]] = []  # Each tool's name, and its arguments as JSON.


class ModelCalled(ModelReplied, frozen=True):
    """Of ``ctx.model_call``. The event's value is the function's result."""

    model: str = ""
    provider: str | None = None
    shown: Exchange | None = None


class ModelTurn(ModelReplied, frozen=True, kw_only=True):
    kind: ClassVar[Kind] = "checkpoint"
    iteration: int
    done: bool


class Checkpoint(Details, frozen=True):
    """The end of an iteration of a loop. It also reads a ``ModelTurn``."""

    kind: ClassVar[Kind] = "checkpoint"
    iteration: int
    done: bool
    since: int = 0  # The loop's first checkpoint, if replay may skip all that lies between.


class Billed(Details, frozen=True):
    """Reads what any outcome of a model call says of its cost."""

    usage: Meter = {}
    cut_off: bool = False
