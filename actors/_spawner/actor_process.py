"""The life of an actor's process, from the fork to the last event of its last attempt."""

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
from actors._spawner.reuse import Reuse
from actors._spawner.sources import Sources
from actors._spawner.supervised import SupervisedAttempt
from actors._wire.channel import Channel
from actors._wire.link import Link

_UNSENT_NOTICES = 100
_UNWIND_S = 1.0  # For the engine's own tasks, after an attempt whose process stays.


def main(
    app: ModuleType | import_plan.Plan,
    sources: Sources,
    control_fd: int,
    lifeline: int,
    output: int,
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
            module = _import(app)
            process = _ActorProcess(module, Link(control), Reuse(module, start.run, sources))
            trio.run(process.main, start)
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


def _retire() -> NoReturn:
    exit_hooks.wind_up()
    _exit(0)


class _ActorProcess:
    """It serves one attempt, or with ``reuse`` several in turn, and ends by exiting."""

    def __init__(self, module: ModuleType | Event, control: Link[m.ToActor], reuse: Reuse) -> None:
        self._module, self._control, self._reuse = module, control, reuse
        self._attempt: _Attempt | None = None
        self._terminated = False

    async def main(self, start: m.Start) -> NoReturn:
        token, asyncio_loop = trio.lowlevel.current_trio_token(), None
        sigterm.react(lambda: token.run_sync_soon(self._on_sigterm, idempotent=True))
        while True:
            tasks = self._count_tasks()
            self._attempt = attempt = _Attempt(self._control, start)
            attempt.asyncio_loop = asyncio_loop
            if self._terminated:
                attempt.drain()
            async with trio.open_nursery() as nursery:
                nursery.start_soon(attempt.vital, attempt.keep_journal)
                nursery.start_soon(attempt.vital, attempt.listen)
                await attempt.vital(self._play, attempt, nursery)
                unwinding = trio.CancelScope(deadline=trio.current_time() + _UNWIND_S)
                trio.lowlevel.spawn_system_task(_retire_at_deadline, unwinding)
                attempt.over, self._attempt = True, None
                nursery.cancel_scope.cancel()
            unwinding.cancel()
            asyncio_loop = attempt.engine and attempt.engine.outside.loop
            if self._count_tasks() > tasks + 1:  # One is that which watched the unwinding.
                _explain_retirement("a trio task has not ended")
                _retire()
            start = await self._rest()
            linux.wear_tag(start.tag)

    def _count_tasks(self) -> int:
        return (
            trio.lowlevel.current_statistics().tasks_living if self._reuse.attempts_left > 1 else 0
        )

    def _on_sigterm(self) -> None:
        self._terminated = True
        if self._attempt:
            self._attempt.drain()

    async def _play(self, attempt: _Attempt, nursery: trio.Nursery) -> None:
        """It returns only if the process may serve another attempt."""
        await attempt.play(self._module, nursery)
        engine = attempt.engine
        if self._reuse.attempts_left == 1 or self._terminated or not (engine and engine.returned):
            _retire()
        if obstacle := self._reuse.obstacle(engine, attempt.timed_out):
            _explain_retirement(obstacle)
            _retire()
        engine.stop_scheduling()

    async def _rest(self) -> m.Start:
        self._reuse.attempts_left -= 1
        exit_hooks.flush_output()
        linux.flush_c_streams()
        self._control.post(m.Idle())
        async for message in self._control:
            match message:
                case m.Start():
                    return message
                case m.Recall() if not (self._terminated or self._reuse.is_outdated()):
                    self._control.post(m.Forked(os.getpid()))
                case m.Recall() | m.Stop():
                    _retire()
                case m.Pipe():  # The last attempt asked for it, and ended first.
                    os.close(self._control.channel.fds.popleft())
        _exit(1)


async def _retire_at_deadline(scope: trio.CancelScope) -> None:
    with scope:
        await trio.sleep_forever()
    if trio.current_time() >= scope.deadline:
        _retire()


def _explain_retirement(why: str) -> None:
    print(f"perdure: this process is not reused, because {why}", file=sys.stderr)


class _Attempt(SupervisedAttempt):
    """An attempt with real pipes."""

    def __init__(self, control: Link[m.ToActor], start: m.Start) -> None:
        super().__init__(start, self._send)
        self.over = False  # Its process goes on without it.
        self._control = control
        self._pipes: trio.MemorySendChannel[Channel[FromJournal]]
        self._new_pipes: trio.MemoryReceiveChannel[Channel[FromJournal]]
        # With no subscript, which would have each fork copy 70 pages of the typing machinery.
        self._pipes, self._new_pipes = trio.open_memory_channel(1)
        self._take_pipe()

    def _take_pipe(self) -> None:
        self._pipes.send_nowait(Channel(self._control.channel.fds.popleft(), FromJournal))

    def _send(self, message: m.FromActor) -> None:
        if self.over:  # The supervisor would take it for the next attempt's.
            return
        if not isinstance(message, m.Notice) or len(self._control.channel.unsent) < _UNSENT_NOTICES:
            self._control.post(message)

    def die(self, why: str) -> NoReturn:
        print(f"perdure: {why}", file=sys.stderr)
        _exit(1)

    async def keep_journal(self) -> None:
        pipe = self._new_pipes.receive_nowait()
        while True:
            await self.journal.serve(Link(pipe))
            self._send(m.NeedPipe())
            pipe = await self._new_pipes.receive()
            self.notify(None)  # Notifications may have died with the journal.

    async def listen(self) -> None:
        async for message in self._control:
            if isinstance(message, m.Pipe):
                self._take_pipe()
            else:
                self.obey(message)
        _exit(1)

    async def vital(self, task: Any, *args: Any) -> None:
        """An error here must end the process, not cancel the user's code, which would carry on."""
        try:
            await task(*args)
        except BaseException as error:
            if self.over and isinstance(error, trio.Cancelled):
                raise
            traceback.print_exc()
            _exit(1)
