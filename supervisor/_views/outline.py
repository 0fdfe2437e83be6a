"""A run's events without their values, which may be large."""

from __future__ import annotations

from collections.abc import Sequence

from actors._journal.core.events import Event
from actors._journal.stores.store import Store

_SEQ_BITS = 32


def read(
    store: Store, number: int, after: int, through: int, kinds: Sequence[str] = ()
) -> list[Event]:
    """Those with ``after < seq <= through``, oldest first."""
    base = number << _SEQ_BITS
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
