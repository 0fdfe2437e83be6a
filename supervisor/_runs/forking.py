"""The real launcher: each attempt is a process that a spawner forks."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator

import trio
from msgspec.structs import replace

from actors._common import linux
from actors._journal.core.events import Code, Run
from actors._protocol import messages as m
from actors._wire.channel import Closed
from supervisor._control.exits import describe_exit, wait_exit
from supervisor._control.protocol import Environment
from supervisor._runs import memory
from supervisor._runs.journal_process import JournalProcess
from supervisor._runs.output import Capture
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
        if self._shared:
            await self._spawners.check_present(run.code, environment)
        child = await self._spawners.fork(run.code.app, environment, held)
        return _ForkedProcess(child, self._store, self._journal)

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

    def __init__(self, child: ForkedChild, store: str, journal: JournalProcess) -> None:
        self.id = replace(linux.identify(child.pid), store=store)
        self._child = child
        self._journal = journal
        self._before_start: list[m.ToActor] | None = []

    @property
    def outdated(self) -> bool:
        return self._child.spawner.retired

    async def serve(self, start: m.Start, hear: Callable[[m.FromActor], None]) -> None:
        capture = Capture(self._child.output, start.run.number, self._journal)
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
