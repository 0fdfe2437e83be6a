"""A launcher whose processes are groups of tasks."""

from __future__ import annotations

import contextlib
import itertools
from collections import deque
from collections.abc import Callable, Iterable
from types import ModuleType

import trio

from actors._common.process_id import ProcessId
from actors._engine.abandon import Tasks
from actors._journal.core.events import App, Code, Run
from actors._journal.core.rules import Refused
from actors._protocol import messages as m
from actors._spawner.describe import describe, list_actors
from chaos._simulation.apps import Apps
from chaos._simulation.attempt import Setup, SimulatedAttempt
from chaos._simulation.journal import Journal, Pipe
from supervisor._control.protocol import Environment
from supervisor._runs.services import Rejected

_VERSION = "simulated"


class TaskLauncher:
    """A ``Launcher``. It outlives each supervisor that uses it."""

    def __init__(self, nursery: trio.Nursery, journal: Journal, apps: Apps, setup: Setup) -> None:
        self.nursery, self.journal, self.setup = nursery, journal, setup
        self.live: dict[TaskProcess, None] = {}  # In order of launch.
        self._apps = apps
        self._pids = itertools.count(1)

    async def launch(
        self, run: Run, environment: Environment, held: contextlib.ExitStack
    ) -> TaskProcess:
        await trio.lowlevel.checkpoint()  # A supervisor that has been killed gets no further.
        module, version = self._apps.load(run.code.app), _VERSION * bool(run.code.name)
        process = TaskProcess(self, next(self._pids), module, version)
        self.live[process] = None
        held.callback(process.kill)
        return process

    async def describe(
        self, code: Code, input: bytes | None, environment: Environment
    ) -> m.Described:
        found = describe(self._apps.load(code.app), m.Describe(code.attribute, input))
        if found.error:
            raise Rejected(found.error)
        return found

    async def list_actors(self, app: App, environment: Environment) -> m.Listed:
        return list_actors(self._apps.load(app), _VERSION)

    async def check_present(self, code: Code, environment: Environment) -> None:
        await self.describe(code, None, environment)

    async def sweep(self, run: Run, *, urgent: bool) -> None:
        await trio.lowlevel.checkpoint()

    def hurry_sweeps(self) -> None:
        """A sweep has nothing to find, and takes no time."""

    async def retire_outdated(self, environment: Environment) -> None:
        for process in self.live:
            process.outdated = True


class TaskProcess:
    """A ``LaunchedProcess``. Killing it abandons its tasks where they stand."""

    def __init__(self, launcher: TaskLauncher, pid: int, module: ModuleType, version: str) -> None:
        self.id = ProcessId(pid, 0, "simulation")
        self.version = version
        self.outdated = False
        self.attempt: SimulatedAttempt | None = None
        self._launcher = launcher
        self._module = module
        self._tasks = Tasks(launcher.nursery)
        self._pipe: Pipe | None = None
        self._inbox: deque[m.ToActor] = deque()
        self._reader = trio.lowlevel.ParkingLot()
        self._exited = trio.Event()
        self._cause = "killed by SIGKILL"

    async def serve(
        self, start: m.Start, hear: Callable[[m.FromActor], None], on_line: object
    ) -> None:
        self.attempt = attempt = SimulatedAttempt(start, hear, self._launcher.setup, self._exit)
        self._tasks.start_soon(self._keep_journal, attempt)
        self._tasks.start_soon(self._listen, attempt)
        self._tasks.start_soon(self._play, attempt)

    async def _play(self, attempt: SimulatedAttempt) -> None:
        try:
            await attempt.play(self._module, self._tasks, trio.current_time)  # type: ignore[arg-type]
        except Refused as refusal:
            self._exit(str(refusal))
        else:
            self._exit("exited with code 0")

    async def _keep_journal(self, attempt: SimulatedAttempt) -> None:
        while True:
            self._pipe = self._launcher.journal.connect()
            await attempt.journal.serve(self._pipe)
            await trio.lowlevel.checkpoint()
            attempt.notify(None)  # Notifications may have died with the journal.

    async def _listen(self, attempt: SimulatedAttempt) -> None:
        while True:
            while self._inbox:
                attempt.obey(self._inbox.popleft())
            await self._reader.park()

    def post(self, message: m.ToActor) -> None:
        self._inbox.append(message)
        self._reader.unpark_all()

    def unread(self) -> Iterable[m.FromActor]:
        return ()

    async def wait_over_memory(self, run: Run) -> int:
        await trio.sleep_forever()

    def _exit(self, cause: str) -> None:
        self._cause = cause
        self.kill()

    def kill(self) -> None:
        if self._tasks.abandoned:
            return
        if self.attempt:
            self.attempt.over = True
            if self.attempt.engine:
                self.attempt.engine.close()
        self._tasks.abandon()
        if self._pipe:
            self._pipe.close()
        del self._launcher.live[self]
        self._exited.set()

    async def wait_exit(self) -> None:
        await self._exited.wait()

    async def exit_cause(self) -> str:
        return self._cause
