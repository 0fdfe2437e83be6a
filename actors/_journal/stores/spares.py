"""The SQL of a successor's spares, which ``core.retry_plan`` explains. Each is taken once."""

from __future__ import annotations

from collections.abc import Sequence

import msgspec

from actors._journal.core.events import Event
from actors._journal.core.retry_plan import BY_KEY, UNSUCCESSFUL, Spare
from actors._journal.stores.store import Store

_COLUMNS = "run, match, at, child, events"
_decode = msgspec.msgpack.Decoder(list[Event]).decode


def add(store: Store, number: int, spares: Sequence[Spare]) -> None:
    encode = msgspec.msgpack.encode
    rows = [(number, each.match, at, 0, encode(each.events)) for at, each in enumerate(spares)]
    store.insert_rows("spares", _COLUMNS, rows)


def add_child(store: Store, number: int, match: str, child: int) -> None:
    store.insert_rows("spares", _COLUMNS, [(number, match, _next(store, number), child, None)])


def add_children(store: Store, number: int, source: int, step: str, match: str) -> None:
    """Those of one of the source's batches. ``match`` lacks the digest of each one's input."""
    ending = "CASE status WHEN 'completed' THEN '' ELSE ? END"
    store.execute(
        f"INSERT INTO spares ({_COLUMNS}) SELECT ?, ? || digest || {ending}, ? + at, child, NULL"
        " FROM items JOIN runs ON number = child WHERE run = ? AND step = ?",
        (number, match, UNSUCCESSFUL, _next(store, number), source, step),
    )


def by_key(store: Store, number: int) -> list[Spare]:
    query = "SELECT match, events FROM spares WHERE run = ? AND substr(match, 1, 1) = ?"
    return [Spare(match, _decode(data)) for match, data in store.execute(query, (number, BY_KEY))]


def pass_on(store: Store, number: int, source: int) -> None:
    """Those that the source never came to, apart from the ones ``by_key``."""
    store.execute(
        f"INSERT INTO spares ({_COLUMNS}) SELECT ?, match, ? + at, child, events FROM spares"
        " WHERE run = ? AND substr(match, 1, 1) <> ?",
        (number, _next(store, number), source, BY_KEY),
    )


def any_left(store: Store, number: int) -> bool:
    return bool(list(store.execute("SELECT 1 FROM spares WHERE run = ? LIMIT 1", [number])))


def take(store: Store, number: int, match: str) -> tuple[int, list[Event]]:
    """The oldest spare's child or its events, or neither."""
    oldest = "SELECT min(at) FROM spares WHERE run = ? AND match = ?"
    where = f"run = ? AND match = ? AND at = ({oldest})"
    query = f"DELETE FROM spares WHERE {where} RETURNING child, events"
    for child, data in list(store.execute(query, (number, match) * 2)):
        return child, _decode(data) if data else []
    return 0, []


def take_child(store: Store, number: int, match: str) -> int:
    """One that completed comes first, since the code may itself have run a failed item again."""
    return take(store, number, match)[0] or take(store, number, match + UNSUCCESSFUL)[0]


def _next(store: Store, number: int) -> int:
    ((last,),) = store.execute("SELECT max(at) FROM spares WHERE run = ?", [number])
    return 0 if last is None else int(last) + 1
