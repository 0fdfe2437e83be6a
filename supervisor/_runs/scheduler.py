"""Starts the runs that are due, as far as there is room.

**The journal is the only queue.** The scheduler keeps no list of runs to start. Whenever something may
have made a run due or freed a place, it wakes and asks the journal, which also says when the next run
falls due. So a new supervisor needs nothing from the old one, and a waiting run costs no memory here.
A wake too many costs one query; a wake too few would strand a run, so when in doubt it wakes.

**Room** is the least of three things: free slots, the limits of the run's queue, and the pace. The pace
bounds how many attempts start or replay at once, so that after a restart some runs get going soon,
rather than all of them late. When every slot is taken the host is *crowded*, and actors that only wait
suspend early.

**Who is wanted.** A daemon runs everything. An on-demand supervisor runs only what a client waits for,
with that client's environment, and drains an attempt when the last such client leaves. A supervision
tree starts its children itself: each has a queue of its own, with a *gate* that the tree opens.

**Notifications may be lost** with the journal process, or between hosts. ``catch_up`` then reads the
same facts from the store, and hearing one twice does no harm.

The choices are in ``due`` and ``queues``, and one attempt's life is in ``attempt``.
"""

from __future__ import annotations

import contextlib
import functools
import math
import resource
from collections.abc import Callable
from typing import Literal

import trio

from actors._common.backoff import backoff_s
from actors._journal.core import commands as c
from actors._journal.core import replies
from actors._journal.core.events import GATED, GROWN, PROGRESS, REARM, Run
from actors._journal.core.rules import Refused
from actors._journal.core.served import QueueLimits
from actors._protocol import messages as m
from supervisor._control.protocol import Environment
from supervisor._runs import due
from supervisor._runs.attempt import Attempt, ClaimTerms, release
from supervisor._runs.exit_ladder import CANCEL, DRAIN
from supervisor._runs.queues import Queues
from supervisor._runs.readers import Readers
from supervisor._runs.served import Served
from supervisor._runs.services import Services
from supervisor._runs.waiters import Waiter, Waiters

OnEvent = Callable[[Run, Literal["started", "died", "ended"]], None]

_MAX_ACTORS = 512
_FDS_PER_ACTOR = 7  # Four for its life, and three more while it starts.
_FDS_SPARE = 64
_STARTING_S = (
    1.0  # An attempt that is slow to start or replay counts against the pace only this long.
)
_SOONEST_S = 0.001  # A run that is due and cannot start must not make the loop spin.
_UNKNOWN_QUEUES = 100  # The log names no more than so many under one configuration.
_QUEUE_FULL_S = 0.1  # Before a run is tried again whose queue other hosts have filled.


