"""Copying one store into another, whatever their engines, and checking the copy."""

from __future__ import annotations

import contextlib
import itertools

from actors._common.errors import StoreError
from actors._journal.stores import migrated_mark
from actors._journal.stores.shared import SharedStore
from actors._journal.stores.sqlite import SqliteStore
from actors._journal.stores.store import Store
from actors._journal.stores.tables import TABLES, Tables


def tables_of(store: Store) -> Tables:
    if isinstance(store, SharedStore):
        from actors._journal.stores.postgres_tables import PostgresTables

        return PostgresTables(store)
    return Tables(store)


def copy(source: Tables, destination: Tables) -> None:
    """It replaces all that the destination holds, and then reads both again to compare them."""
    for table in TABLES:
        destination.store.execute(f"DELETE FROM {table.name}")
    for table in source.present():
        with contextlib.closing(source.rows(table)) as rows:
            destination.load(table, rows)
    if number := max(source.last_number(), destination.last_number()):
        destination.set_last_number(number)
    for table in source.present():
        with (
            contextlib.closing(source.rows(table)) as theirs,
            contextlib.closing(destination.rows(table)) as ours,
        ):
            for index, (given, kept) in enumerate(itertools.zip_longest(theirs, ours), 1):
                if given != kept:
                    raise StoreError(f"row {index:,} of {table.name!r} differs in the copy")
    migrated_mark.clear(destination.store)  # That mark is about the source alone.


def snapshot(source: Store, draft: str) -> tuple[int, int]:
    """Make the empty file ``draft`` a SQLite store. Returns its runs and events."""
    with (
        contextlib.closing(SqliteStore.drafted(draft)) as store,
        source.transaction(write=False),
        store.transaction(write=True),
    ):
        copy(tables_of(source), tables := Tables(store))
        return tables.count("runs"), tables.count("events")
