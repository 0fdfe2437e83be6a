"""What a store holds. These names and fields are its format."""

from __future__ import annotations

from hashlib import sha256
from typing import Any, Literal

import msgspec

from actors._common.process_id import ProcessId

FORMAT = 2

Status = Literal["queued", "running", "waiting", "parked", "completed", "failed", "cancelled"]
ParkReason = Literal["in_doubt", "approval", "budget", "diverged", "crash_loop", "blocked"]

# The kinds of event. The module ``details`` has a class for each that carries details.
Kind = Literal[
    # The run's life.
    "run_started", "run_forked", "code_moved", "budget_set", "attempt_started", "attempt_ended",
    "run_suspended", "run_parked", "run_resumed", "cancel_requested", "interrupt_requested",
    "run_completed", "run_failed", "run_cancelled",
    # A step under way.
    "step_started", "step_keyed", "step_retrying", "step_timed_out", "step_in_doubt",
    "step_released", "step_resolved", "step_abandoned", "step_blocked", "timer_started",
    "model_started", "approval_requested", "approval_answered", "approvals_withdrawn",
    "approval_waived", "batch_started",
    # A step's outcome.
    "step_completed", "step_failed", "checkpoint",
    # Neither.
    "message", "reply", "patched", "log", "outcome_unseen", "timers_fired", "steps_open",
    "emitted", "published", "call_begun",
]  # fmt: skip

FINISHED: frozenset[Status] = frozenset({"completed", "failed", "cancelled"})
TERMINAL: frozenset[Kind] = frozenset({"run_completed", "run_failed", "run_cancelled"})
OUTCOMES: frozenset[Kind] = frozenset({"step_completed", "step_failed", "checkpoint"})
INTERRUPT = "\0interrupt"  # The topic of its notification, which no id or key can be.
GROWN = "\0grown"  # Likewise. The run's stream has more, which concerns its readers, not its actor.
PROGRESS = "\0progress"  # An item of one of its batches has ended, which concerns those who watch.
REARM = "\0rearm"  # The supervisor should ask when a queue's line next moves.
ANYTHING = "\0anything"  # Each of its steps that waits should look again.
BATCH, RESULTS = "ctx.map", "ctx.map.results"  # The steps of a map over an actor.
LISTEN = "agent.listen"  # The step in which a chat waits. If that times out, the chat is over.
GATED = "tree:"  # Starts the name of a queue whose runs a supervision tree starts.

Meter = dict[str, float]  # Amounts by name: of usage, or of a budget.


class App(msgspec.Struct, frozen=True, omit_defaults=True):
    """A module, and the interpreter, import path and folder with which to import it."""

    python: str
    path: tuple[str, ...]
    cwd: str
    module: str = ""
    file: str = ""


NO_APP = App("", (), "")


class Code(msgspec.Struct, frozen=True, omit_defaults=True):
    """Where an actor is. With a ``name``, it is wherever a daemon serves that, and a store holds no
    ``app``. A child that is itself not served has its parent's name, and module:attribute."""

    app: App
    attribute: str
    name: str = ""

    @classmethod
    def named(cls, name: str, attribute: str = "") -> Code:
        return cls(NO_APP, attribute, name)

    def __str__(self) -> str:
        if self.app == NO_APP:
            return self.attribute or self.name
        return f"{self.app.module or self.app.file}:{self.attribute}"


def host_key(store: str, boot: str) -> str:
    """Names the one supervisor that can hold the lock of ``store`` on a machine that is up."""
    where = f"{boot}\0{store}".encode(errors="surrogateescape")
    return f"{store.rpartition('/')[2]}/{sha256(where).hexdigest()[:16]}"


def code_key(code: Code) -> str:
    return sha256(msgspec.json.encode(code)).hexdigest()[:24]


class Event(msgspec.Struct, array_like=True, gc=False):
    """One row of a run's log. The journal fills in ``seq`` and ``time``."""

    kind: Kind
    step: str = ""
    name: str = ""
    digest: int = 0
    value: bytes | None = None  # A user's value, in the codec's form.
    info: str | None = None  # Perdure's own details, as a JSON object; see ``details``.
    seq: int = 0
    time: float = 0.0

    def details(self) -> dict[str, Any]:
        """Untyped, for showing to people. Code reads them through the classes in ``details``."""
        return msgspec.json.decode(self.info, type=dict[str, Any]) if self.info else {}


class Lineage(msgspec.Struct, frozen=True, omit_defaults=True):
    """Where a fork came from. It does not need that run any more."""

    source: str
    at: int  # In the source's log.
    copied: int  # The seq of the last copied event. Those are only replayed, and count for nothing.
    # What ``ctx.id`` was when they were recorded: each id holds until replay reaches its seq.
    ids: tuple[tuple[int, str], ...]
    retry: bool = False  # It is the source's successor.
    ran_s: float = 0.0  # Then, how long the source ran.
    # For each retry that led to it: the seq at which replay reaches that, and the steps tried again.
    mends: tuple[tuple[int, tuple[str, ...]], ...] = ()


