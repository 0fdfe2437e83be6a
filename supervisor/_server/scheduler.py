"""Starts the runs that are due, as far as there is room. The journal says which those are."""

from __future__ import annotations

import contextlib
import functools
import math
import resource
import time

import trio

from actors._journal.commands import Changed, Due, Get, Held, Release
from actors._journal.records import Run
from actors._journal.rules import Refused, backoff_s
from actors._wire.messages import Stop
from supervisor._protocol import Environment
from supervisor._server.attempt import Attempt, Services, release
from supervisor._server.demand import Demand, Waiter

_MAX_ACTORS = 512
_FDS_PER_ACTOR = 7  # Four for its life, and three more while it starts.
_FDS_SPARE = 64
_CLOCK_CHECK_S = 1.0


class Scheduler:
    def __init__(self, services: Services, nursery: trio.Nursery, max_actors: int | None) -> None:
        self.demand = Demand()
        self.attempts: dict[int, Attempt] = {}
        self.environment: Environment | None = None  # A daemon's, with which it runs everything.
        self.draining = False
        self._services = services
        self._nursery = nursery
        fds, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
        self._slots = min(max_actors or _MAX_ACTORS, max(1, (fds - _FDS_SPARE) // _FDS_PER_ACTOR))
        self._live = 0
        self._wake = trio.Event()

    def wake(self) -> None:
        self._wake.set()

    async def run(self) -> None:
        for run in (await self._services.journal.ask(Held())).runs:
            self._nursery.start_soon(self._recover, run)
        while True:
            self._wake = trio.Event()
            next_at = await self._start_due()
            pause_s = math.inf if next_at is None else min(next_at - time.time(), _CLOCK_CHECK_S)
            with trio.move_on_after(max(pause_s, 0)):
                await self._wake.wait()

    async def _recover(self, run: Run) -> None:
        how = Release(run.number, run.attempt, "the supervisor died", unwatched=True)
        await release(self._services, run, how, urgent=True)
        self.wake()

    async def _start_due(self) -> float | None:
        among = None if self.environment is not None else self.demand.numbers()
        if self.draining or self._live >= self._slots or among == []:
            return None
        # Runs that are being started, or are held back, are still due as the journal sees it.
        starting = sum(
            attempt.run.status in ("queued", "waiting") for attempt in self.attempts.values()
        )
        limit = self._slots - self._live + starting + len(self.demand.holds)
        due = await self._services.journal.ask(Due(limit, among))
        for run in due.runs:
            environment = self._environment_of(run)
            if environment is None or run.number in self.attempts or self._live >= self._slots:
                continue
            attempt = Attempt(run, self._services, functools.partial(self.demand.notify, run))
            self.attempts[run.number] = attempt
            self._live += 1
            self._review(attempt)
            self._nursery.start_soon(self._attempt, attempt, environment)
        return due.next_at

    def _environment_of(self, run: Run) -> Environment | None:
        """None if the run is not to run now."""
        if self.draining or (run.attempt == 0 and (run.user, run.id) in self.demand.holds):
            return None
        if self.environment is not None:
            return self.environment
        return next((waiter.environment for waiter in self.demand.of(run)), None)

    async def _attempt(self, attempt: Attempt, environment: Environment) -> None:
        how = await attempt.live(environment)
        self._live -= 1
        if self._live == self._slots - 1:
            self.wake()
        if how is not None:
            run = await release(self._services, attempt.run, how, urgent=self.draining)
            if how.died and run.status == "queued":
                await trio.sleep(backoff_s(run.deaths))
        del self.attempts[attempt.run.number]
        attempt.over.set()
        if not attempt.run.ended:
            self.wake()

    def on_change(self, change: Changed) -> None:
        run = change.run
        if attempt := self.attempts.get(run.number):
            if run.attempt == 0 or run.process or not attempt.run.process:
                attempt.run = run
            if run.cancelling or (run.status == "cancelled" and not run.process):
                attempt.stop(Stop("cancel"))
        elif run.wake_at is not None and self._environment_of(run) is not None:
            self.wake()
        self.demand.settle(change)

    async def catch_up(self) -> None:
        """A journal may have died between a commit and the news of it."""
        journal = self._services.journal
        for run in (await journal.ask(Held())).runs:
            if not run.ended:
                self.on_change(Changed(run))
        for user, id in list(self.demand.waiters):
            with contextlib.suppress(Refused):
                await self._look_up(user, id)
        self.wake()

    async def _look_up(self, user: str, id: str) -> Run | None:
        reply = await self._services.journal.ask(Get(user, id))
        if reply.run:
            self.demand.settle(Changed(reply.run, *reply.events))
        return reply.run

    async def wait(self, user: str, id: str, waiter: Waiter) -> Changed | None:
        waiters = self.demand.waiters.setdefault((user, id), [])
        waiters.append(waiter)
        try:
            if run := await self._look_up(user, id):
                waiter.number = run.number
                self._demand_changed(run.number)
                await waiter.answered.wait()
            return waiter.answer
        finally:
            waiters.remove(waiter)
            if not waiters:
                del self.demand.waiters[user, id]
            if waiter.answer is None:
                self._demand_changed(waiter.number)

    def _demand_changed(self, number: int) -> None:
        if attempt := self.attempts.get(number):
            self._review(attempt)
        else:
            self.wake()

    def _review(self, attempt: Attempt) -> None:
        attempt.watch(any(waiter.notify for waiter in self.demand.of(attempt.run)))
        if self._environment_of(attempt.run) is None:
            attempt.stop(Stop("drain"))
        else:
            attempt.reprieve()

    async def wait_unwanted(self) -> None:
        """Wait for the attempts that nobody waits for any more."""
        for attempt in list(self.attempts.values()):
            while not attempt.over.is_set() and self._environment_of(attempt.run) is None:
                self._services.sweeper.hurry()
                with trio.move_on_after(0.01 if attempt.run.ended else 0.25):
                    await attempt.over.wait()

    async def drain(self) -> None:
        self.draining = True
        for attempt in self.attempts.values():
            self._review(attempt)
        await self.wait_unwanted()
