"""What the journal sends back. Each command in ``commands`` names the reply that it gets."""

from __future__ import annotations

from typing import Any, Literal

import msgspec

from actors._common.message import Message
from actors._journal.core.events import Event, Run

RefusalCode = Literal[
    "unknown",  # There is no such run.
    "unknown_actor",  # No daemon has served that name.
    "finished",  # The run has ended.
    "state",  # The run's status rules the command out.
    "interrupted",  # The reply was stopped before its model call began.
    "conflict",  # An id or key is in use for something else.
    "full",  # The mailbox is.
    "stale",  # The attempt that sent it is over.
    "cancelled",  # The run is being cancelled, so no new effect may start.
    "budget",  # The call does not fit the budget.
    "busy",  # It may succeed once other calls have settled, or a daemon has started.
    "mail",  # A message comes first.
    "stalled",  # The store cannot be written.
    "malformed",
    "config",  # These two come from a supervisor.
    "no_daemon",
]


class Reply(Message, frozen=True):
    """The command is carried out and on disk. ``op`` is that of its request."""

    op: int


class Refusal(Reply, frozen=True):
    """Any command may get this in place of its reply. Nothing of the command is stored."""

    code: RefusalCode
    message: str


class Stored(Reply, frozen=True):
    seq: int  # Of the event that was written.


class Reserved(Stored, frozen=True):
    max_tokens: int  # The output that the call may ask for.


class Written(Reply, frozen=True):
    followed: bool


class News(Reply, frozen=True):
    events: list[Event]  # Oldest first.
    texts: dict[str, bytes]  # By step, what the reader lacks of each reply under way.
    last: int  # The seq of the log's last event.
    ended: bool
    followed: bool


class Outcome(Reply, frozen=True):
    event: Event | None  # None if the step must go on waiting.


class Inherited(Reply, frozen=True):
    events: list[Event]  # As they were added to the step. The last may be its outcome.


class ItemCount(Reply, frozen=True):
    count: int  # Of the batch's items that the journal has.


class EventPage(Reply, frozen=True):
    events: list[Event]  # Newest first.
    before: int  # Where the next page starts, or 0 at the start of the log.


class RunState(Reply, frozen=True):
    run: Run


class Found(RunState, frozen=True):
    end: Event | None  # Its terminal event.
    blocker: Run | None  # A parked run on which it waits, with no timer to end the wait.
    awaited: list[int]  # The numbers of the runs that it waits on, other than its descendants.


class Runs(Reply, frozen=True):
    runs: list[Run]


class RunPage(Runs, frozen=True):
    before: int  # Where the next page starts, or 0 if this is the last.


class NamedActor(Reply, frozen=True):
    schema: dict[str, Any]  # Of its input.


class Numbers(Reply, frozen=True):
    numbers: list[int]


class DueRuns(Runs, frozen=True):
    next_at: float | None  # When another falls due, on this host's clock.


class NextAt(Reply, frozen=True):
    next_at: float | None  # When to send the command again, on this host's clock.


class StartTimes(Reply, frozen=True):
    times: list[float]


class MarkText(Reply, frozen=True):
    text: str  # "" if it has never been set.


class Renewed(Reply, frozen=True):
    lapsed: bool  # This host had no lease just before.


class PruneVerdict(msgspec.Struct):
    number: int
    user: str
    id: str
    status: str
    events: int
    why: str  # Why it stays. Empty if it goes.


class PruneBatch(msgspec.Struct):
    verdicts: list[PruneVerdict]
    after: int  # For the next command; 0 when there is nothing more to do.


class Pruned(Reply, frozen=True):
    batch: PruneBatch


class Changed(Message, frozen=True):
    """To the supervisor: a run has another status, is being cancelled, or is to be notified."""

    run: Run
    end: Event | None = None
    topics: list[str] | None = None  # For its actor; see `Transaction.notify`.


class Health(Message, frozen=True):
    """To the supervisor: the store is open, or why it cannot be written now or ever."""

    trouble: str = ""
    fatal: bool = False
    disk_full: bool = False  # That is the trouble, so a prune cannot end it either.


FromJournal = (
    Reply | Refusal | Stored | Reserved | Outcome | EventPage | RunState | Found | Runs | DueRuns
    | NextAt | StartTimes | MarkText | Renewed | Pruned | Written | News | Changed | Health
    | RunPage | NamedActor | Numbers | Inherited | ItemCount
)  # fmt: skip


def seq_of(reply: Reply) -> int:
    """Of the event that a reply is about, or 0."""
    if isinstance(reply, Stored):
        return reply.seq
    if isinstance(reply, Inherited):
        return reply.events[-1].seq if reply.events else 0
    return reply.event.seq if isinstance(reply, Outcome) and reply.event else 0
