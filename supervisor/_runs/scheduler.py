"""Starts the runs that are due, as far as there is room. The journal says which those are."""

from __future__ import annotations

import contextlib
import functools
import math
import os
import resource
import time
from collections.abc import Callable
from typing import Literal

import trio

from actors._common.backoff import backoff_s
from actors._journal.core import commands as c
from actors._journal.core import replies
from actors._journal.core.events import GATED, Run
from actors._journal.core.rules import Refused, lane_of
from actors._protocol import messages as m
from supervisor._control.log import log
from supervisor._control.protocol import Environment
from supervisor._runs.attempt import Attempt, Services, Terms, release
from supervisor._runs.queues import Lanes
from supervisor._runs.waiters import Demand, Waiter

OnEvent = Callable[[Run, Literal["started", "died", "ended"]], None]

_MAX_ACTORS = 512
_FDS_PER_ACTOR = 7  # Four for its life, and three more while it starts.
_FDS_SPARE = 64
_CLOCK_CHECK_S = 1.0
# So many attempts may be starting or replaying at once. A slow one counts only for a while.
_PACE = 4 * (os.cpu_count() or 1)
_WARM_S = 1.0
_OUTBID_S = 0.1  # Before a run is tried again whose queue other hosts have filled.


class Scheduler:
    def __init__(self, services: Services, nursery: trio.Nursery, max_actors: int | None) -> None:
        self.demand = Demand()
        self.attempts: dict[int, Attempt] = {}
        self.environment: Environment | None = None  # A daemon's, with which it runs everything.
        self.draining = False
        self.fenced = False  # This host has no lease.
        self._services = services
        self._nursery = nursery
        self._lanes = Lanes()
        self._gates: dict[str, OnEvent] = {}
        self._listeners: dict[str, OnEvent] = {}
        self._slots = _slots(max_actors)
        self._live = 0
        self._warming: dict[Attempt, float] = {}
        self._backlog = False  # More may be due than there was room for.
        self._crowded = False
        self._wake = trio.Event()
        self._deadlines = trio.Event()

    def wake(self) -> None:
        self._wake.set()

    async def configure(self, max_actors: int | None, queues: dict[str, c.QueueLimits]) -> None:
        for queue in queues.keys() - self._lanes.limits.keys():
            self._lanes.recall(queue, (await self._services.journal.ask(c.Starts(queue))).times)
        self._slots, self._lanes.limits = _slots(max_actors), queues
        self.wake()

    def fence(self) -> None:
        self.fenced = True
        for attempt in self.attempts.values():
            attempt.fence()

    async def run(self, lapsed: bool = False) -> None:
        for run in (await self._services.journal.ask(c.Held())).runs:
            self._nursery.start_soon(self._recover, run, lapsed)
        self._nursery.start_soon(self._expire)
        while True:
            self._wake = trio.Event()
            times = [
                at for at in (await self._start_due(), self._lanes.next_at()) if at is not None
            ]
            pause_s = min(min(times) - time.time(), _CLOCK_CHECK_S) if times else math.inf
            if self._backlog and self._warming:
                pause_s = min(pause_s, _WARM_S / 2)
            with trio.move_on_after(max(pause_s, 0.001)):
                await self._wake.wait()

    async def _recover(self, run: Run, lapsed: bool) -> None:
        how = c.Release(
            run.number, run.attempt, "the supervisor died", unwatched=True, lapsed=lapsed
        )
        await release(self._services, run, how, urgent=True)
        self._deadlines.set()
        self.wake()

    async def _expire(self) -> None:
        """The deadlines of runs with no process. An attempt watches its own."""
        while True:
            self._deadlines = trio.Event()
            at = (await self._services.journal.ask(c.Expire())).next_at
            while not self._deadlines.is_set() and (left_s := (at or math.inf) - time.time()) > 0:
                with trio.move_on_after(min(left_s, _CLOCK_CHECK_S) if at else math.inf):
                    await self._deadlines.wait()

    # Starting.

    async def _start_due(self) -> float | None:
        """Returns when the next run falls due."""
        recent = trio.current_time() - _WARM_S
        self._warming = {attempt: at for attempt, at in self._warming.items() if at > recent}
        room = min(self._slots - self._live, _PACE - len(self._warming))
        rooms = self._lanes.rooms(room, time.time())
        among = None if self.environment is not None else [*self.demand.runs, *self.demand.awaited]
        self._backlog = room <= 0
        if self.draining or self.fenced or room <= 0 or among == []:
            return None
        rooms |= {lane_of(queue, first): 1 for queue in self._gates for first in (True, False)}
        roots = [run.ancestors[0] for run in self.demand.runs.values() if run.ancestors]
        # Runs that are being started, or are held back, are still due as the journal sees it.
        skip = [n for n, attempt in self.attempts.items() if attempt.run.status != "running"]
        limit = room + len(self.demand.holds)
        due = await self._services.journal.ask(
            c.Due(limit, among, roots, skip, rooms, self._lanes.limits)
        )
        started = sum(map(self._start, due.runs))
        self._backlog = len(due.runs) >= limit
        if started and (self._backlog or self._lanes.limits):
            self.wake()
        self._set_crowded(self._live >= self._slots or (self._crowded and self._backlog))
        return due.next_at

    def _start(self, run: Run) -> bool:
        environment = self._environment_of(run)
        if environment is None or self.fenced or run.number in self.attempts:
            return False
        if self._live >= self._slots or not self._lanes.room(
            run.queue, not run.attempt, time.time()
        ):
            return False
        terms = Terms(
            self._lanes.period_s(run),
            self._lanes.limits.get(run.queue),
            self.environment is not None,
        )
        attempt = Attempt(run, self._services, self._on_notice, terms)
        attempt.crowd(self._crowded)
        self.attempts[run.number] = attempt
        self._warming[attempt] = trio.current_time()
        self._live += 1
        self._lanes.enter(run)
        self._review(attempt)
        self._nursery.start_soon(self._attempt, attempt, environment)
        return True

    def _environment_of(self, run: Run) -> Environment | None:
        """None if the run is not to run now."""
        if self.draining or (run.attempt == 0 and (run.user, run.id) in self.demand.holds):
            return None
        if self.environment is not None:
            shut = run.queue.startswith(GATED) and run.queue not in self._gates
            return None if shut else self.environment
        return next(
            (self.demand.of(wanted)[0].environment for wanted in self.demand.above(run)), None
        )

    async def _attempt(self, attempt: Attempt, environment: Environment) -> None:
        entered = attempt.run
        how = await attempt.live(environment, functools.partial(self._on_claim, attempt, entered))
        if how is None:
            self._lanes.claimed(entered, None)
        self._live -= 1
        self._lanes.leave(entered)
        self._warming.pop(attempt, None)
        if self._backlog or self._crowded or entered.queue:
            self.wake()
        if how is not None:
            run = await release(self._services, attempt.run, how, urgent=self.draining)
            # Its exit may have been seen before the news that it had ended, suspended or parked.
            died = (
                how.died and run.deaths and (run.status == "queued" or run.reason == "crash_loop")
            )
            if died:
                log("actor_died", run=run.id, attempt=how.attempt, cause=how.cause)
            if run.deadline_at:
                self._deadlines.set()
            if died and (on_event := self._gates.pop(run.queue, None)):
                on_event(run, "died")
            elif died and run.status == "queued":
                await trio.sleep(backoff_s(run.deaths))
        elif self._services.shared and entered.queue:
            await trio.sleep(_OUTBID_S)
        del self.attempts[entered.number]
        attempt.over.set()
        if not attempt.run.ended:
            self.wake()

    def _on_claim(self, attempt: Attempt, entered: Run) -> None:
        self._lanes.claimed(entered, time.time())
        if on_event := self._gates.get(entered.queue):
            on_event(attempt.run, "started")
        if not entered.attempt:
            self._warmed(attempt)
        if self._lanes.period_s(entered):
            self.wake()

    def _on_notice(self, attempt: Attempt, notice: m.Notice) -> None:
        if notice.kind == "replayed":
            self._warmed(attempt)
        self.demand.notify(attempt.run, notice)

    def _warmed(self, attempt: Attempt) -> None:
        if self._warming.pop(attempt, None) and self._backlog:
            self.wake()

    def _set_crowded(self, crowded: bool) -> None:
        if crowded != self._crowded:
            self._crowded = crowded
            for attempt in self.attempts.values():
                attempt.crowd(crowded)

    # News from the journal.

    def on_change(self, change: replies.Changed) -> None:
        run, attempt = change.run, self.attempts.get(change.run.number)
        if change.news is not None:
            if attempt:
                attempt.poke(change.news)
            return
        if attempt and run.process and not self._services.started(run.process):
            if attempt.run.process and run.attempt > attempt.run.attempt:
                attempt.fence()  # Another host has taken it over.
        elif attempt:
            if run.attempt == 0 or run.process or not attempt.run.process:
                attempt.run = run
            if run.cancelling or (run.ended and not run.process):
                attempt.stop(m.Stop("cancel"))
        elif run.status != "running" and not run.ended and self._environment_of(run) is not None:
            self.wake()
        if self._services.shared and run.queue in self._lanes.limits and run.status != "running":
            self.wake()  # It may have made room.
        if run.ended and (on_event := self._listeners.get(run.queue)):
            on_event(run, "ended")
        self.demand.settle(run, change)
        if run.status in ("parked", "waiting"):
            for wanted in self.demand.above(run):  # It may now be blocked by a parked descendant.
                self._nursery.start_soon(self._look_again, wanted.user, wanted.id)

    async def catch_up(self, poke: bool = False) -> None:
        """A journal may have died between a commit and the news of it, or missed another host's."""
        if poke:
            self._deadlines.set()
            for attempt in self.attempts.values():
                attempt.poke(None)
        unheld = {number: each for number, each in self.attempts.items() if each.pid}
        for run in (await self._services.journal.ask(c.Held())).runs:
            unheld.pop(run.number, None)
            self.on_change(replies.Changed(run))
        for attempt in unheld.values():
            if attempt.pid:  # Another host took it over while this machine slept, clock and all.
                attempt.fence()
        for user, id in list(self.demand.waiters):
            await self._look_again(user, id)
        self.wake()

    async def _look_up(self, user: str, id: str) -> Run | None:
        found = await self._services.journal.ask(c.Get(user, id))
        self.demand.learn(found.run, found.awaited)
        if found.awaited:
            self.wake()
        self.demand.settle(found.run, replies.Changed(found.blocker or found.run, found.end))
        return found.run

    async def _look_again(self, user: str, id: str) -> None:
        with contextlib.suppress(Refused):
            await self._look_up(user, id)

    # What is wanted.

    async def wait(self, user: str, id: str, waiter: Waiter) -> replies.Changed | None:
        run = None
        try:
            with self.demand.waiting((user, id), waiter):
                if run := await self._look_up(user, id):
                    self._review_family(run)
                    if run.number not in self.attempts or run.status != "queued":
                        self.wake()
                    await waiter.answered.wait()
                return waiter.answer
        finally:
            if run:
                self._review_family(run)

    def _review_family(self, run: Run) -> None:
        for attempt in self.attempts.values():
            if attempt.run.number == run.number or run.number in attempt.run.ancestors:
                self._review(attempt)

    def _review(self, attempt: Attempt) -> None:
        attempt.watch(any(waiter.notify for waiter in self.demand.of(attempt.run)))
        if self._environment_of(attempt.run) is not None:
            attempt.reprieve()
        elif not attempt.run.ended:
            attempt.stop(m.Stop("drain"))

    def open_gate(self, queue: str, on_event: OnEvent) -> None:
        """Let the run of a supervision tree's child start. Its death shuts the gate again."""
        self._gates[queue] = self._listeners[queue] = on_event
        self.wake()

    async def close_gate(self, queue: str) -> None:
        self._gates.pop(queue, None)
        for attempt in [each for each in self.attempts.values() if each.run.queue == queue]:
            self._review(attempt)
            self._services.sweeper.hurry()
            await attempt.over.wait()

    async def reload(self) -> None:
        """Let actors whose source or environment has changed finish their steps, and start anew."""
        outdated = await self._services.spawners.retire_outdated(self.environment or {})
        for attempt in self.attempts.values():
            if attempt.spawner in outdated:
                attempt.stop(m.Stop("drain"))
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


def _slots(max_actors: int | None) -> int:
    fds, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    return min(max_actors or _MAX_ACTORS, max(1, (fds - _FDS_SPARE) // _FDS_PER_ACTOR))
