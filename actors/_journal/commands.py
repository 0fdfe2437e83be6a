"""What may be asked of the journal, and how it answers."""

from __future__ import annotations

from typing import Literal

import msgspec

from actors._journal.metering import Quote
from actors._journal.records import Code, Event, Meter, Origin, ProcessId, Run
from actors._wire.messages import Message


class Named(Message, frozen=True):
    """A command from a person, who knows a run by its user and id."""

    user: str
    id: str


# From actors.


class Append(Message, frozen=True):
    number: int
    attempt: int
    event: Event


class Reserve(Message, frozen=True):
    """Set money aside for a model call, against the run and all its ancestors."""

    number: int
    attempt: int
    step: str
    name: str
    quote: Quote


class Tick(Message, frozen=True):
    number: int
    attempt: int
    ran_s: float


class Read(Message, frozen=True):
    """One page of what replay needs, newest first, from ``before`` (0: the end) down."""

    number: int
    before: int = 0


# From clients, through the supervisor.


class Submit(Message, frozen=True):
    origin: Origin
    input: bytes
    digest: int


class Get(Named, frozen=True):
    pass


class Resume(Named, frozen=True):
    code: Code | None = None
    actor: str = ""
    caps: Meter = {}


class Cancel(Named, frozen=True):
    pass


class Resolve(Named, frozen=True):
    step: str | None
    answer: Literal["done", "retry", "fail"]
    value: bytes | None = None


class Approve(Named, frozen=True):
    step: str | None
    approved: bool
    reason: str = ""
    seq: int = 0  # If given, the answer is for this request and no later one.


# From the supervisor.


class Due(Message, frozen=True):
    """Runs that could start now: any, or only those ``among`` the given."""

    limit: int
    among: list[int] | None = None


class Claim(Message, frozen=True):
    number: int
    code: Code
    process: ProcessId


class Block(Message, frozen=True):
    number: int
    code: Code
    detail: str


class Release(Message, frozen=True):
    """The attempt's process and its descendants are dead."""

    number: int
    attempt: int
    cause: str
    died: bool = False
    event: Event | None = None
    unwatched: bool = False  # Nobody saw when it died.


class Held(Message, frozen=True):
    """Runs whose latest attempt has not been released."""


class Output(Message, frozen=True):
    number: int
    data: bytes


class Adopt(Message, frozen=True):
    """Comes with one end of an actor's pipe. It has no reply."""


ClientCommand = Submit | Get | Resume | Cancel | Resolve | Approve
ActorCommand = Append | Reserve | Tick | Read
Command = ClientCommand | ActorCommand | Due | Claim | Block | Release | Held | Output | Adopt


class Request(msgspec.Struct, array_like=True):
    """``op`` is stored with the event that the request writes, so a resend can be recognised."""

    op: int
    command: Command
    resent: bool = False
    after: int = 0  # That event's seq is above this.


class Reply(Message, frozen=True):
    op: int = 0
    seq: int = 0
    refusal: tuple[str, str] | None = None
    run: Run | None = None
    events: list[Event] = []
    runs: list[Run] = []
    next_at: float | None = None


class Changed(Message, frozen=True):
    """To the supervisor: a run has another status, or is being cancelled."""

    run: Run
    end: Event | None = None


class Health(Message, frozen=True):
    """To the supervisor: the store is open, or why it cannot be written now or ever."""

    trouble: str = ""
    fatal: bool = False


FromJournal = Reply | Changed | Health
