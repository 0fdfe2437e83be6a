"""What the supervisor says to spawners and actors, and they to it."""

from __future__ import annotations

from typing import Any, Literal

import msgspec

from actors._common.message import Message
from actors._journal.core.events import App, Event, Run

# The supervisor and a spawner.


class Load(Message, frozen=True):
    app: App


class Loaded(Message, frozen=True):
    """Its shape is fixed: it is how one release tells another that they do not match."""

    error: str = ""


class Restarting(Message, frozen=True):
    """The import cannot be shared, so the spawner starts over with less of it."""

    leftover: str  # What the app's import left; "" when it is a library that is struck out.


class Fork(Message, frozen=True):
    """Comes with the control socket, the lifeline and the output pipe of the new process."""


class Describe(Message, frozen=True):
    """Comes with the socket on which to answer with ``Described``."""

    attribute: str
    input: bytes | None


class ListActors(Message, frozen=True):
    """Likewise, with ``Listed``. If ``briefly``, that has only the version."""

    briefly: bool = False


class Exited(Message, frozen=True):
    pid: int
    code: int


ToSpawner = Load | Fork | Describe | ListActors
FromSpawner = Loaded | Restarting | Exited

# A spawner's answers, on the socket that came with the request.


class Forked(Message, frozen=True):
    pid: int


class Described(Message, frozen=True):
    actor: str = ""
    error: str = ""
    needs: tuple[str, ...] = ()


class ListedActor(msgspec.Struct, frozen=True):
    name: str
    attribute: str
    home: str  # Where it is defined, since two apps may both import it.
    schema: dict[str, Any]  # Of its input.


class Listed(Message, frozen=True):
    version: str = ""  # A digest of the app's source, and of which libraries are installed.
    file: str = ""
    actors: list[ListedActor] = []
    error: str = ""


class Outdated(Message, frozen=True):
    """The app's source has changed since this spawner imported it."""


# The supervisor and an actor.


class Start(Message, frozen=True):
    """Comes with a pipe to the journal."""

    run: Run
    tag: str
    watched: bool
    crowded: bool


class Replay(Message, frozen=True):
    """In place of ``Start``: only replay the run. Comes with a pipe on which its log can be read."""

    run: Run


class Idle(Message, frozen=True):
    """In place of an exit: the attempt has left nothing running, and the process can serve another."""


class Recall(Message, frozen=True):
    """To an idle process. It answers ``Forked`` and awaits ``Start``, or exits if it is out of date."""


class Pipe(Message, frozen=True):
    """Comes with a new pipe to the journal."""


class Stop(Message, frozen=True):
    why: Literal["cancel", "drain"]


class Watch(Message, frozen=True):
    watched: bool


class Crowd(Message, frozen=True):
    """Whether every slot is taken, so that an actor which only waits should give up its own."""

    crowded: bool


class Notify(Message, frozen=True):
    topics: list[str] | None  # None: some may have been lost.


class NeedPipe(Message, frozen=True):
    pass


class Stopping(Message, frozen=True):
    """The actor has heard ``Stop``, so it is not hung."""


class Draining(Message, frozen=True):
    """The actor got SIGTERM, and stops as if it had been sent ``Stop("drain")``."""


class Deadline(Message, frozen=True):
    """Kill this process in ``after_s`` and record ``event``; with None, that is called off."""

    event: Event
    after_s: float | None


NoticeKind = Literal[
    "replayed", "started", "finished", "failed", "checkpoint", "log", "status", "text",
    "progress",  # Its text is the three numbers of `Run.progress`.
]  # fmt: skip


class Notice(Message, frozen=True):
    """Progress, for whoever watches the run. It may be dropped."""

    kind: NoticeKind
    text: str = ""
    step: str = ""


ToActor = Start | Replay | Recall | Pipe | Stop | Watch | Crowd | Notify
FromActor = (
    Forked
    | Described
    | Listed
    | Outdated
    | Idle
    | NeedPipe
    | Stopping
    | Draining
    | Deadline
    | Notice
)
