"""The SQL of pruning: finding out what needs a run, and deleting it. It decides nothing.

On a shared store, the store's own methods lock each run that they return. These reads lock nothing
unless they say so, so judging hundreds of runs holds up no other host.
"""

from __future__ import annotations

from collections.abc import Iterator

import msgspec
from msgspec.structs import replace

from actors._journal.core.events import Run
from actors._journal.stores.shared import SharedStore
from actors._journal.stores.store import SEQ_BITS, Store, decode_run, key_range

_EVENT_BYTES = 256  # What an event counts for beside its value.
# Each query matches an index. PostgreSQL's is on the log, because there an index that looked at a
# run's state would slow every step.
_NEEDERS = """SELECT number, state FROM runs WHERE state LIKE '%"needs":%' AND number > ?"""
_NEEDERS_BY_LOG = f"""
SELECT pos >> {SEQ_BITS}, info FROM events
WHERE kind = 'run_started' AND info LIKE '%"needs":%' AND pos >= (?::bigint + 1) << {SEQ_BITS}
"""


class Needer(msgspec.Struct):
    """A run that reads the logs of the same user's runs whose ids are in ``needs``."""

    user: str
    id: str
    needs: tuple[str, ...] = ()


_decode_needer = msgspec.json.Decoder(Needer).decode


def exclude_other_hosts(store: SharedStore) -> None:
    """No other host prunes until this transaction ends."""
    store.execute("SELECT pg_advisory_xact_lock(hashtextextended('perdure prune', 0))")


def runs_before(store: Store, number: int, limit: int) -> list[Run]:
    """Newest first."""
    return _runs(store, "number < ? ORDER BY number DESC LIMIT ?", number, limit)


def run(store: Store, number: int) -> Run | None:
    return next(iter(_runs(store, "number = ?", number)), None)


def unfinished_descendants(store: Store, root: int) -> list[Run]:
    """Of a run that has no parent."""
    return _runs(store, "family = ?", root)


def try_lock(store: SharedStore, numbers: list[int]) -> list[Run]:
    """Lock those of these runs that no other host has locked, and return them, newest first."""
    return _runs(store, "number = ANY(?) ORDER BY number DESC FOR UPDATE SKIP LOCKED", numbers)


def needers_after(store: Store, number: int) -> Iterator[tuple[int, Needer]]:
    """The newer runs that read other runs' logs, each with its number."""
    query = _NEEDERS_BY_LOG if isinstance(store, SharedStore) else _NEEDERS
    for found, text in store.execute(query, (number,)):
        yield found, _decode_needer(text)


def watchers(store: Store, number: int) -> list[int]:
    """The numbers of the runs that wait, or waited, for this one's end."""
    return [x for (x,) in store.execute("SELECT watcher FROM watchers WHERE run = ?", (number,))]


def marks(store: Store, number: int) -> dict[str, str]:
    """The marks that belong to a run."""
    return dict(iter(store.execute("SELECT key, value FROM marks WHERE run = ?", (number,))))


def delete_run(store: Store, number: int) -> None:
    """Delete all of a run but its log."""
    store.execute("DELETE FROM runs WHERE number = ?", (number,))
    for table in ("outputs", "marks", "watchers", "items", "spares"):
        store.execute(f"DELETE FROM {table} WHERE run = ?", (number,))
    store.unwatch(number)


def delete_events(store: Store, number: int, most_bytes: int) -> int:
    """Delete a log from its start, and stop after the event that reaches ``most_bytes``.

    Returns the bytes deleted. Only if they are fewer than ``most_bytes`` is the log sure to be gone.
    """
    start, end = key_range(number)
    sizes = store.execute(
        "SELECT pos, length(value) FROM events WHERE pos > ? AND pos < ? ORDER BY pos LIMIT ?",
        (start, end, most_bytes // _EVENT_BYTES + 1),
    )
    deleted = 0
    for pos, size in list(sizes):
        if (deleted := deleted + _EVENT_BYTES + (size or 0)) >= most_bytes:
            end = pos + 1
            break
    store.execute("DELETE FROM events WHERE pos > ? AND pos < ?", (start, end))
    return deleted


def _runs(store: Store, where: str, *parameters: object) -> list[Run]:
    rows = store.execute(f"SELECT number, state FROM runs WHERE {where}", parameters)
    return [replace(decode_run(state), number=number) for number, state in rows]
