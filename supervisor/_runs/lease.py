"""A host's standing among those that share a store: its lease, and its watch on the others."""

from __future__ import annotations

import itertools
import math
import time
from typing import TYPE_CHECKING

import trio

from actors._journal.core.commands import Reap, Renew
from supervisor._control.log import log
from supervisor._runs.journal_process import JournalProcess

if TYPE_CHECKING:
    from supervisor._runs.scheduler import Scheduler

_RENEW_AFTER = 0.2  # Shares of the lease.
_TRUST_FOR = 0.8  # The rest is for killing the actors and their descendants.
_POLL_S = 1.0
_NOTIFY_EVERY = 5  # Polls.
_RESIGN_S = 1.0


class Lease:
    """The lease is counted from before it was asked for, so it ends here before it does in the
    database, whatever the two clocks say."""

    def __init__(
        self, journal: JournalProcess, scheduler: Scheduler, length_s: float, daemon: bool
    ) -> None:
        self._daemon = daemon
        self._journal, self._scheduler, self._length_s = journal, scheduler, length_s
        self._good_until = -math.inf
        self._life = trio.CancelScope()
        self._renewed = trio.lowlevel.ParkingLot()
        scheduler.fenced = True

    async def keep(self) -> None:
        """Runs the scheduler, too, once it is known whether the last lease had lapsed."""
        lapsed = await self._renew(first=True)
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self._scheduler.run, lapsed)
            nursery.start_soon(self._guard)
            nursery.start_soon(self._poll)
            with self._life:
                while True:
                    spent_s = (_TRUST_FOR - _RENEW_AFTER) * self._length_s
                    await trio.sleep_until(self._good_until - spent_s)
                    await self._renew(first=False)

    async def resign(self) -> None:
        """With no actor left, there is nothing for the other hosts to wait out."""
        if not self._scheduler.attempts:
            self._life.cancel()
            with trio.move_on_after(_RESIGN_S):
                await self._journal.ask(Renew(0))

    async def _renew(self, *, first: bool) -> bool:
        until = trio.current_time() + _TRUST_FOR * self._length_s
        reply = await self._journal.ask(Renew(self._length_s, first, self._daemon))
        self._check()
        self._good_until = until
        self._renewed.unpark_all()
        if self._scheduler.fenced and trio.current_time() < until:
            if not first:
                log("lease_regained")
            self._scheduler.fenced = False
            self._scheduler.wake()
        return reply.lapsed

    async def _guard(self) -> None:
        while True:
            self._check()
            with trio.move_on_at(math.inf if self._scheduler.fenced else self._good_until):
                await self._renewed.park()

    def _check(self) -> None:
        if trio.current_time() >= self._good_until and not self._scheduler.fenced:
            log("lease_lost", actors=len(self._scheduler.attempts))
            self._scheduler.fence()

    async def _poll(self) -> None:
        """Polling alone is correct. Notifications from other hosts only cut the delay."""
        for count in itertools.count():
            expiry = (await self._journal.ask(Reap())).next_at or math.inf
            await self._scheduler.catch_up(notify_all=count % _NOTIFY_EVERY == 0, polling=True)
            await trio.sleep(max(min(expiry - time.time(), _POLL_S), 0.01))
