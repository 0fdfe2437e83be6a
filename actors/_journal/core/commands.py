"""What may be asked of the journal."""

from __future__ import annotations

from typing import Generic, Literal, TypeVar

import msgspec

from actors._common.message import Message
from actors._common.process_id import ProcessId
from actors._journal.core import replies
from actors._journal.core.budget import CostBound
from actors._journal.core.events import Batch, Code, Event, Meter, Origin
from actors._journal.core.served import Offer, QueueLimits, ServedActor

R_co = TypeVar("R_co", bound=replies.Reply, covariant=True)


class Command(Message, Generic[R_co], frozen=True):
    """Its parameter is the type of its reply."""


class Named(Command[R_co], frozen=True):
    """A command from a person, who knows a run by its user and id."""

    user: str
    id: str


# From actors.


class Append(Command[replies.Stored], frozen=True):
    number: int
    attempt: int
    event: Event


class Reserve(Command[replies.Reserved], frozen=True):
    """Set money aside for a model call, against the run and all its ancestors."""

    number: int
    attempt: int
    step: str
    name: str
    quote: CostBound
    unless_mail: bool = False


class Write(Command[replies.Written], frozen=True):
    """More of the replies under way: for each, its step, the bytes that came before, and UTF-8."""

    number: int
    attempt: int
    pieces: list[tuple[str, int, bytes]]


class Tick(Command[replies.Reply], frozen=True):
    """Note how long an attempt has run, so that its time counts even if nobody sees it die."""

    number: int
    attempt: int
    ran_s: float


class Read(Command[replies.EventPage], frozen=True):
    """One page of what replay needs, newest first, from ``before`` (0: the end) down."""

    number: int
    before: int = 0


class StepRef(msgspec.Struct, frozen=True, array_like=True):
    """A step whose outcome the journal writes."""

    number: int
    attempt: int
    key: str
    name: str
    digest: int


Expected = Literal["message", "reply", "end", "approval", "place", "batch"]


class Expect(msgspec.Struct, frozen=True, array_like=True):
    """What a step waits for. ``id`` is the run that is to reply or end, or the queue of a place."""

    step: StepRef
    what: Expected
    id: str = ""
    number: int = 0  # If given, only this run will do, and not a later one with its id.


class Send(Command[replies.Outcome], frozen=True):
    step: StepRef
    to: str
    message: bytes
    reply_to: str = ""  # For an ask: the sender's step that awaits the reply.


class Answer(Command[replies.Outcome], frozen=True):
    step: StepRef
    to: str
    reply_to: str
    value: bytes


class Spawn(Command[replies.Outcome], frozen=True):
    step: StepRef
    child: Submit


class Poll(Command[replies.Outcome], frozen=True):
    """End a waiting step if what it expects has come, or fail it if its time has ``expired``."""

    expect: Expect
    expired: bool
    child: Submit | None = None  # Spawn this first, unless it exists.
    optional: bool = False  # Once it has expired, complete the step with no value instead.


class Free(Command[replies.Reply], frozen=True):
    """Give up a step's place, or its wait for one. The provider may have asked for a pause."""

    number: int
    attempt: int
    step: str
    queue: str
    pause_s: float = 0.0


class AddItems(Command[replies.ItemCount], frozen=True):
    """One page of a batch: the digest and the input of each item from ``first`` on."""

    step: StepRef
    batch: Batch
    first: int
    items: list[tuple[int, bytes]]


class Collect(Command[replies.Outcome], frozen=True):
    """Complete the step with a page of the results of the batch ``key`` of the run ``owner``."""

    step: StepRef
    owner: int
    key: str
    first: int


class Inherit(Command[replies.Inherited], frozen=True):
    """Give a successor's new step the spare that fits it, if one does."""

    step: StepRef


class Suspend(Command[replies.Reply], frozen=True):
    number: int
    attempt: int
    wake_at: float | None
    expects: list[Expect]


# From clients, through the supervisor.


class Submit(Command[replies.RunState], frozen=True):
    origin: Origin
    input: bytes
    digest: int
    resume: bool = True  # Otherwise a run that exists is left as it is.
    delay_s: float = 0.0


class Get(Named[replies.Found], frozen=True):
    pass


class Resume(Named[replies.RunState], frozen=True):
    code: Code | None = None
    actor: str = ""
    caps: Meter = {}


class Cancel(Named[replies.RunState], frozen=True):
    pass


class Interrupt(Named[replies.RunState], frozen=True):
    pass


class Resolve(Named[replies.RunState], frozen=True):
    step: str | None
    answer: Literal["done", "retry", "fail"]
    value: bytes | None = None
    seq: int = 0  # If given, the answer is for the try that this event is about, and no later one.


class Post(Named[replies.RunState], frozen=True):
    """A message from a client. Of those with the same ``key``, only the first is delivered."""

    message: bytes
    key: str = ""
    start: Submit | None = None  # Begin this run first, if there is none with the id.


class Approve(Named[replies.RunState], frozen=True):
    step: str | None
    approved: bool
    reason: str = ""
    seq: int = 0  # If given, the answer is for this request and no later one.
    by: str = ""
    arguments: bytes | None = None  # Corrections, by name.
    token: str = ""


class Fork(Named[replies.RunState], frozen=True):
    at: int
    new_id: str
    nonce: str
    code: Code | None = None
    actor: str = ""


