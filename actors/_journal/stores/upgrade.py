"""What each format of the store adds to the one before it.

``ADDITIONS`` is the one place for new tables, columns and indexes. An engine's own schema stays that
of format 1, and a new store is that schema upgraded, so new and upgraded stores cannot differ.

Only a writer upgrades, in one transaction with the stamp of the format. A reader takes a store as
it is, so code that reads something new must first look at ``Store.format``. A new table or column
that holds data must also be named in ``tables.TABLES``, or ``migrate`` leaves it behind.
"""

from __future__ import annotations

from typing import Literal

from actors._journal.core.events import FORMAT

Engine = Literal["sqlite", "postgres"]

# Each engine fills in its own words for the types.
_TYPES: dict[Engine, dict[str, str]] = {
    "sqlite": {
        "int": "INTEGER",
        "text": "TEXT",
        "bytes": "BLOB",
        "real": "REAL",
        "keyed": "WITHOUT ROWID",
    },
    "postgres": {
        "int": "bigint",
        "text": 'text COLLATE "C"',
        "bytes": "bytea",
        "real": "float8",
        "keyed": "",
    },
}

# By format, one statement to a string.
ADDITIONS: dict[int, list[str]] = {
    # Format 2 also has kinds of events, values and fields that a reader of format 1 would misread.
    2: [
        "CREATE TABLE pieces (run {int} NOT NULL, step {text} NOT NULL, at {int} NOT NULL,"
        " text {bytes} NOT NULL, PRIMARY KEY (run, step, at)) {keyed}",
        "CREATE TABLE places (run {int} NOT NULL, step {text} NOT NULL, queue {text} NOT NULL,"
        " state {int} NOT NULL, rank {int} NOT NULL, since {real} NOT NULL,"
        " PRIMARY KEY (run, step)) {keyed}",
        "CREATE INDEX places_line ON places (queue, state, rank, since, run, step)",
        "CREATE TABLE items (run {int} NOT NULL, step {text} NOT NULL, at {int} NOT NULL,"
        " digest {int} NOT NULL, child {int} NOT NULL, state {int} NOT NULL, error {text} NOT NULL,"
        " input {bytes}, PRIMARY KEY (run, step, at))",
        "CREATE INDEX items_child ON items (child) WHERE state = 1",
        "CREATE INDEX items_live ON items (run) WHERE state = 1",
        "CREATE TABLE spares (run {int} NOT NULL, match {text} NOT NULL, at {int} NOT NULL,"
        " child {int} NOT NULL, events {bytes}, PRIMARY KEY (run, match, at))",
    ],
}


def statements(engine: Engine, found: int) -> list[str]:
    """Those that bring a store from the format ``found`` to the current one, and stamp it."""
    formats = range(found + 1, FORMAT + 1)
    added = [sql.format_map(_TYPES[engine]) for format in formats for sql in ADDITIONS[format]]
    if engine == "sqlite":
        return [*added, f"PRAGMA user_version = {FORMAT}"]
    return [*added, f"UPDATE store_format SET version = {FORMAT}"]
