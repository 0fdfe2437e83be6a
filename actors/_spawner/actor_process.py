"""The life of an actor's process, from the fork to its last event."""

from __future__ import annotations

import os
import signal
import sys
import traceback
from types import ModuleType
from typing import Any, NoReturn

import trio

from actors._common import limits, linux
from actors._journal.core.events import Event
from actors._journal.core.replies import FromJournal
from actors._journal.core.rules import parking
from actors._protocol import messages as m
from actors._spawner import dry_run, exit_hooks, import_plan, sigterm
from actors._spawner.supervised import SupervisedAttempt
from actors._wire.channel import Channel
from actors._wire.link import Link

_UNSENT_NOTICES = 100


def main(
    app: ModuleType | import_plan.Plan, control_fd: int, lifeline: int, output: int
) -> NoReturn:
    """``app`` is the imported module, or the plan by which this process imports it."""
    try:
        os.setsid()
        linux.die_with(lifeline)
        _capture_output(output)
        control: Channel[m.ToActor] = Channel(control_fd, m.ToActor)
        control.post(m.Forked(os.getpid()))
        start = control.receive()
        if isinstance(start, m.Start):
            linux.wear_tag(start.tag)
            trio.run(_ActorProcess(_import(app), control, start).main)
        elif isinstance(start, m.Replay):
            tag = exit_hooks.wear_new_tag()
            wind_up = (
                (lambda: import_plan.discard(tag)) if isinstance(app, import_plan.Plan) else None
            )
            trio.run(dry_run.replay, _import(app), start.run, control.fds.popleft(), wind_up)
    except BaseException:
        traceback.print_exc()
    _exit(1)


def _import(app: ModuleType | import_plan.Plan) -> ModuleType | Event:
    """The app's module, or the event that parks the run because there is none.

    This comes after the tag, so that what the import starts is swept, and before trio, so that it
    may run an event loop.
    """
    if not isinstance(app, import_plan.Plan):
        return app
    try:
        with exit_hooks.time_limit(limits.IMPORT_S, "importing it"):
            return import_plan.load_after_fork(app)
    except (import_plan.Unimportable, exit_hooks.TimeLimit) as error:
        return parking("blocked", str(error))
    finally:
        sigterm.catch()  # The app may have set a handler of its own.


def _capture_output(output: int) -> None:
    os.dup2(output, 1)
    os.dup2(output, 2)
    os.close(output)
    signal.signal(signal.SIGINT, signal.SIG_DFL)


def _exit(code: int) -> NoReturn:
    """Leave at once: the user's ``finally`` blocks belong to the run, which is not over."""
    exit_hooks.flush_output()
    os._exit(code)


class _ActorProcess(SupervisedAttempt):
    """An attempt in a process of its own: it has real pipes, and ends by exiting."""

    def __init__(
        self, module: ModuleType | Event, control: Channel[m.ToActor], start: m.Start
    ) -> None:
        super().__init__(start, self._send)
        self._module = module
        self._control = Link(control)
        self._first_pipe = control.fds.popleft()
        self._pipes, self._new_pipes = trio.open_memory_channel[int](1)

    def _send(self, message: m.FromActor) -> None:
        if not isinstance(message, m.Notice) or len(self._control.channel.unsent) < _UNSENT_NOTICES:
            self._control.post(message)

    def die(self, why: str) -> NoReturn:
        print(f"perdure: {why}", file=sys.stderr)
        _exit(1)

    async def main(self) -> None:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(_vital, self._keep_journal)
            nursery.start_soon(_vital, self._listen)
            token = trio.lowlevel.current_trio_token()
            sigterm.react(lambda: token.run_sync_soon(self.drain, idempotent=True))
            await _vital(self._play_and_exit, nursery)

    async def _play_and_exit(self, nursery: trio.Nursery) -> None:
        await self.play(self._module, nursery)
        exit_hooks.wind_up()
        _exit(0)

    async def _keep_journal(self) -> None:
        pipe = self._first_pipe
        while True:
            await self.journal.serve(Link(Channel(pipe, FromJournal)))
            self._control.post(m.NeedPipe())
            pipe = await self._new_pipes.receive()
            self.notify(None)  # Notifications may have died with the journal.

    async def _listen(self) -> None:
        async for message in self._control:
            if isinstance(message, m.Pipe):
                self._pipes.send_nowait(self._control.channel.fds.popleft())
            else:
                self.obey(message)
        _exit(1)


async def _vital(task: Any, *args: Any) -> None:
    """An error here must end the process, not cancel the user's code, which would carry on."""
    try:
        await task(*args)
    except BaseException:
        traceback.print_exc()
        _exit(1)
