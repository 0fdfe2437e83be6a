"""The SQL of the places in a queue that tries and model calls wait for and hold."""

from __future__ import annotations

import enum
from typing import NamedTuple

from actors._journal.stores.store import Store


class State(enum.IntEnum):
    WAITING = 0
    OFFERED = 1  # It is kept for its step, whose run may first have to start.
    HELD = 2


class Place(NamedTuple):
    run: int
    step: str
    queue: str
    state: int
    since: float  # When it began to wait, or was offered.


_SELECT = f"SELECT {', '.join(Place._fields)} FROM places"


def add(store: Store, number: int, step: str, queue: str, priority: int, now: float) -> None:
    row = (number, step, queue, int(State.WAITING), -priority, now)
    store.insert_rows("places", "run, step, queue, state, rank, since", [row])


def set_state(store: Store, place: Place, state: State, since: float) -> None:
    update = "UPDATE places SET state = ?, since = ? WHERE run = ? AND step = ?"
    store.execute(update, (int(state), since, place.run, place.step))


def drop(store: Store, place: Place) -> None:
    store.execute("DELETE FROM places WHERE run = ? AND step = ?", (place.run, place.step))


def of_run(store: Store, number: int) -> list[Place]:
    return [Place(*row) for row in store.execute(f"{_SELECT} WHERE run = ?", [number])]


def of_step(store: Store, number: int, step: str) -> Place | None:
    rows = list(store.execute(f"{_SELECT} WHERE run = ? AND step = ?", (number, step)))
    return Place(*rows[0]) if rows else None


def first(store: Store, queue: str, state: State, limit: int) -> list[Place]:
    """In the order of their turns."""
    query = f"{_SELECT} WHERE queue = ? AND state = ? ORDER BY rank, since, run, step LIMIT ?"
    return [Place(*row) for row in store.execute(query, (queue, int(state), limit))]


def count(store: Store, queue: str, state: State) -> int:
    query = "SELECT count(*) FROM places WHERE queue = ? AND state = ?"
    ((found,),) = store.execute(query, (queue, int(state)))
    return int(found)


def queues(store: Store) -> list[str]:
    """Those in which any place is wanted. It reads one row for each."""
    found = [""]
    while rows := list(
        store.execute("SELECT queue FROM places WHERE queue > ? ORDER BY queue LIMIT 1", found[-1:])
    ):
        found.append(rows[0][0])
    return found[1:]


def recent_starts(store: Store, key: str, after: float) -> tuple[int, float | None]:
    """How many there have been since then, and the time of the first."""
    query = "SELECT count(*), min(at) FROM starts WHERE queue = ? AND at > ?"
    ((number, first_at),) = store.execute(query, (key, after))
    return number, first_at