class Retry(Named[replies.RunState], frozen=True):
    """Its reply has the successor."""


class Prune(Command[replies.Pruned], frozen=True):
    """One batch, of the runs numbered below ``after`` (0: all). With no ``user``, of everyone's."""

    user: str | None
    ended_before: float
    statuses: list[str]
    after: int = 0


class ReadNews(Command[replies.News], frozen=True):
    """What a stream's reader lacks, who has the events up to ``seq`` and ``held`` bytes of text."""

    number: int
    seq: int
    held: dict[str, int]


class FindActor(Command[replies.NamedActor], frozen=True):
    name: str


# From the supervisor.


class Serve(Command[replies.Reply], frozen=True):
    """Record what this host's daemon serves, and the files that those actors are in."""

    offer: Offer
    actors: list[ServedActor] = []
    files: list[str] = []


class ParkedByCode(Command[replies.RunPage], frozen=True):
    """One page of the parked runs that other code might let go on."""

    before: int = 0


class TryAgain(Command[replies.RunState], frozen=True):
    """Unpark such a run, unless it has moved since that attempt."""

    number: int
    attempt: int


class Grown(Command[replies.Numbers], frozen=True):
    """Which of these runs' logs, by number, do not end at the given seq."""

    seqs: dict[int, int]


class Follow(Command[replies.Reply], frozen=True):
    """From now on, tell of every write to this run."""

    number: int


class Due(Command[replies.DueRuns], frozen=True):
    """Runs that could start now: any, or only those ``among`` the given and in their families."""

    limit: int
    among: list[int] | None = None
    roots: list[int] = []  # The eldest ancestors of the runs in `among`.
    skip: list[int] = []
    # How many runs may start, by `lanes.queue_key`. A tree's queue that is left out has no room.
    rooms: dict[str, int] = {}
    queues: dict[str, QueueLimits] = {}  # A shared store applies these across all hosts.
    versions: dict[str, str] = {}  # Of the code that this host serves, by name.
    live: int = 0  # How many of this host's slots are taken.
    groups: dict[str, dict[str, int]] = {}  # By queue, how many live runs each group has.
    last_groups: dict[str, str] = {}  # By `lanes.turn_key`, the group that had the last turn.


class Claim(Command[replies.RunState], frozen=True):
    """Begin the next attempt of a run that is due, in ``process``."""

    number: int
    code: Code
    process: ProcessId
    counts_for_s: float = 0.0  # How long this start counts against its queue's rate.
    limits: QueueLimits | None = None  # Of its queue.
    version: str = ""  # Of the code, if it is served.


class Block(Command[replies.RunState], frozen=True):
    """Park a run whose code this host cannot load, unless another host may be able to."""

    number: int
    code: Code
    detail: str
    patient: bool = False  # A host that has the code may yet come up.


class Release(Command[replies.RunState], frozen=True):
    """The attempt's process and its descendants are dead."""

    number: int
    attempt: int
    cause: str
    died: bool = False
    event: Event | None = None  # The failure of a run that was killed at a limit.
    unwatched: bool = False  # Nobody saw when it died.
    lapsed: bool = False  # Its host's lease ran out, so it may have been frozen and not dead.
    timeouts: list[Event] = []  # Of all the calls that were overdue when it was killed.


class Renew(Command[replies.Renewed], frozen=True):
    """Extend this host's lease on a shared store. 0 gives it up."""

    lease_s: float
    first: bool = False
    daemon: bool = True  # Otherwise it runs only what its own clients wait for.


class Reap(Command[replies.NextAt], frozen=True):
    """Release the runs of hosts whose leases have expired, and say when the next one will."""


class Expire(Command[replies.NextAt], frozen=True):
    """Act on the deadlines, timers and queues that time has moved, and say when to ask again."""


class Starts(Command[replies.StartTimes], frozen=True):
    """When runs of a queue with a rate limit lately started."""

    queue: str


class Mark(Command[replies.MarkText], frozen=True):
    """Read a durable string, after setting it if ``value`` is given."""

    key: str
    value: str | None = None


class Held(Command[replies.Runs], frozen=True):
    """Runs whose latest attempt has not been released."""


class Output(Command[replies.Reply], frozen=True):
    """Add to what a run has printed."""

    number: int
    data: bytes


class Adopt(Command[replies.Reply], frozen=True):
    """Comes with one end of an actor's pipe. It has no reply."""


ClientCommand = (
    Submit | Get | Resume | Cancel | Interrupt | Resolve | Approve | Post | Fork | Retry | Prune
)
ActorCommand = (
    Append | Reserve | Write | Tick | Read | Send | Answer | Spawn | Poll | Suspend
    | Free | AddItems | Collect | Inherit
)  # fmt: skip
OwnCommand = Due | Claim | Block | Release | Expire | Starts | Mark | Held | Output | Adopt
HostCommand = Renew | Reap
StreamCommand = ReadNews | Follow | Grown
AppCommand = Serve | FindActor | ParkedByCode | TryAgain
AnyCommand = ClientCommand | ActorCommand | OwnCommand | HostCommand | StreamCommand | AppCommand


class Request(msgspec.Struct, array_like=True):
    """``op`` is stored with the event that the request writes, so a resend can be recognised."""

    op: int
    command: AnyCommand
    resent: bool = False
    after: int = 0  # That event's seq is above this, which bounds the search for it.
