"""Queries for showing a store to people. The journal itself needs none of them.

Each only reads, runs on either engine, and needs an open transaction.
"""

from __future__ import annotations

from collections.abc import Sequence

from actors._journal.core.events import Event, Kind, Run, Status
from actors._journal.stores.shared import SharedStore
from actors._journal.stores.store import SEQ_BITS, Store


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


def count_by_status(store: Store, user: str | None) -> dict[Status, int]:
    """How many runs of one user, or of everyone, are stored with each status."""
    where, given = ("", []) if user is None else ("WHERE tenant = ?", [user])
    rows = store.execute(f"SELECT status, count(*) FROM runs {where} GROUP BY status", given)
    return dict(iter(rows))


def possible_orphans(store: Store) -> list[Run]:
    """The runs whose process may be gone: those that this host holds, and those of dead hosts."""
    runs = store.held()
    if isinstance(store, SharedStore):
        query = "SELECT number FROM runs WHERE status = 'running' AND holder <> ALL(?)"
        rows = list(store.execute(query, [[store.host, *store.leases()]]))
        runs += filter(None, (store.run(number) for (number,) in rows))
    return runs
