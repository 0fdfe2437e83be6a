"""A store as whole tables, in the columns that every engine has."""

from __future__ import annotations

from collections.abc import Generator, Iterable
from typing import Any, NamedTuple

from actors._journal.stores.store import EVENT_COLUMNS, Store

Row = tuple[Any, ...]


class Table(NamedTuple):
    name: str
    columns: str
    order: str  # {bytewise} makes text sort alike in every engine.
    since: int = 1  # The first format that has the table.


# Hosts' leases, and what code they lack, describe the hosts and are no part of the data.
TABLES = (
    Table(
        "runs",
        "number, tenant, id, actor, created, status, due_at, held, lane, family, expires_at, state",
        "number",
    ),
    Table("events", EVENT_COLUMNS, "pos"),
    Table("watchers", "run, watcher", "run, watcher"),
    Table("marks", "key, value, run", "key"),
    Table("starts", "queue, at", "at, queue {bytewise}"),
    Table("outputs", "run, data", "run"),
    Table("pieces", "run, step, at, text", "run, step {bytewise}, at", since=2),
    Table("places", "run, step, queue, state, rank, since", "run, step", since=2),
    Table("items", "run, step, at, digest, child, state, error, input", "run, step, at", since=2),
    Table("spares", "run, match, at, child, events", "run, match, at", since=2),
)


class Tables:
    """Of a SQLite store. Every method needs an open transaction."""

    def __init__(self, store: Store) -> None:
        self.store = store

    def present(self) -> list[Table]:
        """Those that the store's format has."""
        return [table for table in TABLES if table.since <= self.store.format]

    def exclude_writers(self) -> None:
        """Until the transaction ends, of which this must be the start. Here, file locks do it."""

    def rows(self, table: Table) -> Generator[Row]:
        order = table.order.format(bytewise="")
        yield from self.store.execute(f"SELECT {table.columns} FROM {table.name} ORDER BY {order}")

    def load(self, table: Table, rows: Iterable[Row]) -> None:
        places = ", ".join("?" for _ in table.columns.split(","))
        insert = f"INSERT INTO {table.name} ({table.columns}) VALUES ({places})"
        for row in rows:
            self.store.execute(insert, row)

    def last_number(self) -> int:
        """The highest that any run has had, which a pruned one may have."""
        rows = list(self.store.execute("SELECT seq FROM sqlite_sequence WHERE name = 'runs'"))
        return int(rows[0][0]) if rows else 0

    def set_last_number(self, number: int) -> None:
        self.store.execute("DELETE FROM sqlite_sequence WHERE name = 'runs'")
        self.store.execute("INSERT INTO sqlite_sequence VALUES ('runs', ?)", [number])

    def count(self, name: str) -> int:
        ((count,),) = self.store.execute(f"SELECT count(*) FROM {name}")
        return int(count)
