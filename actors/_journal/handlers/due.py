"""Finding the runs that a supervisor may start now."""

from __future__ import annotations

import functools
import heapq
import itertools
import math
from collections import Counter, defaultdict
from collections.abc import Iterator

from actors._journal.core import commands as c
from actors._journal.core import lanes
from actors._journal.core.commands import Request
from actors._journal.core.events import GATED, Run
from actors._journal.core.replies import DueRuns
from actors._journal.core.served import Offer
from actors._journal.handlers import hosts, offers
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
        return offers.live(self._store)

    def among(self, numbers: list[int]) -> list[Run]:
        query = self._query
        # Relatives that nobody waits for must not crowd out those that someone does.
        limit = query.limit + _RELATIVES * bool(query.roots)
        runs, soonest = self._store.due_among(numbers, query.roots, query.skip, self._now, limit)
        self.times += [soonest] if soonest else []
        runs.sort(key=_rank)
        return runs if query.roots else runs[:limit]

    def in_lanes(self) -> list[Run]:
        store, runs = self._store, list[Run]()
        taken = Counter[str]()  # From the ranked lanes of each stem.
        found = store.lane_from("")
        while found:
            text, first_at = found
            room = self._room(lane := lanes.parse(text))
            if not lane.level:
                runs += self._from(text, first_at, room)
                following = lanes.after(text)
            elif taken[lane.stem] < room:
                more = self._from_groups(lane, room)
                runs, following = runs + more, lanes.past(lane.level)
                taken[lane.stem] += len(more)
            else:  # Lower priorities need not be looked at.
                following = lanes.past(lane.stem)
            found = store.lane_from(following)
        return _in_turn(runs, self._query.last_groups)[: self._query.limit]

    def _from(self, lane: str, first_at: float, room: int) -> list[Run]:
        runs: list[Run] = []
        soonest: float | None = first_at if room else None
        if room and first_at <= self._now:
            runs, soonest = self._store.due_in(lane, self._query.skip, self._now, room)
        self.times += [soonest] if soonest else []
        return runs

    def _from_groups(self, lane: lanes.Lane, room: int) -> list[Run]:
        """From the next groups to have a turn. However many groups wait, it reads only those."""
        query, runs, groups = self._query, list[Run](), 0
        limits, live = query.queues.get(lane.queue), query.groups.get(lane.queue, {})
        last = query.last_groups.get(lanes.turn_key(lane.queue, lane.priority), "")
        for text, first_at in self._round(lane.level, last):
            group = lanes.group_of(text)
            left = ((group and limits and limits.per_group) or math.inf) - live.get(group, 0)
            more = self._from(text, first_at, int(max(min(left, room), 0)))
            runs += more
            if (groups := groups + bool(more)) == room:
                break
        return runs

    def _round(self, level: str, last: str) -> Iterator[tuple[str, float]]:
        """The lanes of one priority, from the group after ``last`` round to that one."""
        turn = lanes.after(level + last)
        for start, stop in ((turn, lanes.past(level)), (level, turn)):
            while (found := self._store.lane_from(start)) and found[0] < stop:
                yield found
                start = lanes.after(found[0])

    def _room(self, lane: lanes.Lane) -> int:
        query = self._query
        if lane.name and lane.name not in query.versions:
            return 0
        # If no host is left that might replay them, this one takes them, and they park.
        is_unfit = query.versions.get(lane.name) in lane.unfit
        if is_unfit and offers.hosts_for(self._offers, lane.name, lane.unfit):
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
                able &= offers.hosts_for(self._offers, run.code.name, run.unfit)
            if run.queue.startswith(GATED) or (run.wake_at or 0) < self._now - _FIRST_CHOICE_S:
                able.clear()
            best = min([store.host, *sorted(able)], key=lambda host: (used[host] + 1) / slots[host])
            used[best] += 1
            ours += [run] * (best == store.host)
        return ours


def _rank(run: Run) -> tuple[int, float, int]:
    return -run.priority, run.wake_at or 0, run.number


def _in_turn(runs: list[Run], last_groups: dict[str, str]) -> list[Run]:
    """Higher priorities first. Within one, a queue's groups take turns, each with its oldest run."""
    queues = defaultdict[str, list[tuple[tuple[int, int, bool, str], Run]]](list)
    seen = defaultdict[object, Iterator[int]](itertools.count)
    for run in sorted(runs, key=_rank):
        round = next(seen[run.queue, run.priority, run.group])
        has_just_gone = run.group <= last_groups.get(lanes.turn_key(run.queue, run.priority), "")
        queues[run.queue].append(((-run.priority, round, has_just_gone, run.group), run))
    lines = ([run for _, run in sorted(line, key=lambda x: x[0])] for line in queues.values())
    return list(heapq.merge(*lines, key=_rank))
