"""Queries for showing a store to people. The journal itself needs none of them.

Each only reads, runs on either engine, and needs an open transaction.
"""

from __future__ import annotations

from collections.abc import Sequence

from actors._journal.core.events import Event, Kind, Run, Status
from actors._journal.stores.filter import ANY, Filter
from actors._journal.stores.shared import SharedStore
from actors._journal.stores.store import SEQ_BITS, Store

MOST_SCANNED = 100_000  # Runs, where no index has the answer.


def outline(
    store: Store, number: int, after: int, through: int, kinds: Sequence[Kind] = ()
) -> list[Event]:
    """A run's events with ``after < seq <= through``, oldest first.

    Their values, which may be large, are left out.
    """
    base = number << SEQ_BITS
    only = f" AND kind IN ({', '.join('?' * len(kinds))})" if kinds else ""
    rows = store.execute(
        "SELECT kind, step, name, info, pos, time FROM events"
        f" WHERE pos > ? AND pos <= ?{only} ORDER BY pos",
        (base + after, base + through, *kinds),
    )
    return [
        Event(kind, step, name, 0, None, info, pos - base, time)
        for kind, step, name, info, pos, time in rows
    ]


def count_by_status(store: Store, user: str | None, where: Filter = ANY) -> dict[Status, int]:
    """How many runs of one user, or of everyone, are stored with each status.

    The filter's own statuses are ignored.
    """
    terms, given = where.as_sql(None)
    if user is not None:  # Nothing is sorted by number here, so its index helps.
        terms, given = f"{terms} AND tenant = ?", [*given, user]
    rows = store.execute(f"SELECT status, count(*) FROM runs WHERE {terms} GROUP BY status", given)
    return dict(iter(rows))


def is_chosen(store: Store, run: Run, user: str | None, where: Filter) -> bool:
    """Whether ``count_by_status`` counts the run."""
    terms, given = where.as_sql(user)
    query = f"SELECT number FROM runs WHERE number = ? AND {terms}"
    return bool(_runs(store, query, [run.number, *given]))


def last_failed(store: Store, user: str | None, limit: int) -> list[Run]:
    """The latest to end first, among the ``MOST_SCANNED`` failed runs that began last."""
    terms, given = ANY.as_sql(user)
    failed = f"SELECT number FROM runs WHERE status = 'failed' AND {terms} ORDER BY number DESC"
    log = f"pos > number * {1 << SEQ_BITS} AND pos < (number + 1) * {1 << SEQ_BITS}"
    ended = f"SELECT time FROM events WHERE {log} ORDER BY pos DESC LIMIT 1"
    query = f"SELECT number FROM ({failed} LIMIT ?) AS failed ORDER BY ({ended}) DESC, number DESC"
    return _runs(store, f"{query} LIMIT ?", [*given, MOST_SCANNED, limit])


def last_by_id(store: Store, user: str, prefix: str, length: int, limit: int) -> list[Run]:
    """The runs whose ids have this prefix and this length, from the greatest id down."""
    beyond = prefix[:-1] + chr(ord(prefix[-1]) + 1)
    where = "tenant = ? AND id >= ? AND id < ? AND length(id) = ?"
    query = f"SELECT number FROM runs WHERE {where} ORDER BY id DESC LIMIT ?"
    return _runs(store, query, [user, prefix, beyond, length, limit])


def count_by_lane(store: Store, status: Status) -> dict[str, int]:
    """How many runs of each lane have a status. It counts at most ``MOST_SCANNED`` in all."""
    found = "SELECT lane FROM runs WHERE status = ? LIMIT ?"
    query = f"SELECT lane, count(*) FROM ({found}) AS found GROUP BY lane"
    return dict(iter(store.execute(query, [status, MOST_SCANNED])))


def queued_in(store: Store, queue: str, user: str | None, limit: int) -> list[Run]:
    """The oldest runs that are queued in a queue. See ``core.lanes`` for what follows its name."""
    terms, given = ANY.as_sql(user)
    where = f"status = 'queued' AND substr(lane, 1, {len(queue) + 1}) IN (?, ?, ?) AND {terms}"
    query = f"SELECT number FROM runs WHERE {where} ORDER BY number LIMIT ?"
    return _runs(store, query, [queue, f"{queue}\t", f"{queue}\n", *given, limit])


def possible_orphans(store: Store) -> list[Run]:
    """The runs whose process may be gone: those that this host holds, and those of dead hosts."""
    runs = store.held()
    if isinstance(store, SharedStore):
        query = "SELECT number FROM runs WHERE status = 'running' AND holder <> ALL(?)"
        rows = list(store.execute(query, [[store.host, *store.leases()]]))
        runs += filter(None, (store.run(number) for (number,) in rows))
    return runs


def _runs(store: Store, query: str, given: Sequence[object]) -> list[Run]:
    """Those whose numbers a query selects."""
    numbers = [number for (number,) in store.execute(query, given)]
    return [*filter(None, map(store.run, numbers))]
