"""The real launcher: each attempt is a process that a spawner forks, or one that is reused."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from typing import Literal

import trio
from msgspec.structs import replace

from actors._common import linux
from actors._journal.core.events import App, Code, Run
from actors._protocol import messages as m
from actors._wire.channel import Closed
from supervisor._control.exits import describe_exit, wait_exit
from supervisor._control.protocol import Environment
from supervisor._runs import memory
from supervisor._runs.idle import ActorProcess, IdleProcesses
from supervisor._runs.journal_process import JournalProcess
from supervisor._runs.output import Capture, OnLine
from supervisor._runs.spawners import Spawners
from supervisor._runs.sweeper import Sweeper

_State = Literal["busy", "idle", "killed"]


class ForkingLauncher:
    """A ``Launcher``. ``shared`` means that another host may have code that this one lacks."""

    def __init__(
        self,
        store: str,
        journal: JournalProcess,
        spawners: Spawners,
        nursery: trio.Nursery,
        shared: bool,
    ) -> None:
        self.sweeper = Sweeper(store)
        self.idle = IdleProcesses(nursery, self.sweeper)
        self._outlived: set[int] = set()  # The runs whose process stays, until they are released.
        self._store, self._journal, self._spawners = store, journal, spawners
        self._shared = shared

    async def launch(
        self, run: Run, environment: Environment, held: contextlib.ExitStack
    ) -> _ForkedProcess:
        process = await self.idle.take(run, environment) or await self._fork(run.code, environment)
        launched = _ForkedProcess(process, self._journal)
        held.callback(self._let_go, process, launched)
        return launched

    async def _fork(self, code: Code, environment: Environment) -> ActorProcess:
        spawners = self._spawners
        if self._shared and not code.name:
            await spawners.check_present(code, environment)
        with contextlib.ExitStack() as resources:
            child = await spawners.fork(code.app, environment, resources)
            version = await spawners.version_of(child.spawner, environment) if code.name else ""
            id = replace(linux.identify(child.pid), store=self._store)
            return ActorProcess(child, id, version, resources.pop_all())

    def _let_go(self, process: ActorProcess, launched: _ForkedProcess) -> None:
        if not launched.is_idle:
            process.resources.close()
            return
        if launched.run:
            process.last = launched.run
            self._outlived.add(launched.run.number)
        self.idle.put(process)

    async def list_actors(self, app: App, environment: Environment) -> m.Listed:
        return await self._spawners.list_actors(app, environment)

    async def check_present(self, code: Code, environment: Environment) -> None:
        await self._spawners.check_present(code, environment)

    async def describe(
        self, code: Code, input: bytes | None, environment: Environment
    ) -> m.Described:
        return await self._spawners.describe(code, input, environment)

    async def sweep(self, run: Run, *, urgent: bool) -> None:
        if run.number in self._outlived:  # Its process has made sure that nothing is left.
            self._outlived.remove(run.number)
        else:
            await self.sweeper.sweep(run, urgent=urgent)

    def hurry_sweeps(self) -> None:
        self.sweeper.hurry()

    async def retire_outdated(self, environment: Environment) -> None:
        self.idle.retire_all()
        await self._spawners.retire_outdated(environment)


class _ForkedProcess:
    """A ``LaunchedProcess``. It also gives the actor pipes to the journal, and saves its output."""

    def __init__(self, process: ActorProcess, journal: JournalProcess) -> None:
        self.id, self.version = process.id, process.version
        self._state: _State = "idle" if process.last else "busy"
        self.run: Run | None = None  # Once it is started.
        self._child = process.child
        self._waiting = trio.CancelScope()
        self._journal = journal
        self._before_start: list[m.ToActor] | None = []

    @property
    def is_idle(self) -> bool:
        """It has outlived an attempt, and has no other yet."""
        return self._state == "idle"

    @property
    def outdated(self) -> bool:
        return self._child.spawner.retired

    async def serve(
        self, start: m.Start, hear: Callable[[m.FromActor], None], on_line: OnLine | None
    ) -> None:
        self.run = start.run
        if self.is_idle:
            self._state = "busy"
        capture = Capture(self._child.output, start.run.number, self._journal, on_line)
        try:
            async with trio.open_nursery() as nursery:
                nursery.start_soon(capture.run)
                # Out of descriptors, this attempt ends and the rest go on.
                with contextlib.suppress(OSError):
                    await self._converse(start, hear)
                if not self.is_idle:
                    self.kill()
                await trio.sleep_forever()
        finally:
            capture.finish()

    async def _converse(self, start: m.Start, hear: Callable[[m.FromActor], None]) -> None:
        control = self._child.control
        control.post(start, [await self._journal.open_pipe()])
        early, self._before_start = self._before_start or [], None
        for posted in early:
            control.post(posted)
        async for message in control:
            if isinstance(message, m.NeedPipe):
                control.post(m.Pipe(), [await self._journal.open_pipe()])
            elif isinstance(message, m.Idle) and self._state == "busy":
                self._state = "idle"
                self._waiting.cancel()
                return
            else:
                hear(message)

    def post(self, message: m.ToActor) -> None:
        if self._before_start is None:
            self._child.control.post(message)
        else:
            self._before_start.append(message)

    def unread(self) -> Iterator[m.FromActor]:
        with contextlib.suppress(Closed):
            yield from self._child.control.drain()

    async def wait_over_memory(self, run: Run) -> int:
        return await memory.wait_over_limit(run, self.id.pid)

    def kill(self) -> None:
        self._state = "killed"
        linux.kill(self.id.pid, self.id.started)

    async def wait_exit(self) -> None:
        if not (self.run and self.is_idle):
            with trio.CancelScope() as self._waiting:
                await wait_exit(self.id.pid, self.id.started)

    async def exit_cause(self) -> str:
        if self.is_idle:
            return "stopped"
        return describe_exit(await self._child.spawner.exit_code(self.id.pid))
