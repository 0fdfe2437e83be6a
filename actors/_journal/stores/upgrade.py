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

# By format and engine, one statement to a string.
ADDITIONS: dict[int, dict[Engine, list[str]]] = {
    # Format 2 also has kinds of events, values and fields that a reader of format 1 would misread.
    2: {
        "sqlite": [
            "CREATE TABLE pieces (run INTEGER NOT NULL, step TEXT NOT NULL, at INTEGER NOT NULL,"
            " text BLOB NOT NULL, PRIMARY KEY (run, step, at)) WITHOUT ROWID"
        ],
        "postgres": [
            "CREATE TABLE pieces (run bigint NOT NULL, step text NOT NULL, at bigint NOT NULL,"
            " text bytea NOT NULL, PRIMARY KEY (run, step, at))"
        ],
    },
}


def statements(engine: Engine, found: int) -> list[str]:
    """Those that bring a store from the format ``found`` to the current one, and stamp it."""
    added = [sql for format in range(found + 1, FORMAT + 1) for sql in ADDITIONS[format][engine]]
    if engine == "sqlite":
        return [*added, f"PRAGMA user_version = {FORMAT}"]
    return [*added, f"UPDATE store_format SET version = {FORMAT}"]
