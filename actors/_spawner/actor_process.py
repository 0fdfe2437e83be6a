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
from actors._engine.engine import Engine
from actors._engine.history import History
from actors._journal.core.commands import Append
from actors._journal.core.events import Event
from actors._journal.core.replies import FromJournal
from actors._journal.core.rules import parking
from actors._journal.process.client import JournalClient
from actors._protocol import messages as m
from actors._spawner import dry_run, exit_hooks, import_plan, sigterm
from actors._spawner.entry import play
from actors._wire.channel import Channel
from actors._wire.link import Link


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


class _ActorProcess:
    """The engine's host in a real process: it obeys the supervisor and keeps a journal pipe."""

    def __init__(
        self, module: ModuleType | Event, control: Channel[m.ToActor], start: m.Start
    ) -> None:
        self.watched, self.crowded = start.watched, start.crowded
        self._module = module
        self._run = start.run
        self._control = Link(control)
        self._journal = JournalClient()
        self._deadlines: dict[str, Event] = {}
        self._first_pipe = control.fds.popleft()
        self._pipes, self._new_pipes = trio.open_memory_channel[int](1)

    def tell(self, message: m.Notice | m.Deadline) -> None:
        if isinstance(message, m.Deadline):
            self._deadlines[message.event.step] = message.event
            if message.after_s is None:
                del self._deadlines[message.event.step]
        if isinstance(message, m.Deadline) or len(self._control.channel.unsent) < 100:
            self._control.post(message)

    def die(self, why: str) -> NoReturn:
        print(f"perdure: {why}", file=sys.stderr)
        _exit(1)

    async def main(self) -> None:
        self._engine_made = trio.Event()
        async with trio.open_nursery() as nursery:
            nursery.start_soon(_vital, self._keep_journal)
            nursery.start_soon(_vital, self._obey)
            token = trio.lowlevel.current_trio_token()
            sigterm.react(lambda: token.run_sync_soon(self._drain, nursery, idempotent=True))
            await _vital(self._play, nursery)

    def _drain(self, nursery: trio.Nursery) -> None:
        """SIGTERM is a drain, which the supervisor did not ask for and so is told of."""
        self._control.post(m.Draining())
        nursery.start_soon(self._stop, m.Stop("drain"))

    async def _play(self, nursery: trio.Nursery) -> None:
        run = self._run
        events = await self._journal.read(run.number)
        self._journal.floor = events[0].seq
        history = History(events)
        del events
        self._engine = Engine(run, history, self._journal, self, nursery)
        self._engine_made.set()
        last = await play(self._module, self._engine)
        if last is not None:
            command = Append(run.number, run.attempt, last) if isinstance(last, Event) else last
            await self._journal.ask(command)
        await self._journal.wait_answered()
        for event in self._deadlines.values():  # Of calls that were abandoned.
            self._control.post(m.Deadline(event, None))
        exit_hooks.wind_up()
        _exit(0)

    async def _keep_journal(self) -> None:
        pipe = self._first_pipe
        while True:
            await self._journal.serve(Link(Channel(pipe, FromJournal)))
            self._control.post(m.NeedPipe())
            pipe = await self._new_pipes.receive()
            self._notify(None)  # News may have died with the journal.

    def _notify(self, news: list[str] | None) -> None:
        if self._engine_made.is_set():
            self._engine.notify(news)

    async def _obey(self) -> None:
        async with trio.open_nursery() as nursery:
            async for message in self._control:
                match message:
                    case m.Pipe():
                        self._pipes.send_nowait(self._control.channel.fds.popleft())
                    case m.Watch():
                        self.watched = message.watched
                    case m.Crowd():
                        self.crowded = message.crowded
                        self._notify([])
                    case m.Notify():
                        self._notify(message.news)
                    case m.Stop():
                        self._control.post(m.Stopping())
                        nursery.start_soon(self._stop, message)
            _exit(1)

    async def _stop(self, message: m.Stop) -> None:
        await self._engine_made.wait()
        if message.why == "cancel":
            self._engine.cancel()
        else:
            self._engine.drain()


async def _vital(task: Any, *args: Any) -> None:
    """An error here must end the process, not cancel the user's code, which would carry on."""
    try:
        await task(*args)
    except BaseException:
        traceback.print_exc()
        _exit(1)
