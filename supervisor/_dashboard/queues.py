"""Each queue's limits, and the runs and calls that hold or await a place in it."""

from __future__ import annotations

from collections import Counter, defaultdict

import msgspec

from actors._journal.core import lanes
from actors._journal.core.events import GATED, Run, Status
from actors._journal.handlers import offers
from actors._journal.handlers.places import paused_until
from actors._journal.stores import places, queries
from actors._journal.stores.address import Address
from actors._journal.stores.filter import Filter
from actors._journal.stores.places import State
from actors._journal.stores.store import Store
from supervisor._dashboard.parameters import Json, ListQuery
from supervisor._views import shapes
from supervisor._views.reader import Reader

_QUEUES = 200
_NAMED = 5
_RUNNING = 10_000


def page(address: Address, query: ListQuery) -> Json:
    """A limit is shared, so the counts are of every user. Only ``query.user``'s runs are named."""
    if not address.exists():
        return {"queues": [], "more": 0, "is_cut": False}
    reader = Reader(address, "")
    with reader.reading() as store:
        limits, (running, waiting) = offers.queues(store), _runs_by_queue(reader, store)
        with_calls = places.queues(store) if store.format > 1 else []
        idle = _count(store, "waiting") + _count(store, "parked")
        found = {*limits, *running, *waiting, *idle, *with_calls}
        names = sorted(name for name in found if name and not name.startswith(GATED))
        rows = []
        for name in names[:_QUEUES]:
            until = paused_until(store, name)
            oldest = queries.queued_in(store, name, query.user, _NAMED) if waiting[name] else []
            has_calls = name in with_calls
            held, in_line = [State.HELD] * has_calls, [State.OFFERED, State.WAITING] * has_calls
            rows.append(
                {
                    "name": name,
                    "limits": msgspec.to_builtins(limits.get(name)),
                    "paused_until": shapes.moment(until) if until > reader.clock() else None,
                    "running": _runs(len(running[name]), running[name], query.user),
                    "waiting": _runs(waiting[name], oldest, query.user),
                    "idle": idle[name],
                    "calls_running": _calls(store, name, held, query.user),
                    "calls_waiting": _calls(store, name, in_line, query.user),
                }
            )
    is_cut = max(waiting.total(), idle.total()) >= queries.MOST_SCANNED
    return {"queues": rows, "more": len(names) - len(rows), "is_cut": is_cut}


def _runs_by_queue(reader: Reader, store: Store) -> tuple[dict[str, list[Run]], Counter[str]]:
    """Those that run, oldest first, and how many wait."""
    running, waiting = defaultdict[str, list[Run]](list), _count(store, "queued")
    for run in reversed(store.runs(None, 0, _RUNNING, Filter(("running",)))):
        if reader.status_of(store, run) == "running":
            running[run.queue].append(run)
        else:
            waiting[run.queue] += 1
    return running, waiting


def _count(store: Store, status: Status) -> Counter[str]:
    counts = Counter[str]()
    for lane, count in queries.count_by_lane(store, status).items():
        counts[lanes.parse(lane).queue] += count
    return counts


def _runs(count: int, runs: list[Run], user: str | None) -> Json:
    named = [{"id": run.id, "user": run.user} for run in runs if user in (None, run.user)]
    return {"count": count, "named": named[:_NAMED]}


def _calls(store: Store, queue: str, states: list[State], user: str | None) -> Json:
    first = [place for state in states for place in places.first(store, queue, state, _NAMED)]
    named = [
        {"id": run.id, "user": run.user, "step": place.step}
        for place in first
        if (run := store.run(place.run)) and user in (None, run.user)
    ]
    return {"count": sum(places.count(store, queue, x) for x in states), "named": named[:_NAMED]}
