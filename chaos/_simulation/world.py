"""A supervisor, its journal and its attempts as trio tasks, and the virtual time that they share.

Time stands still while any task can run. When none can, it jumps to the next deadline. The exception
is work outside trio's sight, such as a tool's real request or thread: while there is any, time passes
at its real speed, so that a timeout means what it says.
"""

from __future__ import annotations

import contextlib
import itertools
import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import trio
import trio.testing

from actors._journal.core.replies import Changed, Health
from actors._journal.core.served import Handler, Offer
from actors._journal.process.client import JournalClient
from chaos._simulation.apps import Apps
from chaos._simulation.attempt import Setup
from chaos._simulation.journal import Journal
from chaos._simulation.launcher import TaskLauncher
from supervisor._client.commands import Operation
from supervisor._config.settings import Config
from supervisor._control.protocol import Answer, RunQuestion
from supervisor._runs.answers import answer
from supervisor._runs.scheduler import Scheduler
from supervisor._runs.services import Services

_MOST_JUMPS = 50_000  # In a wait with no time limit. A run that wakes takes about ten.
_POLL_S = 0.001
_SETTLE_S = 5.0  # Of real time, for real work that is still under way when the time is up.
_PACE = 8  # Not the machine's, so that one seed gives one history everywhere.


class Stuck(Exception):
    """A wait with no time limit cannot end. The message says how that is known."""


@dataclass
class _Question:
    question: RunQuestion
    op: int
    asked: bool = False
    answer: Answer | None = None
    scope: trio.CancelScope | None = None


