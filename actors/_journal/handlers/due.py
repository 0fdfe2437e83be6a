"""Finding the runs that a supervisor may start now."""

from __future__ import annotations

import functools
from collections import Counter

from actors._journal.core import commands as c
from actors._journal.core import lanes
from actors._journal.core.commands import Request
from actors._journal.core.events import GATED, Run
from actors._journal.core.replies import DueRuns
from actors._journal.core.served import Offer
from actors._journal.handlers import apps, hosts
from actors._journal.handlers.transaction import Transaction
from actors._journal.stores.shared import SharedStore

_RELATIVES = 10_000
_FIRST_CHOICE_S = 0.5  # How long a run is left for a host that has more room.
_LOOK_AGAIN_S = 0.05


def due(txn: Transaction, command: c.Due, request: Request) -> DueRuns:
    search, store = _Search(txn, command), txn.store
    runs = search.in_lanes() if command.among is None else search.among(command.among)
    if isinstance(store, SharedStore) and runs and command.among is None:
        runs = search.won_from_other_hosts(store, runs)
    return DueRuns(request.op, runs, txn.local(min(search.times, default=None)))


class _Search:
    def __init__(self, txn: Transaction, query: c.Due) -> None:
        self.times: list[float] = []  # At each, another search may find more.
        if isinstance(txn.store, SharedStore):
            query, self.times = hosts.narrowed(txn, query)
        self._store, self._now, self._query = txn.store, txn.now, query

    @functools.cached_property
    def _offers(self) -> dict[str, Offer]:
        return apps.offers(self._store)

    def among(self, numbers: list[int]) -> list[Run]:
        query = self._query
        # Relatives that nobody waits for must not crowd out those that someone does.
        limit = query.limit + _RELATIVES * bool(query.roots)
        runs, soonest = self._store.due_among(numbers, query.roots, query.skip, self._now, limit)
        self.times += [soonest] if soonest else []
        runs.sort(key=_longest_overdue)
        return runs if query.roots else runs[:limit]

    def in_lanes(self) -> list[Run]:
        query, store = self._query, self._store
        runs: list[Run] = []
        found = store.lane_from("")
        while found:
            lane, first_at = found
            if room := self._room(lanes.parse(lane)):
                soonest: float | None = first_at
                if first_at <= self._now:
                    more, soonest = store.due_in(lane, query.skip, self._now, room)
                    runs += more
                self.times += [soonest] if soonest else []
            found = store.lane_from(f"{lane}\1")
        return sorted(runs, key=_longest_overdue)[: query.limit]

    def _room(self, lane: lanes.Lane) -> int:
        query = self._query
        if lane.name and lane.name not in query.versions:
            return 0
        # If no host is left that might replay them, this one takes them, and they park.
        is_unfit = query.versions.get(lane.name) in lane.unfit
        if is_unfit and apps.hosts_for(self._offers, lane.name, lane.unfit):
            return 0
        return query.rooms.get(lane.queue_key, query.limit * (not lane.queue_key.startswith(GATED)))

    def won_from_other_hosts(self, store: SharedStore, runs: list[Run]) -> list[Run]:
        ours = self._share(store, runs) if len(self._offers) > 1 else runs
        won = store.bid(ours) if ours else []
        if len(won) < len(runs):  # There may be more behind those, or their host may not take them.
            self.times.append(self._now + _LOOK_AGAIN_S)
        return won

    def _share(self, store: SharedStore, runs: list[Run]) -> list[Run]:
        """Each run is for the host that would then be using the least part of its slots."""
        slots = {host: offer.slots for host, offer in self._offers.items() if offer.slots}
        if store.host not in slots:
            return runs
        used = Counter(store.held_by_host())
        used[store.host] = self._query.live
        ours = []
        for run in runs:
            able = slots.keys() - store.lacking(run).keys()
            if run.code.name:
                able &= apps.hosts_for(self._offers, run.code.name, run.unfit)
            if run.queue.startswith(GATED) or (run.wake_at or 0) < self._now - _FIRST_CHOICE_S:
                able.clear()
            best = min([store.host, *sorted(able)], key=lambda host: (used[host] + 1) / slots[host])
            used[best] += 1
            ours += [run] * (best == store.host)
        return ours


def _longest_overdue(run: Run) -> tuple[float, int]:
    return run.wake_at or 0, run.number
