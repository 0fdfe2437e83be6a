"""The real launcher: each attempt is a process that a spawner forks."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator

import trio
from msgspec.structs import replace

from actors._common import linux
from actors._journal.core.events import App, Code, Run
from actors._protocol import messages as m
from actors._wire.channel import Closed
from supervisor._control.exits import describe_exit, wait_exit
from supervisor._control.protocol import Environment
from supervisor._runs import memory
from supervisor._runs.journal_process import JournalProcess
from supervisor._runs.output import Capture, OnLine
from supervisor._runs.spawners import ForkedChild, Spawners
from supervisor._runs.sweeper import Sweeper


class ForkingLauncher:
    """A ``Launcher``. ``shared`` means that another host may have code that this one lacks."""

    def __init__(
        self, store: str, journal: JournalProcess, spawners: Spawners, shared: bool
    ) -> None:
        self.sweeper = Sweeper(store)
        self._store, self._journal, self._spawners = store, journal, spawners
        self._shared = shared

    async def launch(
        self, run: Run, environment: Environment, held: contextlib.ExitStack
    ) -> _ForkedProcess:
        code, spawners = run.code, self._spawners
        if self._shared and not code.name:
            await spawners.check_present(code, environment)
        child = await spawners.fork(code.app, environment, held)
        version = await spawners.version_of(child.spawner, environment) if code.name else ""
        return _ForkedProcess(child, version, self._store, self._journal)

    async def list_actors(self, app: App, environment: Environment) -> m.Listed:
        return await self._spawners.list_actors(app, environment)

    async def check_present(self, code: Code, environment: Environment) -> None:
        await self._spawners.check_present(code, environment)

    async def describe(
        self, code: Code, input: bytes | None, environment: Environment
    ) -> m.Described:
        return await self._spawners.describe(code, input, environment)

    async def sweep(self, run: Run, *, urgent: bool) -> None:
        await self.sweeper.sweep(run, urgent=urgent)

    def hurry_sweeps(self) -> None:
        self.sweeper.hurry()

    async def retire_outdated(self, environment: Environment) -> None:
        await self._spawners.retire_outdated(environment)


class _ForkedProcess:
    """A ``LaunchedProcess``. It also gives the actor pipes to the journal, and saves its output."""

    def __init__(
        self, child: ForkedChild, version: str, store: str, journal: JournalProcess
    ) -> None:
        self.version = version
        self.id = replace(linux.identify(child.pid), store=store)
        self._child = child
        self._journal = journal
        self._before_start: list[m.ToActor] | None = []

    @property
    def outdated(self) -> bool:
        return self._child.spawner.retired

    async def serve(
        self, start: m.Start, hear: Callable[[m.FromActor], None], on_line: OnLine | None
    ) -> None:
        capture = Capture(self._child.output, start.run.number, self._journal, on_line)
        try:
            async with trio.open_nursery() as nursery:
                nursery.start_soon(capture.run)
                # Out of descriptors, this attempt ends and the rest go on.
                with contextlib.suppress(OSError):
                    await self._converse(start, hear)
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
        linux.kill(self.id.pid, self.id.started)

    async def wait_exit(self) -> None:
        await wait_exit(self.id.pid, self.id.started)

    async def exit_cause(self) -> str:
        return describe_exit(await self._child.spawner.exit_code(self.id.pid))
