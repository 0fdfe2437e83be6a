"""One spawner for each app, environment and version of its code."""

from __future__ import annotations

import contextlib
import os
import socket
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import trio
from msgspec.structs import asdict

from actors._common import limits
from actors._common.backoff import backoff_s
from actors._journal.core.events import App, Code
from actors._protocol import messages as m
from actors._wire.channel import Channel, Closed, close_all
from actors._wire.link import Link
from supervisor._control import launch
from supervisor._control.exits import describe_exit, end_child
from supervisor._control.log import log
from supervisor._control.protocol import Environment
from supervisor._runs.services import Absent, Rejected, Unloadable

Key = tuple[App, frozenset[tuple[bytes, bytes]]]

_IDLE_SPAWNERS = 8
_STEADY_S = 0.5


class Spawner:
    """One spawner process, as the supervisor sees it."""

    def __init__(self, key: Key) -> None:
        self.key = key
        self.pid: int | None = None
        self.link: Link[m.FromSpawner] | None = None
        self.loaded = trio.Event()  # Or ended.
        self.error = ""
        self.version = ""  # Once it has been asked.
        self.cause = "killed"
        self.users = 0
        self.retired = False
        self.life = trio.CancelScope()
        self.exits: dict[int, int] = {}
        self.changed = trio.lowlevel.ParkingLot()

    async def exit_code(self, pid: int) -> int | None:
        with trio.move_on_after(0.5):
            while self.link and pid not in self.exits:
                await self.changed.park()
        return self.exits.pop(pid, None)

    async def live(self, early: launch.SpawnerProcess | None) -> str:
        """Returns how the process ended."""
        try:
            process, pipe, lifeline = early or launch.spawner(
                asdict(self.key[0]), dict(self.key[1])
            )
        except (FileNotFoundError, PermissionError, NotADirectoryError) as error:
            self.error = f"its interpreter or working directory is gone: {error}"
            return self.error
        with contextlib.ExitStack() as stack:
            stack.callback(os.close, lifeline)
            link: Link[m.FromSpawner] = Link(Channel(pipe, m.FromSpawner))
            stack.callback(link.close)
            try:
                self.pid = process.pid
                await self._listen(link)
            finally:
                self.link = self.pid = None
                self.changed.unpark_all()
                code = await end_child(process)
        return describe_exit(code)

    async def _listen(self, link: Link[m.FromSpawner]) -> None:
        link.post(m.Load(self.key[0]))
        with self.life, trio.move_on_after(limits.IMPORT_S) as importing:
            async for message in link:
                if isinstance(message, m.Exited):
                    self.exits[message.pid] = message.code
                    if len(self.exits) > 10_000:
                        del self.exits[next(iter(self.exits))]
                    self.changed.unpark_all()
                elif isinstance(message, m.Restarting):
                    importing.deadline = trio.current_time() + limits.IMPORT_S
                    if message.leftover:
                        app = self.key[0]
                        log("import_not_shared", app=app.module or app.file, cause=message.leftover)
                elif message.error:
                    self.error = message.error
                    return
                else:
                    importing.deadline, self.link = float("inf"), link
                    self.loaded.set()
        if importing.cancelled_caught:
            self.error = f"importing it took more than {limits.IMPORT_S:g} s"


@dataclass
class ForkedChild:
    """A forked process that awaits its ``Start``. Closing the lifeline kills it."""

    pid: int
    control: Link[m.FromActor]
    output: int
    spawner: Spawner


