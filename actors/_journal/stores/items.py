"""The SQL of batches: a row for each item, with its input until it has a child."""

from __future__ import annotations

import enum
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from actors._journal.stores.store import Store


class State(enum.IntEnum):
    PENDING = 0
    LIVE = 1
    ENDED = 2


class Item(NamedTuple):
    at: int  # Its place in the batch.
    digest: int
    input: bytes | None
    child: int = 0  # If it is pending, that of an earlier try.
    state: int = State.PENDING.value
    error: str = ""  # Why it could have no child.


_FIELDS = ", ".join(Item._fields)
_WITH_CHILDREN = "FROM items JOIN runs ON number = child WHERE run = ? AND step = ?"


def add(store: Store, number: int, step: str, items: Sequence[Item]) -> None:
    store.insert_rows("items", f"run, step, {_FIELDS}", [(number, step, *each) for each in items])


def read(store: Store, number: int, step: str, first: int, limit: int) -> list[Item]:
    query = (
        f"SELECT {_FIELDS} FROM items WHERE run = ? AND step = ? AND at >= ? ORDER BY at LIMIT ?"
    )
    return [Item(*row) for row in store.execute(query, (number, step, first, limit))]


def next_pending(store: Store, number: int, step: str, first: int) -> Item | None:
    where = f"run = ? AND step = ? AND at >= ? AND state = {State.PENDING} ORDER BY at LIMIT 1"
    rows = store.execute(f"SELECT {_FIELDS} FROM items WHERE {where}", (number, step, first))
    return next((Item(*row) for row in list(rows)), None)


def set_started(store: Store, number: int, step: str, item: Item) -> None:
    store.execute(
        "UPDATE items SET input = NULL, child = ?, state = ?, error = ?"
        " WHERE run = ? AND step = ? AND at = ?",
        (item.child, int(item.state), item.error, number, step, item.at),
    )


def set_ended(store: Store, child: int) -> list[tuple[int, str]]:
    """Returns the run and the step of each batch that waited for this child."""
    where = f"child = ? AND state = {State.LIVE} RETURNING run, step"
    return list(store.execute(f"UPDATE items SET state = {State.ENDED} WHERE {where}", [child]))


def live_children(store: Store, number: int) -> list[int]:
    where = f"run = ? AND state = {State.LIVE}"
    query = f"SELECT child FROM items {store.using('items_live')} WHERE {where}"
    return [child for (child,) in store.execute(query, [number])]


def children(store: Store, number: int, steps: Iterable[str]) -> list[str]:
    """Their ids."""
    query = f"SELECT id {_WITH_CHILDREN} ORDER BY at"
    return [id for step in sorted(steps) for (id,) in store.execute(query, (number, step))]


def unsuccessful_children(store: Store, number: int, step: str) -> list[int]:
    query = f"SELECT child {_WITH_CHILDREN} AND status <> 'completed'"
    return [child for (child,) in store.execute(query, (number, step))]
