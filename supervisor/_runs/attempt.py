"""One attempt of a run, seen from outside: fork, claim, watch over, sweep, release."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import trio
from msgspec.structs import replace

from actors._common import crash_points, limits, linux
from actors._common.process_id import ProcessId
from actors._journal.core.commands import Block, Claim, QueueLimits, Release
from actors._journal.core.events import FINISHED, Event, Run
from actors._journal.core.rules import Refused
from actors._journal.process import sweep
from actors._protocol import messages as m
from actors._wire.channel import Closed
from supervisor._control.exits import describe_exit, wait_exit
from supervisor._control.log import log
from supervisor._control.protocol import Environment
from supervisor._runs.journal_process import Keeper
from supervisor._runs.output import Capture
from supervisor._runs.run_limits import wait_breach
from supervisor._runs.spawners import Absent, Child, Spawner, Spawners, Unloadable
from supervisor._runs.sweeper import Sweeper


@dataclass
class Services:
    store: str
    journal: Keeper
    spawners: Spawners
    sweeper: Sweeper
    shared: bool = False  # Other hosts use the store too.
    drain_s: float = limits.DRAIN_S

    def started(self, process: ProcessId) -> bool:
        return not self.shared or (process.store, process.boot) == (self.store, linux.boot_id())


class Terms(NamedTuple):
    counts_for_s: float  # Against its queue's rate.
    limits: QueueLimits | None
    daemon: bool


class Attempt:
    def __init__(
        self,
        run: Run,
        services: Services,
        on_notice: Callable[[Attempt, m.Notice], None],
        terms: Terms,
    ) -> None:
        self.run = run  # Kept current by the scheduler.
        self.spawner: Spawner | None = None
        self.pid: int | None = None
        self.over = trio.Event()
        self._services = services
        self._on_notice = on_notice
        self._terms = terms
        self._fenced = False
        self._watched = self._crowded = False
        self._breach: Event | None = None
        self._child: Child | None = None
        self._forking = trio.CancelScope()
        self._stop: m.Stop | None = None
        self._stop_at = math.inf
        self._deadlines: dict[str, tuple[float, Event]] = {}
        self._alarm = trio.CancelScope()
        self._timed_out: list[Event] = []  # Of the calls that were overdue at the kill.

    def stop(self, request: m.Stop) -> None:
        if self._stop in (request, m.Stop("cancel")) and self._stop_at < math.inf:
            return
        self._stop = request
        self._forking.cancel()
        patience_s = limits.UNRESPONSIVE_S if request.why == "cancel" else self._services.drain_s
        self._stop_at = trio.current_time() + patience_s
        self._post(request)
        self._rearm()

    def fence(self) -> None:
        """Kill it now: another host may soon have the run."""
        self._fenced = True
        self._forking.cancel()
        self._rearm()

    def reprieve(self) -> None:
        """The run is wanted again, so its steps in flight need not be cut off."""
        if self._stop == m.Stop("drain"):
            self._stop_at = math.inf
            self._rearm()

    def watch(self, watched: bool) -> None:
        if watched != self._watched:
            self._watched = watched
            self._post(m.Watch(watched))

    def crowd(self, crowded: bool) -> None:
        self._crowded = crowded
        self._post(m.Crowd(crowded))

    def poke(self, news: list[str] | None) -> None:
        self._post(m.Poke(news))

    async def live(self, environment: Environment, on_claim: Callable[[], None]) -> Release | None:
        """Returns when the process is dead; None if the run was never claimed."""
        journal, run = self._services.journal, self.run
        with contextlib.ExitStack() as held, contextlib.suppress(Refused):
            try:
                with self._forking:
                    if self._services.shared:
                        await self._services.spawners.vouch(run.code, environment)
                    child = await self._services.spawners.fork(run.code.app, environment, held)
            except Unloadable as error:
                patient = isinstance(error, Absent) and self._terms.daemon
                if self._services.shared:
                    log("code_lacking", run=run.id, cause=str(error).partition("\n")[0])
                await journal.ask(Block(run.number, run.code, str(error), patient))
                return None
            if self._forking.cancel_called:
                return None
            process = replace(linux.identify(child.pid), store=self._services.store)
            if crash_points.ARMED:
                crash_points.reach("supervisor.before_claim", run=run.id)
            claim = Claim(
                run.number, run.code, process, self._terms.counts_for_s, self._terms.limits
            )
            claimed = (await journal.ask(claim)).run
            if crash_points.ARMED:
                crash_points.reach("supervisor.after_claim", run=run.id)
            if self.run.attempt < claimed.attempt:
                self.run = claimed
            self.spawner = child.spawner
            on_claim()
            return await self._watch_over(child, claimed, process)
        return None

    async def _watch_over(self, child: Child, run: Run, process: ProcessId) -> Release:
        capture = Capture(child.output, run.number, self._services.journal)
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self._converse, child, run, process)
            nursery.start_soon(capture.run)
            if run.max_memory or run.deadline_at:
                nursery.start_soon(self._enforce, run, process)
            self.pid = child.pid
            await self._wait_exit(process)
            self.pid = self._child = None
            nursery.cancel_scope.cancel()
        capture.finish()
        if self._fenced:
            return Release(run.number, run.attempt, "its host lost its lease", lapsed=True)
        if self._breach:
            return Release(run.number, run.attempt, "killed at a limit", event=self._breach)
        if self._timed_out:  # It may have finished just before the kill.
            with contextlib.suppress(Closed):
                for message in child.control.drain():
                    self._hear(message)
        pending = {id(event) for _, event in self._deadlines.values()}  # Not those of a later try.
        if expired := [event for event in self._timed_out if id(event) in pending]:
            return Release(run.number, run.attempt, "killed at a tool's timeout", timeouts=expired)
        if self._stop or self._timed_out or self.run.status != "running":
            return Release(run.number, run.attempt, "drained" if self._stop else "stopped")
        cause = describe_exit(await child.spawner.exit_code(child.pid))
        return Release(run.number, run.attempt, cause, died=True)

    async def _enforce(self, run: Run, process: ProcessId) -> None:
        self._breach = await wait_breach(run, process.pid)
        linux.kill(process.pid, process.started)

    async def _converse(self, child: Child, run: Run, process: ProcessId) -> None:
        journal = self._services.journal
        with contextlib.suppress(OSError):  # Out of descriptors: this attempt ends, not the rest.
            pipe = await journal.open_pipe()
            child.control.post(
                m.Start(run, sweep.tag(process.store, run), self._watched, self._crowded), [pipe]
            )
            self._child = child
            if self._stop:
                self._post(self._stop)
            async for message in child.control:
                if isinstance(message, m.NeedPipe):
                    child.control.post(m.Pipe(), [await journal.open_pipe()])
                else:
                    self._hear(message)
        linux.kill(process.pid, process.started)

    def _hear(self, message: m.FromActor) -> None:
        match message:
            case m.Notice():
                self._on_notice(self, message)
            case m.Deadline(event, None):
                self._deadlines.pop(event.step, None)
            case m.Deadline(event, float(after_s)):
                self._deadlines[event.step] = (trio.current_time() + after_s, event)
                self._rearm()
            case m.Draining() if self._stop is None:  # It got a SIGTERM of its own.
                self.stop(m.Stop("drain"))
            case m.Stopping() if self._stop == m.Stop("cancel"):
                self._stop_at = trio.current_time() + limits.SETTLE_S

    async def _wait_exit(self, process: ProcessId) -> None:
        while self._kill_at() > trio.current_time():
            with trio.CancelScope(deadline=self._kill_at()) as self._alarm:
                await wait_exit(process.pid, process.started)
                return
            await trio.sleep(0.002)  # Word that a deadline is off may be waiting to be read.
        now, deadlines = trio.current_time(), self._deadlines.values()
        if any(at <= now for at, _ in deadlines):
            # A call that is in its grace period is past its timeout too.
            self._timed_out = [e for at, e in deadlines if at <= now + limits.TIMEOUT_GRACE_S]
        linux.kill(process.pid, process.started)
        await wait_exit(process.pid, process.started)

    def _kill_at(self) -> float:
        if self._fenced:
            return -math.inf
        return min([self._stop_at, *(at for at, _ in self._deadlines.values())])

    def _rearm(self) -> None:
        self._alarm.deadline = self._kill_at()

    def _post(self, message: m.ToActor) -> None:
        if self._child:
            self._child.control.post(message)


async def release(services: Services, run: Run, how: Release, *, urgent: bool) -> Run:
    """No claim of the run succeeds before this is done."""
    await services.sweeper.sweep(run, urgent=urgent or run.status not in FINISHED)
    with contextlib.suppress(Refused):
        run = (await services.journal.ask(how)).run
    return run