class Scheduler:
    def __init__(self, services: Services, nursery: trio.Nursery, max_actors: int | None) -> None:
        self.waiters = Waiters()
        self.readers = Readers(services.journal)
        self.served = Served(services)
        self.attempts: dict[int, Attempt] = {}
        self.environment: Environment | None = None  # A daemon's, with which it runs everything.
        self.draining = False
        self.fenced = False  # This host has no lease.
        self._services = services
        self._nursery = nursery
        self._queues = Queues()
        self._unknown_queues: set[str] = set()
        self._gates: dict[str, OnEvent] = {}
        self._listeners: dict[str, OnEvent] = {}
        self.slots = _slots(max_actors)
        self._live = 0
        self._starting: dict[Attempt, float] = {}
        self._backlog = False  # More may be due than there was room for.
        self._crowded = False
        self._wake = trio.Event()
        self._deadlines = trio.Event()
        self._changes = trio.lowlevel.ParkingLot()  # In what is wanted, or which attempts exist.

    def wake(self) -> None:
        """Look for due runs again."""
        self._wake.set()
        self._changes.unpark_all()

    def rearm(self) -> None:
        """Ask the journal again what time will move, and when."""
        self._deadlines.set()

    async def configure(self, max_actors: int | None, queues: dict[str, QueueLimits]) -> None:
        for queue in queues.keys() - self._queues.limits.keys():
            self._queues.remember(queue, (await self._services.journal.ask(c.Starts(queue))).times)
        self.slots, self._queues.limits = _slots(max_actors), queues
        self._unknown_queues.clear()
        self.wake()

    def fence(self) -> None:
        """Kill every attempt, and start none until ``fenced`` is cleared."""
        self.fenced = True
        for attempt in self.attempts.values():
            attempt.fence()

    async def run(self, lapsed: bool = False) -> None:
        """Runs until cancelled. ``lapsed`` means that this host's last lease had run out."""
        for run in (await self._services.journal.ask(c.Held())).runs:
            self._nursery.start_soon(self._recover, run, lapsed)
        self._nursery.start_soon(self._expire)
        self._nursery.start_soon(self.served.keep)
        while True:
            self._wake = trio.Event()
            times = [await self._start_due(), self._queues.next_at()]
            now = self._services.clock()
            if self._backlog and self._starting:
                times.append(now + _STARTING_S / 2)
            soonest = min(
                (max(at, now + _SOONEST_S) for at in times if at is not None), default=None
            )
            await self._services.wait_until(soonest, self._wake)
            await trio.lowlevel.checkpoint_if_cancelled()

    async def _recover(self, run: Run, lapsed: bool) -> None:
        how = c.Release(
            run.number, run.attempt, "the supervisor died", unwatched=True, lapsed=lapsed
        )
        await release(self._services, run, how, urgent=True)
        self.rearm()
        self.wake()

    async def _expire(self) -> None:
        """Deadlines, ranked runs' timers and queues' lines. An attempt watches its own deadline."""
        while True:
            self._deadlines = trio.Event()
            at = (await self._services.journal.ask(c.Expire())).next_at
            await self._services.wait_until(at, self._deadlines)

    # Starting.

    async def _start_due(self) -> float | None:
        """Returns when the next run falls due."""
        recent = trio.current_time() - _STARTING_S
        self._starting = {attempt: at for attempt, at in self._starting.items() if at > recent}
        room = min(self.slots - self._live, self._services.pace - len(self._starting))
        self._backlog = room <= 0
        question = due.question(
            0 if self.draining or self.fenced else room,
            self._services.clock(),
            self._queues,
            self.waiters,
            daemon=self.environment is not None,
            open_gates=self._gates,
            starting=[n for n, each in self.attempts.items() if each.run.status != "running"],
            versions=self.served.catalog.versions,
            live=self._live,
        )
        if question is None:
            return None
        found = await self._services.journal.ask(question)
        started = sum(map(self._start, found.runs))
        self._backlog = len(found.runs) >= question.limit
        if started and (self._backlog or self._queues.limits):
            self.wake()
        self._set_crowded(self._live >= self.slots or (self._crowded and self._backlog))
        return found.next_at

    def _start(self, run: Run) -> bool:
        environment = self._environment_of(run)
        if environment is None or self.fenced or run.number in self.attempts:
            return False
        if self._live >= self.slots or not self._queues.admits(run, self._services.clock()):
            return False
        self._report_unknown_queues(run)
        terms = ClaimTerms(
            self._queues.period_s(run),
            self._queues.limits.get(run.queue),
            self.environment is not None,
        )
        attempt = Attempt(run, self._services, self.served, self._on_notice, terms)
        attempt.crowd(self._crowded)
        self.attempts[run.number] = attempt
        self._starting[attempt] = trio.current_time()
        self._live += 1
        self._queues.enter(run)
        self._review(attempt)
        self._nursery.start_soon(self._attempt, attempt, environment)
        return True

    def _report_unknown_queues(self, run: Run) -> None:
        for queue in {run.queue, *run.queues} - self._queues.limits.keys() - self._unknown_queues:
            is_named = queue and not queue.startswith(GATED)
            if (
                is_named
                and self.environment is not None
                and len(self._unknown_queues) < _UNKNOWN_QUEUES
            ):
                self._unknown_queues.add(queue)
                self._services.log("queue_unknown", queue=queue, run=run.id)

    def _environment_of(self, run: Run) -> Environment | None:
        """None if the run is not to run now."""
        if self.draining:
            return None
        return due.environment_of(run, self.waiters, self.environment, self._gates)

    async def _attempt(self, attempt: Attempt, environment: Environment) -> None:
        entered = attempt.run
        how = await attempt.live(environment, functools.partial(self._on_claim, attempt, entered))
        if how is None:
            self._queues.claimed(entered, None)
        self._live -= 1
        self._queues.leave(entered)
        self._starting.pop(attempt, None)
        if self._backlog or self._crowded or entered.queue:
            self.wake()
        if how is not None:
            urgent = self.draining or attempt.awaited
            run = await release(self._services, attempt.run, how, urgent=urgent)
            # Its exit may have been seen before the notification that it ended, suspended or parked.
            died = (
                how.died and run.deaths and (run.status == "queued" or run.reason == "crash_loop")
            )
            if died:
                self._services.log("actor_died", run=run.id, attempt=how.attempt, cause=how.cause)
            if run.deadline_at or (run.is_ranked and run.is_suspended):
                self.rearm()
            if died and (on_event := self._gates.pop(run.queue, None)):
                on_event(run, "died")
            elif died and run.status == "queued":
                await trio.sleep(backoff_s(run.deaths))
        elif self._services.shared and entered.queue:
            await trio.sleep(_QUEUE_FULL_S)
        del self.attempts[entered.number]
        attempt.over.set()
        self._changes.unpark_all()
        if not attempt.run.ended:
            self.wake()

    def _on_claim(self, attempt: Attempt, entered: Run) -> None:
        self._queues.claimed(entered, self._services.clock())
        if on_event := self._gates.get(entered.queue):
            on_event(attempt.run, "started")
        if not entered.attempt:
            self._on_started(attempt)
        if self._queues.period_s(entered):
            self.wake()

    def _on_notice(self, attempt: Attempt, notice: m.Notice) -> None:
        if notice.kind == "replayed":
            self._on_started(attempt)
        self.waiters.show(attempt.run, notice)

    def _on_started(self, attempt: Attempt) -> None:
        if self._starting.pop(attempt, None) and self._backlog:
            self.wake()

    def _set_crowded(self, crowded: bool) -> None:
        if crowded != self._crowded:
            self._crowded = crowded
            for attempt in self.attempts.values():
                attempt.crowd(crowded)

    # Notifications from the journal.

    def on_change(self, change: replies.Changed) -> None:
        run, attempt = change.run, self.attempts.get(change.run.number)
        if change.topics is not None:
            if change.topics == [GROWN]:
                self.readers.wake(run.number)
            elif change.topics == [PROGRESS]:
                self.waiters.show_progress(run)
            elif change.topics == [REARM]:
                self._report_unknown_queues(run)
                self.rearm()
            elif attempt:
                attempt.notify(change.topics)
            return
        if run.is_ranked and run.is_suspended and not run.process:
            self.rearm()
        if attempt and run.process and not self._services.started(run.process):
            if attempt.run.process and run.attempt > attempt.run.attempt:
                attempt.fence()  # Another host has taken it over.
        elif attempt:
            if run.attempt == 0 or run.process or not attempt.run.process:
                attempt.run = run
            if run.cancelling or (run.ended and not run.process):
                attempt.stop(CANCEL)
        elif run.status != "running" and not run.ended and self._environment_of(run) is not None:
            self.wake()
        if self._services.shared and run.queue in self._queues.limits and run.status != "running":
            self.wake()  # It may have made room.
        if run.ended and (on_event := self._listeners.get(run.queue)):
            on_event(run, "ended")
        self.waiters.settle(run, change)
        if run.status in ("parked", "waiting"):
            for wanted in self.waiters.above(run):  # It may now be blocked by a parked descendant.
                self._nursery.start_soon(self._look_again, wanted.user, wanted.id)

    async def catch_up(self, notify_all: bool = False, polling: bool = False) -> None:
        """A journal may have died between a commit and its notification, or missed another host's."""
        if polling:
            await self.readers.wake_overtaken()
        else:
            self.readers.wake_all()
        if notify_all or not polling:
            self.rearm()
        if notify_all:
            for attempt in self.attempts.values():
                attempt.notify(None)
        unheld = {number: each for number, each in self.attempts.items() if each.process}
        for run in (await self._services.journal.ask(c.Held())).runs:
            unheld.pop(run.number, None)
            self.on_change(replies.Changed(run))
        for attempt in unheld.values():
            if attempt.process:  # This machine was suspended, lease timer too, and lost the run.
                attempt.fence()
        for user, id in list(self.waiters.by_name):
            await self._look_again(user, id)
        self.wake()

    async def _look_up(self, user: str, id: str) -> Run | None:
        found = await self._services.journal.ask(c.Get(user, id))
        self.waiters.learn(found.run, found.awaited)
        if found.awaited:
            self.wake()
        stopped, now = found.blocker or found.run, self._services.clock()
        if not (
            stopped.wakes and (stopped.wake_at or math.inf) <= now
        ):  # An approval's time is up.
            self.waiters.settle(found.run, replies.Changed(stopped, found.end))
        return found.run

    async def _look_again(self, user: str, id: str) -> None:
        with contextlib.suppress(Refused):
            await self._look_up(user, id)

    # What is wanted.

    async def wait(self, user: str, id: str, waiter: Waiter) -> replies.Changed | None:
        """Keep a run moving until it ends or parks, or a run that it waits on parks."""
        run = None
        try:
            with self.waiters.waiting((user, id), waiter):
                if run := await self._look_up(user, id):
                    self._review_family(run)
                    self.waiters.show_progress(run)
                    if run.code.name and self.environment is None and not self._services.shared:
                        self._say_unserved(run, waiter)
                    if run.number not in self.attempts or run.status != "queued":
                        self.wake()
                    await waiter.answered.wait()
                return waiter.answer
        finally:
            if run:
                self._review_family(run)

    def _say_unserved(self, run: Run, waiter: Waiter) -> None:
        if waiter.notify and not waiter.answer:
            waiter.notify(m.Notice("status", f"waiting for a daemon that serves {run.code.name}"))

    def _review_family(self, run: Run) -> None:
        for attempt in self.attempts.values():
            if attempt.run.number == run.number or run.number in attempt.run.ancestors:
                self._review(attempt)

    def _review(self, attempt: Attempt) -> None:
        """Drain an attempt that nobody wants any more, or spare one that is wanted again."""
        attempt.watch(any(waiter.notify for waiter in self.waiters.of(attempt.run)))
        if self._environment_of(attempt.run) is not None:
            attempt.reprieve()
            self._changes.unpark_all()
        elif not attempt.run.ended:
            attempt.stop(DRAIN)

    def open_gate(self, queue: str, on_event: OnEvent) -> None:
        """Let the run of a supervision tree's child start. Its death closes the gate again."""
        self._gates[queue] = self._listeners[queue] = on_event
        self.wake()

    async def close_gate(self, queue: str) -> None:
        self._gates.pop(queue, None)
        for attempt in [each for each in self.attempts.values() if each.run.queue == queue]:
            self._review(attempt)
            self._hurry(attempt)
            await attempt.over.wait()

    async def reload(self) -> None:
        """Let actors whose source or environment has changed finish their steps, and start anew."""
        await self._services.launcher.retire_outdated(self.environment or {})
        for attempt in self.attempts.values():
            if attempt.process and attempt.process.outdated:
                attempt.stop(DRAIN)
                attempt.reprieve()

    async def wait_unwanted(self) -> None:
        """Wait for the attempts that nobody waits for any more."""
        for attempt in list(self.attempts.values()):
            while not attempt.over.is_set() and self._environment_of(attempt.run) is None:
                self._hurry(attempt)
                await self._changes.park()

    def _hurry(self, attempt: Attempt) -> None:
        attempt.awaited = True
        self._services.launcher.hurry_sweeps()

    async def drain(self) -> None:
        self.draining = True
        for attempt in self.attempts.values():
            self._review(attempt)
        await self.wait_unwanted()


def _slots(max_actors: int | None) -> int:
    fds, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    return min(max_actors or _MAX_ACTORS, max(1, (fds - _FDS_SPARE) // _FDS_PER_ACTOR))
