"""The SQL that the telemetry exporter needs. Each function needs an open transaction."""

from __future__ import annotations

import time
from collections.abc import Iterable

from actors._journal.stores.store import Store

_TRY_LOCK = "SELECT pg_try_advisory_lock(hashtextextended('perdure telemetry', 0))"
# The server ends the session of a host that is frozen or cut off, which frees its lock.
_LIMIT_SILENCE = """
SELECT set_config(name, '60s', false) FROM pg_settings
WHERE name IN ('idle_session_timeout', 'idle_in_transaction_session_timeout')
"""
# A transaction that has drawn a run's number holds a lock on the sequence until it ends.
_NUMBERING = """
SELECT virtualtransaction FROM pg_locks
WHERE relation = pg_get_serial_sequence('runs', 'number')::regclass
AND database = (SELECT oid FROM pg_database WHERE datname = current_database())
"""
_SETTLE_S = 5.0


def numbered_marks(store: Store, prefix: str) -> list[str]:
    """The values of the marks whose key is ``prefix`` and then a number."""
    query = "SELECT value FROM marks WHERE key >= ? AND key < ?"
    return [text for (text,) in store.execute(query, (f"{prefix}0", f"{prefix}:"))]  # ":" is "9"+1.


def run_numbers(store: Store, after: int, through: int, limit: int) -> list[int]:
    """Oldest first."""
    query = "SELECT number FROM runs WHERE number > ? AND number <= ? ORDER BY number LIMIT ?"
    return [number for (number,) in store.execute(query, (after, through, limit))]


# The rest is for PostgreSQL alone.


def try_lock(store: Store) -> bool:
    """Whether this connection is now the store's one exporter. It stays so until it closes."""
    store.execute(_LIMIT_SILENCE)
    ((held,),) = store.execute(_TRY_LOCK)
    return bool(held)


def save_marks(store: Store, marks: Iterable[tuple[str, str]]) -> None:
    """Write through a reader's connection. This must come first in its transaction."""
    store.execute("SET TRANSACTION READ WRITE")
    for key, value in marks:
        store.set_mark(key, value)


def settled_number(store: Store) -> int:
    """A number at or below which no new run will appear after this transaction.

    Runs commit out of the order of their numbers, so this waits for those that are being made.
    """
    ((newest,),) = store.execute("SELECT max(number) FROM runs")
    open_ones, deadline = set(store.execute(_NUMBERING)), time.monotonic() + _SETTLE_S
    while open_ones:
        if time.monotonic() > deadline:
            raise TimeoutError("a transaction that starts a run has not ended")
        time.sleep(0.01)
        open_ones &= set(store.execute(_NUMBERING))
    return int(newest or 0)
