"""One attempt of a run, seen from the supervisor.

The order is what keeps a run to one live process (P5 in docs/guarantees.md):

1. **Launch.** The process exists first, and does nothing yet.
2. **Claim.** The journal records the attempt with that process's identity. So whoever finds the run
   claimed, after any crash, knows what to kill. A claim is refused while an earlier one is held.
3. **Watch.** The process is told to begin, and runs until it exits or ``ExitLadder`` says to kill it.
4. **Sweep.** Whatever it started is killed too. A process that stays for ``reuse`` has left nothing.
5. **Release.** The journal records how it ended, and only now may the run be claimed again.

A supervisor that finds a run claimed by a predecessor does steps 4 and 5 for it. That is all the
recovery there is: the run is then due, and starts like any other.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from typing import NamedTuple

import trio
from msgspec.structs import replace

from actors._common import crash_points
from actors._journal.core import rules
from actors._journal.core.commands import Block, Claim, Release
from actors._journal.core.events import FINISHED, Run
from actors._journal.core.rules import Refused
from actors._journal.core.served import QueueLimits
from actors._journal.process import sweep
from actors._protocol import messages as m
from supervisor._control.log import log
from supervisor._control.protocol import Environment
from supervisor._runs.exit_ladder import DRAIN, ExitLadder
from supervisor._runs.served import Served
from supervisor._runs.services import Absent, LaunchedProcess, Services, Unloadable

_LATE_MESSAGE_S = 0.002


class ClaimTerms(NamedTuple):
    counts_for_s: float  # Against its queue's rate.
    limits: QueueLimits | None
    daemon: bool


class Attempt:
    def __init__(
        self,
        run: Run,
        services: Services,
        served: Served,
        on_notice: Callable[[Attempt, m.Notice], None],
        terms: ClaimTerms,
    ) -> None:
        self.run = run  # Kept current by the scheduler.
        self.process: LaunchedProcess | None = None  # From the claim until it exits.
        self.awaited = False  # Somebody waits for it to be over, so its sweep is urgent.
        self.over = trio.Event()
        self._services = services
        self._served = served
        self._on_notice = on_notice
        self._terms = terms
        self._ladder = ExitLadder()
        self._watched = self._crowded = False
        self._launching = trio.CancelScope()
        self._alarm = trio.CancelScope()

    def stop(self, request: m.Stop) -> None:
        if self._ladder.ask_to_stop(request, trio.current_time(), self._services.drain_s):
            self._launching.cancel()
            self._post(request)
            self._rearm()

    def fence(self) -> None:
        """Kill it now: another host may soon have the run."""
        self._ladder.fenced = True
        self._launching.cancel()
        self._rearm()

    def reprieve(self) -> None:
        self._ladder.reprieve()
        self._rearm()

    def watch(self, watched: bool) -> None:
        if watched != self._watched:
            self._watched = watched
            self._post(m.Watch(watched))

    def crowd(self, crowded: bool) -> None:
        self._crowded = crowded
        self._post(m.Crowd(crowded))

    def notify(self, topics: list[str] | None) -> None:
        self._post(m.Notify(topics))

    async def live(self, environment: Environment, on_claim: Callable[[], None]) -> Release | None:
        """Launch, claim and watch. Returns None if the run was never claimed."""
        journal, run = self._services.journal, self.run
        with contextlib.ExitStack() as held, contextlib.suppress(Refused):
            try:
                with self._launching:
                    code = await self._served.code_of(run)
                    launcher = self._services.launcher
                    process = await launcher.launch(replace(run, code=code), environment, held)
            except Unloadable as error:
                patient = isinstance(error, Absent) and self._terms.daemon
                if self._services.shared:
                    log("code_lacking", run=run.id, cause=str(error).partition("\n")[0])
                await journal.ask(Block(run.number, run.code, str(error), patient))
                return None
            if self._launching.cancel_called:
                return None
            if crash_points.ARMED:
                crash_points.reach("supervisor.before_claim", run=run.id)
            if code.name:
                self._served.saw(code.name, process.version)
            counts_for_s, limits, _ = self._terms
            claim = Claim(run.number, run.code, process.id, counts_for_s, limits, process.version)
            claimed = (await journal.ask(claim)).run
            if crash_points.ARMED:
                crash_points.reach("supervisor.after_claim", run=run.id)
            if self.run.attempt < claimed.attempt:
                self.run = claimed
            on_claim()
            return await self._watch_over(process, replace(claimed, code=code))
        return None

    async def _watch_over(self, process: LaunchedProcess, run: Run) -> Release:
        start = m.Start(run, sweep.tag(process.id.store, run), self._watched, self._crowded)
        self.process = process
        if self._ladder.stop:
            self._post(self._ladder.stop)
        async with trio.open_nursery() as nursery:
            on_line = self._log_line if self._services.app_logs else None
            nursery.start_soon(process.serve, start, self._hear, on_line)
            if run.deadline_at:
                nursery.start_soon(self._enforce_deadline, run)
            if run.max_memory:
                nursery.start_soon(self._enforce_memory, process, run)
            await self._wait_exit(process)
            self.process = None
            nursery.cancel_scope.cancel()
        how = self._ladder.release(run, still_running=self.run.status == "running")
        return how or Release(run.number, run.attempt, await process.exit_cause(), died=True)

    async def _enforce_deadline(self, run: Run) -> None:
        await self._services.wait_until(run.deadline_at)
        self._ladder.breach = rules.past_deadline(run)
        self._rearm()

    async def _enforce_memory(self, process: LaunchedProcess, run: Run) -> None:
        used_mib, limit_mib = await process.wait_over_memory(run) / 2**20, run.max_memory / 2**20
        self._ladder.breach = rules.failing(
            "MemoryError",
            f"the run used {used_mib:,.0f} MiB of memory, over its limit of {limit_mib:,.0f} MiB",
        )
        self._rearm()

    def _log_line(self, line: str) -> None:
        user = {"user": self.run.user} if self.run.user else {}
        self._services.log("app", run=self.run.id, **user, line=line)

    def _hear(self, message: m.FromActor) -> None:
        match message:
            case m.Notice():
                if message.kind == "log" and self._services.app_logs:
                    self._log_line(message.text)
                self._on_notice(self, message)
            case m.Deadline():
                self._ladder.heard_deadline(message, trio.current_time())
                if message.after_s is not None:
                    self._rearm()
            case m.Draining() if self._ladder.stop is None:  # It got a SIGTERM of its own.
                self.stop(DRAIN)
            case m.Stopping():
                self._ladder.heard_stopping(trio.current_time())

    async def _wait_exit(self, process: LaunchedProcess) -> None:
        ladder = self._ladder
        while ladder.kill_at() > trio.current_time():
            with trio.CancelScope(deadline=ladder.kill_at()) as self._alarm:
                await process.wait_exit()
                return
            await trio.sleep(_LATE_MESSAGE_S)  # Word that a deadline is off may be on its way.
        at_timeout = ladder.killing(trio.current_time())
        process.kill()
        await process.wait_exit()
        for message in process.unread() if at_timeout else ():
            self._hear(message)  # The tool may have finished just before the kill.

    def _rearm(self) -> None:
        self._alarm.deadline = self._ladder.kill_at()

    def _post(self, message: m.ToActor) -> None:
        if self.process:
            self.process.post(message)


async def release(services: Services, run: Run, how: Release, *, urgent: bool) -> Run:
    """Sweep and release. No claim of the run succeeds before this is done."""
    await services.launcher.sweep(run, urgent=urgent or run.status not in FINISHED)
    with contextlib.suppress(Refused):
        run = (await services.journal.ask(how)).run
    return run
