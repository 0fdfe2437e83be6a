"""All that the scheduler and its attempts need of the world: a journal, a launcher and a clock.

A supervisor hands in real processes (``forking``). A test can hand in anything of the same shape.
"""

from __future__ import annotations

import contextlib
import math
import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Protocol

import trio

from actors._common import limits, linux
from actors._common.clock import Clock, system_clock
from actors._common.process_id import ProcessId
from actors._journal.core.events import App, Code, Run
from actors._journal.process.client import JournalClient
from actors._protocol import messages as m
from supervisor._control.log import log
from supervisor._control.protocol import Environment
from supervisor._runs.output import OnLine


class Unloadable(Exception):
    """The app cannot be imported, or is not what was asked for."""


class Absent(Unloadable):
    """The app is not on this host at all."""


class Rejected(Unloadable):
    """The app was imported, and has no such actor or does not take that input."""


class LaunchedProcess(Protocol):
    """The process of one attempt. It does nothing until ``serve`` starts it."""

    id: ProcessId
    version: str  # Of its code, if that is served.

    @property
    def outdated(self) -> bool:
        """Whether the app's source or environment has changed since it was launched."""

    async def serve(
        self, start: m.Start, hear: Callable[[m.FromActor], None], on_line: OnLine | None
    ) -> None:
        """Start it, and pass on what it says and prints until this is cancelled."""

    def post(self, message: m.ToActor) -> None:
        """Send a message, which arrives after the start."""

    def unread(self) -> Iterable[m.FromActor]:
        """What it said just before it ended."""

    async def wait_over_memory(self, run: Run) -> int:
        """Return the bytes that it and its descendants use, once they pass the run's limit."""

    def kill(self) -> None: ...

    async def wait_exit(self) -> None:
        """A process that is reused only ends its attempt."""

    async def exit_cause(self) -> str:
        """How it ended, in words."""


class Launcher(Protocol):
    async def launch(
        self, run: Run, environment: Environment, held: contextlib.ExitStack
    ) -> LaunchedProcess:
        """Closing ``held`` kills the process and frees what it had. May raise ``Unloadable``."""

    async def describe(
        self, code: Code, input: bytes | None, environment: Environment
    ) -> m.Described:
        """Which actor ``code`` names. Raises ``Unloadable`` if none, or if it refuses the input."""

    async def list_actors(self, app: App, environment: Environment) -> m.Listed:
        """May raise ``Unloadable``."""

    async def check_present(self, code: Code, environment: Environment) -> None:
        """Raises ``Absent`` if this host lacks the code, or ``Unloadable`` if it cannot load it."""

    async def sweep(self, run: Run, *, urgent: bool) -> None:
        """Return when the run's latest attempt has no process left."""

    def hurry_sweeps(self) -> None:
        """Make urgent the sweeps that are under way."""

    async def retire_outdated(self, environment: Environment) -> None:
        """Look for apps whose source or environment has changed."""


@dataclass
class Services:
    store: str
    journal: JournalClient
    launcher: Launcher
    shared: bool = False  # Other hosts use the store too.
    drain_s: float = limits.DRAIN_S
    clock: Clock = system_clock
    # The wall clock may be set, or the machine suspended, so a long wait looks at it this often.
    clock_check_s: float = 1.0
    pace: int = 4 * (os.cpu_count() or 1)  # So many attempts may be starting or replaying at once.
    log: Callable[..., None] = log
    app_logs: bool = False  # Whether what runs print and log goes to `log` too.

    def started(self, process: ProcessId) -> bool:
        """Whether this host started the process."""
        return not self.shared or (process.store, process.boot) == (self.store, linux.boot_id())

    async def wait_until(self, at: float | None, sooner: trio.Event | None = None) -> None:
        """Wait until the wall clock shows ``at``, or ``sooner`` is set. None is never."""
        sooner = trio.Event() if sooner is None else sooner
        while not sooner.is_set() and (left_s := (at or math.inf) - self.clock()) > 0:
            with trio.move_on_after(
                min(max(left_s, 0.001), self.clock_check_s) if at else math.inf
            ):
                await sooner.wait()