class World:
    def __init__(
        self,
        nursery: trio.Nursery,
        clock: trio.testing.MockClock,
        journal: Journal,
        apps: Apps,
        setup: Setup,
        config: Config,
    ) -> None:
        self.nursery, self.journal = nursery, journal
        self.launcher = TaskLauncher(nursery, journal, apps, setup)
        self.on_change: Callable[[Changed], None] = lambda change: None
        self.interrupted = False  # Set from another thread, to end `pass_time`.
        self.alerts: dict[str, Handler] = {}
        self._clock, self._config = clock, config
        self._supervisor: tuple[trio.Nursery, Services, Scheduler] | None = None
        self._down_s = 0.0
        self._question: _Question | None = None  # A client asks one at a time.
        self._answers = trio.lowlevel.ParkingLot()  # Or a new supervisor, who must be asked again.
        self._ops = itertools.count(1)
        self._idle_io = _tasks_waiting_for_io(trio.lowlevel.current_statistics())
        nursery.start_soon(journal.run)
        nursery.start_soon(self._keep_supervisor)

    # The supervisor.

    async def _keep_supervisor(self) -> None:
        while True:
            async with trio.open_nursery() as nursery:
                await self._supervise(nursery)
            await trio.sleep(self._down_s)

    async def _supervise(self, nursery: trio.Nursery) -> None:
        def on_report(report: Changed | Health) -> None:
            if isinstance(report, Changed) and not nursery.cancel_scope.cancel_called:
                self.on_change(report)
                scheduler.on_change(report)

        client = JournalClient(on_report)
        services = Services(
            "", client, self.launcher,
            clock=trio.current_time, clock_check_s=math.inf, pace=_PACE, log=lambda *_, **__: None,
        )  # fmt: skip
        scheduler = Scheduler(services, nursery, self._config.max_actors)
        self._supervisor = nursery, services, scheduler
        nursery.start_soon(self._keep_journal, nursery, client, scheduler)
        await scheduler.configure(self._config.max_actors, self._config.queues)
        if (apps := self._config.apps) or self._config.queues:
            offer = Offer({}, scheduler.slots, self._config.queues, self.alerts)
            served = scheduler.served
            await served.adopt(apps, await served.inspect(apps, {}), {}, offer)
        scheduler.environment = {}
        self._put_question()
        self._answers.unpark_all()
        await scheduler.run()

    async def _keep_journal(
        self, nursery: trio.Nursery, client: JournalClient, scheduler: Scheduler
    ) -> None:
        while True:
            await trio.lowlevel.checkpoint_if_cancelled()
            self.journal.supervisor = pipe = self.journal.connect()
            await client.serve(pipe)
            nursery.start_soon(scheduler.catch_up)

    def kill_supervisor(self, down_s: float) -> None:
        """Its actors and its journal die with it. The next one starts after ``down_s``."""
        if self._supervisor:
            self._supervisor[0].cancel_scope.cancel()
            self._supervisor, self._down_s = None, down_s
            for process in list(self.launcher.live):
                process.kill()
            self.journal.die()

    async def reload(self) -> None:
        if self._supervisor:
            await self._supervisor[2].reload()
        await self.pass_time(until=trio.current_time())

    # Its client.

    async def ask(self, question: RunQuestion, timeout_s: float | None) -> Answer:
        """It is asked again of each new supervisor. May raise ``TimeoutError`` or ``Stuck``."""
        self._question = open = _Question(question, next(self._ops))
        until = math.inf if timeout_s is None else trio.current_time() + timeout_s
        try:
            self._put_question()
            await self.pass_time(lambda: open.answer is not None, until)
        finally:
            self._question = None
            if open.scope:
                open.scope.cancel()
        if open.answer is None:
            raise TimeoutError
        return open.answer

    async def drive_in_background(self, operation: Operation[None]) -> None:
        """As another client would, while time passes for the sake of the first."""
        found: Any = None
        with contextlib.suppress(StopIteration):
            while True:
                found = await self._ask_aside(operation.send(found))

    async def _ask_aside(self, question: Any) -> Answer:
        answers: list[Answer] = []

        async def put(services: Services, scheduler: Scheduler) -> None:
            answers.append(
                await answer(services, scheduler, question, next(self._ops), resent=False)
            )
            self._answers.unpark_all()

        asked = None
        while not answers:
            if (supervisor := self._supervisor) and supervisor is not asked:
                supervisor[0].start_soon(put, *supervisor[1:])
                asked = supervisor
            await self._answers.park()
        return answers[0]

    def _put_question(self) -> None:
        async def put(open: _Question, resent: bool) -> None:
            with scope:
                found = await answer(services, scheduler, open.question, open.op, resent=resent)
                open.answer = open.answer or found

        if self._supervisor and (open := self._question) and open.answer is None:
            nursery, services, scheduler = self._supervisor
            if scheduler.environment is not None:
                open.scope = scope = trio.CancelScope()
                nursery.start_soon(put, open, open.asked)
                open.asked = True

    # Time.

    async def pass_time(
        self, done: Callable[[], bool] = lambda: False, until: float = math.inf
    ) -> None:
        """Run until ``done``, or until the clock shows ``until``, and then until no task can run."""
        jumps, settling_s = 0, 0.0
        while not self.interrupted:
            await trio.testing.wait_all_tasks_blocked()
            state = trio.lowlevel.current_statistics()
            left_s = 0.0 if done() else max(until - trio.current_time(), 0)
            if self._has_real_work(state) and settling_s < _SETTLE_S:
                began = time.monotonic()
                time.sleep(_POLL_S)
                passed_s = time.monotonic() - began
                self._clock.jump(min(passed_s, left_s))
                settling_s += 0 if left_s else passed_s
            elif not left_s and state.seconds_to_next_deadline > 0:
                return
            elif (jump_s := min(state.seconds_to_next_deadline, left_s)) == math.inf:
                raise Stuck("nothing in the simulation can move any more")
            elif (jumps := jumps + (until == math.inf)) > _MOST_JUMPS:
                raise Stuck(
                    f"time has jumped {_MOST_JUMPS:,} times; to go on for longer, give a timeout"
                )
            else:
                self._clock.jump(max(jump_s, 0))

    def _has_real_work(self, state: trio.lowlevel.RunStatistics) -> bool:
        attempts = [each.attempt for each in self.launcher.live if each.attempt]
        outsides = [attempt.engine.outside for attempt in attempts if attempt.engine]
        idle_io = self._idle_io + sum(outside.watched_files for outside in outsides)
        return bool(
            _tasks_waiting_for_io(state) > idle_io
            or trio.to_thread.current_default_thread_limiter().borrowed_tokens
            or any(attempt.asyncio_tools for attempt in attempts)
            or any(outside.has_real_work() for outside in outsides)
        )


def _tasks_waiting_for_io(state: trio.lowlevel.RunStatistics) -> int:
    io: Any = state.io_statistics
    count: int = (
        io.tasks_waiting_read + io.tasks_waiting_write
        if io.backend == "epoll"
        else io.tasks_waiting
    )
    return count