class Origin(msgspec.Struct, frozen=True, omit_defaults=True, kw_only=True):
    """The details of ``run_started``."""

    user: str
    id: str
    actor: str
    code: Code
    seed: str  # Of ctx.random and ctx.uuid.
    nonce: str  # Of idempotency keys.
    needs: tuple[str, ...] = ()  # Runs whose logs it reads; for a fork, also inherited children.
    ancestors: tuple[int, ...] = ()  # Its parent is the last. A fork has its source's.
    parent: str = ""
    wanted_id: str = ""  # A child's default id, if a child of a pruned run still had that.
    queue: str = ""
    max_memory: int = 0
    deadline_s: float = 0.0
    forked: Lineage | None = None
    priority: int = 0
    group: str = ""
    is_alert: bool = False  # It, or an ancestor, was started by ``on_parked`` or ``on_failed``.

    @property
    def is_ranked(self) -> bool:
        return bool(self.priority or self.group)

    @property
    def is_successor(self) -> bool:
        return bool(self.forked and self.forked.retry)


class Batch(msgspec.Struct, frozen=True, omit_defaults=True):
    """Where a map over an actor stands."""

    origin: Origin  # Of its children, apart from what each has of its own.
    total: int
    limit: int  # Of live children. 0 once its step has its outcome, or has been abandoned.
    delay_s: float = 0.0
    added: int = 0  # Items that the parent has handed over.
    next: int = 0  # No item before this one is pending.
    live: int = 0
    done: int = 0
    failed: int = 0

    @property
    def is_over(self) -> bool:
        return self.done + self.failed == self.total

    @property
    def is_open(self) -> bool:
        return bool(self.live or self.limit)


class Run(Origin, frozen=True, omit_defaults=True, kw_only=True):
    """The sum of a run's log, kept beside it."""

    number: int = 0
    input_digest: int = 0
    status: Status = "queued"
    reason: ParkReason | None = None
    detail: str = ""
    attempt: int = 0  # The number of the latest attempt. Only that one may write.
    deaths: int = 0  # In a row, with no progress between them.
    cancelling: bool = False
    wake_at: float | None = None
    # At-most-once steps with no outcome, and the seq of each intent.
    unsettled: dict[str, int] = {}
    ended: int = 0  # The seq of the terminal event.
    created: float = 0.0
    updated: float = 0.0
    asking: dict[str, int] = {}  # Steps that await approval, and the seq of each request.
    usage: Meter = {}
    reserves: dict[str, Meter] = {}  # Of model calls in flight.
    caps: Meter = {}  # The budget in force.
    declared: Meter = {}  # The budget that the code last declared.
    raised: Meter = {}  # Limits that a person set above the code's. Later budgets keep them.
    lowered: Meter = {}  # Likewise, below the code's.
    running_s: float = 0.0  # In attempts that have ended.
    running_since: float = 0.0
    deadline_at: float | None = None
    unread: int = 0
    mail_cursor: int = 0  # The seq of the last message received.
    returned: tuple[int, ...] = ()  # The seqs of earlier ones that are unread again.
    takes_mail: bool = True  # Not once a chat has timed out, though it has yet to complete.
    wants_mail: bool = False  # A message would end its suspension.
    wakes: bool = False  # It is parked for an approval, but wakes as a suspended run does.
    interrupt: int = 0  # The seq of an interrupt that has not stopped a reply yet.
    asks: dict[str, int] = {}  # Steps that await a reply, and its seq once it has come.
    published: dict[str, int] = {}  # By name, the seq of the latest value.

    # The rest does not follow from the log.
    # The latest attempt's process, until it and its descendants are known to be dead.
    process: ProcessId | None = None
    ticked_s: float = 0.0  # How long the latest attempt is known to have run.
    descendants: Meter = {}  # Their usage and reserves.
    followed: bool = False  # Its stream has had a reader, so every host is told of each write.
    version: str = ""  # Of the served code that ran the latest attempt.
    unfit: tuple[str, ...] = ()  # The versions that could not load or replay it.
    queues: tuple[str, ...] = ()  # Those in which its steps have asked for places.
    batches: dict[str, Batch] = {}  # By step: those that are open, and the last to have begun.
    last_child: int = 0  # The number of its newest child. Format 1 did not keep it.
    successor: int = 0  # The number of the run that ``retry`` made of it.
    has_spares: bool = False

    @property
    def is_suspended(self) -> bool:
        return self.status == "waiting" or self.wakes

    @property
    def progress(self) -> tuple[int, int, int] | None:
        """How many items of its batches are done, how many have failed, and how many there are."""
        counts = [(each.done, each.failed, each.total) for each in self.batches.values()]
        done, failed, total = map(sum, zip((0, 0, 0), *counts, strict=True))
        return (done, failed, total) if counts else None

    def as_logged(self) -> Run:
        fields = self.__struct_fields__
        logged = fields[: fields.index("process")]
        return Run(**{name: getattr(self, name) for name in logged})
