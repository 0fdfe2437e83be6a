"""What clients and the supervisor say to each other on the control socket."""

from __future__ import annotations

from typing import Any

import msgspec

from actors._common.message import Message
from actors._common.process_id import ProcessId
from actors._journal.core.commands import ClientCommand, ReadNews
from actors._journal.core.events import App, Code, Event, Run
from actors._journal.core.replies import News
from actors._protocol.messages import Notice

SOCKET = "control.sock"
# Raised when a client and a supervisor of different releases would misread each other. `Halt` and
# `Survey` work across versions, so that an older daemon can be seen and stopped.
VERSION = 2

Environment = dict[bytes, bytes]


class Options(msgspec.Struct, kw_only=True):
    """How a supervisor process is to run."""

    store: str
    lock: int  # The descriptor that holds the supervisor's lock.
    founder: int | None = None  # The descriptor of a connection to the client that started it.
    temporary: bool = False  # Remove the store's folder on the way out.
    max_actors: int | None = None
    app: App | None = None  # What its founder is about to run, so that a spawner can start at once.


class Hello(Message, frozen=True):
    """A client's first words, which have no answer. Version 1 did not say them."""

    version: int


class Wait(Message, frozen=True):
    """Answered when the run has finished or parked."""

    user: str
    id: str
    environment: Environment | None  # In which to run it if no daemon is up; None for not at all.
    watch: bool = False
    lasting: bool = False  # A park does not end the wait.


class Identify(Message, frozen=True):
    """Import a target, check an input against it, and answer with the actor's identity."""

    code: Code
    input: bytes | None
    environment: Environment


class Hold(Message, frozen=True):
    """Do not start this run before this client waits for it, or leaves."""

    user: str
    id: str


class Forget(Message, frozen=True):
    op: int


class Survey(Message, frozen=True):
    pass


class Probe(Message, frozen=True):
    """Answered when the store has taken a write, or refused with why this host cannot work."""


class Leave(Message, frozen=True):
    """Answered when the runs that only this client wanted have drained."""


class Halt(Message, frozen=True):
    """Drain and exit. Answered at once."""


class Reload(Message, frozen=True):
    """Answered when a daemon has taken up its configuration and code anew, or refused to."""


# The supervisor answers `ReadNews` only when there is some.
RunQuestion = ClientCommand | ReadNews | Wait | Identify
Question = RunQuestion | Hello | Hold | Forget | Survey | Probe | Leave | Halt | Reload


class Ask(msgspec.Struct, array_like=True):
    op: int
    question: Question
    resent: bool = False


class Welcome(Message, frozen=True):
    pid: int
    daemon: bool = False
    error: str = ""
    version: int = VERSION


class HeardWelcome(Welcome, tag="Welcome", frozen=True):
    """As a client reads it. Version 1 did not send its version."""

    version: int = 1


class Answer(Message, frozen=True):
    op: int
    refusal: tuple[str, str] | None = None
    run: Run | None = None
    end: Event | None = None
    text: str = ""
    needs: tuple[str, ...] = ()
    processes: list[tuple[str, int, str | None]] = []
    last: bool = False  # The supervisor is about to exit.
    process: ProcessId | None = None  # The supervisor, in answer to Halt.
    numbers: list[int] = []
    news: News | None = None
    schema: dict[str, Any] | None = None  # Of a served actor's input.


class Progress(Message, frozen=True):
    op: int  # 0 if it concerns every run.
    notice: Notice


ToClient = HeardWelcome | Answer | Progress


class Report(Message, frozen=True):
    """From an embedded supervisor to its host: it is ready, or else it is exiting on purpose."""

    ready: bool = False
    error: str = ""