class Spawners:
    def __init__(self, nursery: trio.Nursery, early: dict[Key, launch.SpawnerProcess]) -> None:
        """``early`` holds a process that was started ahead of need, if there is one."""
        self._early = early
        self.all: list[Spawner] = []
        self._nursery = nursery
        self._current: dict[Key, Spawner] = {}

    async def fork(
        self, app: App, environment: Environment, held: contextlib.ExitStack
    ) -> ForkedChild:
        """``held`` takes what must be closed when the child is done with."""
        child: ForkedChild = await self._request(app, environment, m.Fork(), held)
        return child

    async def describe(
        self, code: Code, input: bytes | None, environment: Environment
    ) -> m.Described:
        with contextlib.ExitStack() as held:
            request = m.Describe(code.attribute, input)
            answer: m.Described = await self._request(code.app, environment, request, held)
        if answer.error:
            raise Rejected(answer.error)
        return answer

    async def list_actors(
        self, app: App, environment: Environment, briefly: bool = False
    ) -> m.Listed:
        with contextlib.ExitStack() as held:
            answer: m.Listed = await self._request(app, environment, m.ListActors(briefly), held)
        return answer

    async def version_of(self, spawner: Spawner, environment: Environment) -> str:
        if not spawner.version:
            spawner.version = (await self.list_actors(spawner.key[0], environment, True)).version
        return spawner.version

    async def check_present(self, code: Code, environment: Environment) -> None:
        """Raises unless this host can run the code."""
        app = code.app
        for path in (app.python, app.cwd, "" if app.module else app.file):
            if path and not os.path.exists(path):
                raise Absent(f"{path} does not exist")
        try:
            await self.describe(code, None, environment)
        except Unloadable as error:
            parts = app.module.split(".")
            names = [".".join(parts[:end]) for end in range(1, len(parts) + 1)]
            signs = ["has no actor named", *(f"No module named {name!r}" for name in names)]
            signs += [f"No such file or directory: {app.file!r}"]
            if any(sign in str(error) for sign in signs):
                raise Absent(str(error)) from None
            raise

    async def close(self) -> None:
        while self._early:
            await end_child(self._early.popitem()[1].process)

    async def retire_outdated(self, environment: Environment) -> None:
        """Retire every spawner whose source or environment is no longer the current one."""
        for spawner in [spawner for spawner in self._current.values() if spawner.link]:
            with contextlib.ExitStack() as stack, contextlib.suppress(Closed, OSError):
                stale = spawner.key[1] != frozenset(environment.items())
                if stale or await _exchange(spawner, m.Describe("", None), stack) == m.Outdated():
                    self._retire(spawner)

    async def _request(
        self,
        app: App,
        environment: Environment,
        request: m.Fork | m.Describe | m.ListActors,
        held: contextlib.ExitStack,
    ) -> Any:
        key, cause = (app, frozenset(environment.items())), ""
        for failures in range(limits.DEATHS):
            with contextlib.ExitStack() as stack:
                spawner = stack.enter_context(self._using(key))
                if not spawner.loaded.is_set():
                    await spawner.loaded.wait()
                if spawner.error:
                    raise Unloadable(spawner.error)
                try:
                    answer = await _exchange(spawner, request, stack)
                except (Closed, OSError) as error:
                    answer, cause = None, str(error)
                if isinstance(answer, m.Outdated):
                    self._retire(spawner)
                    cause = "its source keeps changing"
                elif answer is not None:
                    held.push(stack.pop_all())
                    return answer
            await trio.sleep(backoff_s(failures + 1))
        name = app.module or app.file
        raise Unloadable(
            f"no process for {name} could be started in {limits.DEATHS} tries: {cause}"
        )

    @contextlib.contextmanager
    def _using(self, key: Key) -> Iterator[Spawner]:
        spawner = self._get(key)
        spawner.users += 1
        try:
            yield spawner
        finally:
            spawner.users -= 1
            if spawner.retired:
                self._retire(spawner)

    def _get(self, key: Key, failures: int = 0) -> Spawner:
        if key not in self._current:
            idle = [spawner for spawner in self._current.values() if not spawner.users]
            for spawner in idle[: -_IDLE_SPAWNERS + 1]:
                self._retire(spawner)
            self._current[key] = Spawner(key)
            self._nursery.start_soon(self._keep, self._current[key], failures)
        return self._current[key]

    def _retire(self, spawner: Spawner) -> None:
        """It forks no more, but stays to report how its children end."""
        spawner.retired = True
        if self._current.get(spawner.key) is spawner:
            del self._current[spawner.key]
        if not spawner.users:
            spawner.life.cancel()

    async def _keep(self, spawner: Spawner, failures: int) -> None:
        self.all.append(spawner)
        await trio.sleep(backoff_s(failures))
        began = trio.current_time()
        try:
            cause = await spawner.live(self._early.pop(spawner.key, None))
        except OSError as error:
            cause = str(error)
        replace = spawner.loaded.is_set() and not spawner.retired
        self.all.remove(spawner)
        self._retire(spawner)
        spawner.cause = cause
        spawner.loaded.set()
        if replace:
            log("spawner_died", cause=cause)
            self._get(spawner.key, 1 if trio.current_time() - began > _STEADY_S else failures + 1)


async def _exchange(
    spawner: Spawner, request: m.Fork | m.Describe | m.ListActors, stack: contextlib.ExitStack
) -> ForkedChild | m.FromActor:
    if spawner.link is None:
        raise Closed(f"the process that imports it: {spawner.cause}")
    with contextlib.ExitStack() as unsent:
        ours, theirs = socket.socketpair()
        control: Link[m.FromActor] = Link(Channel(ours, m.FromActor))
        stack.callback(control.close)
        fds = [theirs.detach()]
        unsent.callback(close_all, fds)
        if isinstance(request, m.Fork):
            lifeline, writer = os.pipe()
            fds.append(lifeline)
            stack.callback(os.close, writer)
            output, printer = os.pipe()
            fds.append(printer)
            stack.callback(os.close, output)
        unsent.pop_all()
    spawner.link.post(request, fds)
    answer = await control.receive()
    return (
        ForkedChild(answer.pid, control, output, spawner)
        if isinstance(answer, m.Forked)
        else answer
    )
