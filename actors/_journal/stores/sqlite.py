"""The SQLite store."""

from __future__ import annotations

import contextlib
import errno
import os
import sqlite3
import stat
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Literal

from actors._common.errors import StoreDamaged, StoreError
from actors._journal.core.events import FORMAT
from actors._journal.stores import migrated_mark, upgrade
from actors._journal.stores.errors import DiskFull, Inaccessible, ReadOnly, Unavailable
from actors._journal.stores.store import Store

_APPLICATION_ID = int.from_bytes(b"PRDR")
_REMEMBERED_RUNS = 2000
_RECLAIMED_PAGES = 32_768  # At once: more than a batch of pruning frees.
_WRITER_WAITS_MS = 200
_BY_CODE: dict[int, type[Unavailable]] = {
    sqlite3.SQLITE_FULL: DiskFull,
    sqlite3.SQLITE_IOERR: DiskFull,  # This is how SQLite reports a quota or a limit on file size.
    sqlite3.SQLITE_BUSY: Inaccessible,
    sqlite3.SQLITE_LOCKED: Inaccessible,
    sqlite3.SQLITE_READONLY: ReadOnly,
    sqlite3.SQLITE_CANTOPEN: ReadOnly,
}
_BY_ERRNO: dict[int | None, type[Unavailable]] = {
    errno.ENOSPC: DiskFull,
    errno.EDQUOT: DiskFull,
    errno.EROFS: ReadOnly,
}
# The schema of format 1. The module `upgrade` has what later formats add.
_SCHEMA = f"""
PRAGMA application_id = {_APPLICATION_ID};
CREATE TABLE runs (
    number INTEGER PRIMARY KEY AUTOINCREMENT,
    tenant TEXT NOT NULL, id TEXT NOT NULL, actor TEXT NOT NULL, created REAL NOT NULL,
    status TEXT NOT NULL, due_at REAL, held INTEGER NOT NULL, lane TEXT NOT NULL, family INTEGER,
    expires_at REAL, state TEXT NOT NULL,
    UNIQUE (tenant, id)
);
CREATE INDEX runs_due ON runs (lane, due_at) WHERE due_at IS NOT NULL;
CREATE INDEX runs_family ON runs (family) WHERE family IS NOT NULL;
CREATE INDEX runs_expiring ON runs (expires_at) WHERE expires_at IS NOT NULL;
CREATE INDEX runs_status ON runs (status, number);
CREATE INDEX runs_needing ON runs (number) WHERE state LIKE '%"needs":%';
CREATE INDEX runs_held ON runs (held) WHERE held = 1;
CREATE TABLE events (
    pos INTEGER PRIMARY KEY, op INTEGER NOT NULL, time REAL NOT NULL, kind TEXT NOT NULL,
    step TEXT NOT NULL, name TEXT NOT NULL, digest INTEGER NOT NULL, info TEXT, value BLOB
);
CREATE TABLE watchers (
    run INTEGER NOT NULL, watcher INTEGER NOT NULL, PRIMARY KEY (run, watcher)
) WITHOUT ROWID;
CREATE INDEX watchers_watcher ON watchers (watcher);
CREATE TABLE marks (key TEXT PRIMARY KEY, value TEXT NOT NULL, run INTEGER) WITHOUT ROWID;
CREATE INDEX marks_run ON marks (run) WHERE run IS NOT NULL;
CREATE TABLE starts (queue TEXT NOT NULL, at REAL NOT NULL);
CREATE INDEX starts_queue ON starts (queue, at);
CREATE TABLE outputs (run INTEGER PRIMARY KEY, data BLOB NOT NULL);
"""


class SqliteStore(Store):
    def __init__(self, path: str, *, write: bool, as_is: bool = False, synced: bool = True) -> None:
        """A writer must hold the store's journal lock. It upgrades an older store and refuses one
        that has been migrated, unless it is to take the store ``as_is``. A store that is not ``synced``
        must exist already, and may lose commits if the machine stops."""
        super().__init__(path)
        self._sole_writer = write
        self._shrunk = False
        with _translated():
            if write and synced:
                _prepare(path)
            quoted = path.replace("%", "%25").replace("?", "%3f").replace("#", "%23")
            self._db = sqlite3.connect(
                f"file:{quoted}?mode={'rw' if write else 'ro'}",
                uri=True,
                isolation_level=None,
                timeout=_WRITER_WAITS_MS / 1000 if write else 15,
            )
            try:
                self._configure(write)
                if not synced:
                    self._one("PRAGMA synchronous = OFF")
                if write and not as_is:
                    self._take_up()
            except BaseException:
                self._db.close()
                raise

    @classmethod
    def drafted(cls, path: str) -> SqliteStore:
        """A new store in an empty file that nobody else knows. It keeps no file beside it."""
        with _translated():
            _lay_out(path)
            store = cls(path, write=True)
            store._one("PRAGMA journal_mode = MEMORY")
        return store

    @classmethod
    def scratch(cls, path: str) -> SqliteStore:
        """A new store that need not outlive its process, and so never waits for the disk."""
        with _translated():
            _lay_out(path)
        return cls(path, write=True, synced=False)

    def _configure(self, write: bool) -> None:
        (application,) = self._one("PRAGMA application_id")
        (self.format,) = self._one("PRAGMA user_version")
        _check_identity(self.path, application, self.format)
        if write:
            self._one("PRAGMA journal_mode = WAL")
            self._one("PRAGMA synchronous = FULL")
            self._one("PRAGMA fullfsync = ON")  # On macOS, fsync alone does not reach the disk.
            # A sync that need not grow the file takes half as long, so reuse the log early.
            self._one("PRAGMA wal_autocheckpoint = 256")
            self._one(f"PRAGMA journal_size_limit = {16 << 20}")

    def _take_up(self) -> None:
        if migrated_mark.check(self, self.path) or self.format < FORMAT:
            with self.transaction(write=True):
                self.upgrade()
                migrated_mark.clear(self)

    def upgrade(self) -> None:
        for statement in upgrade.statements("sqlite", self.format):
            self.execute(statement)
        self.format = FORMAT

    def execute(self, sql: str, parameters: Sequence[object] = ()) -> Iterable[Any]:
        return self._db.execute(sql, parameters)

    @contextlib.contextmanager
    def transaction(self, *, write: bool) -> Iterator[None]:
        if not self._sole_writer or len(self._known) > _REMEMBERED_RUNS:
            self.forget()
        try:
            self._db.execute("BEGIN IMMEDIATE" if write else "BEGIN")
            yield
            self._db.execute("COMMIT")
        except BaseException:
            self.forget()
            with _translated():
                if self._db.in_transaction:
                    self._db.execute("ROLLBACK")
                raise
        if self._shrunk:
            self._shrunk = False
            self._checkpoint()

    def using(self, index: str) -> str:
        return f"INDEXED BY {index}"

    def reclaim(self) -> None:
        (free,) = self._one("PRAGMA freelist_count")
        for _ in range(min(free, _RECLAIMED_PAGES)):  # Python steps this statement only once.
            self._one("PRAGMA incremental_vacuum(1)")
        self._shrunk = True

    def _checkpoint(self) -> None:
        """Only this makes the files shorter. If a reader is in the way, a later one will."""
        self._one("PRAGMA busy_timeout = 0")
        with contextlib.suppress(sqlite3.OperationalError):
            self._one("PRAGMA wal_checkpoint(TRUNCATE)")
        self._one(f"PRAGMA busy_timeout = {_WRITER_WAITS_MS}")

    def integrity(self) -> list[str]:
        return [line for (line,) in self._db.execute("PRAGMA integrity_check") if line != "ok"]

    def close(self) -> None:
        self._db.close()


def copy(path: str, to: str) -> tuple[int, int]:
    """Fill the empty file ``to`` from one snapshot of a store. Returns its runs and events."""
    with _translated():
        with contextlib.closing(SqliteStore(path, write=False)) as store:
            snapshot(store, to)
        with contextlib.closing(sqlite3.connect(to, isolation_level=None)) as db:
            db.execute("PRAGMA journal_mode = MEMORY")  # A draft keeps no file beside it.
            # The backup of a store that has been migrated must itself be usable.
            db.execute("DELETE FROM marks WHERE key = ?", (migrated_mark.KEY,))
        with contextlib.closing(SqliteStore(to, write=False)) as store:
            runs, events = store._one("SELECT (SELECT count(*) FROM runs), count(*) FROM events")
    return runs, events


def snapshot(store: Store, to: str) -> None:
    """Write all that an open SQLite store has committed into the empty file ``to``."""
    store.execute("VACUUM INTO CAST(? AS TEXT)", (os.fsencode(to),))


def checkpoint(store: Store, mode: Literal["PASSIVE", "TRUNCATE"] = "TRUNCATE") -> bool:
    """Move SQLite's log into its main file. Returns whether it could; never for another engine.

    TRUNCATE waits a moment for readers, and also frees the log's space.
    """
    if isinstance(store, SqliteStore):
        with contextlib.suppress(sqlite3.Error):
            ((busy, _, _),) = store.execute(f"PRAGMA wal_checkpoint({mode})")
            return not busy
    return False


def is_backup(path: str) -> bool:
    """A backup has no write-ahead log, and the first writer to open a store gives it one."""
    with _translated(), contextlib.closing(SqliteStore(path, write=False)) as store:
        return bool(store._one("PRAGMA journal_mode")[0] != "wal")


@contextlib.contextmanager
def _translated() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise _BY_ERRNO.get(error.errno, Unavailable)(str(error)) from error
    except sqlite3.OperationalError as error:
        code = getattr(error, "sqlite_errorcode", 0) & 0xFF  # The higher bits only add detail.
        hint = "; is the disk full?" if code == sqlite3.SQLITE_IOERR else ""
        raise _BY_CODE.get(code, Unavailable)(f"{error}{hint}") from error
    except sqlite3.DatabaseError as error:
        if type(error) is not sqlite3.DatabaseError:
            raise
        raise StoreDamaged(f"the store is damaged: {error}; restore it from a backup") from error


def check_file(path: str) -> bool:
    """Whether a store exists at ``path``. Anything else there is refused, and left as it is.

    Closing the file drops this process's SQLite locks on it, so call this before connecting.
    """
    try:
        if not stat.S_ISREG(os.stat(path).st_mode):
            raise StoreError(f"{path} is not a file; a store is a path such as journal.db")
        with open(path, "rb") as file:
            header = file.read(100)
    except FileNotFoundError:
        return False
    except OSError as error:
        raise StoreError(f"cannot open the store {path}: {error.strerror}") from None
    if not header:
        return False
    if not header.startswith(b"SQLite format 3\0"):
        raise StoreError(f"{path} is not a database, so not a Perdure store; it was left as it is")
    _check_identity(path, int.from_bytes(header[68:72]), int.from_bytes(header[60:64]))
    return True


def _check_identity(path: str, application: int, version: int) -> None:
    if application != _APPLICATION_ID:
        raise StoreError(f"{path} is another program's database, not a Perdure store")
    if version > FORMAT:
        raise StoreError(
            f"{path} has the newer format {version}, and this Perdure reads up to {FORMAT}; "
            "upgrade Perdure"
        )


def _prepare(path: str) -> None:
    if not check_file(path):
        _create(path)
    # A journal killed between its write and its fsync leaves a commit that is readable but not yet
    # on disk. This one would take it for done and acknowledge it.
    for name in (f"{path}-wal", os.path.dirname(path)):
        with contextlib.suppress(FileNotFoundError):
            sync(name)


def _create(path: str) -> None:
    """Build the store under another name, so that nobody ever sees half of one."""
    draft = f"{path}.run/new.db"
    for leftover in (draft, f"{path}-wal", f"{path}-shm"):
        with contextlib.suppress(FileNotFoundError):
            os.unlink(leftover)
    os.close(os.open(draft, os.O_CREAT | os.O_WRONLY, 0o600))
    _lay_out(draft)
    sync(draft)
    os.rename(draft, path)


def _lay_out(path: str) -> None:
    with contextlib.closing(sqlite3.connect(path, isolation_level=None)) as db:
        db.executescript(
            "PRAGMA auto_vacuum = INCREMENTAL; PRAGMA synchronous = OFF; PRAGMA journal_mode = OFF;"
            f"{_SCHEMA} {'; '.join(upgrade.statements('sqlite', 1))}; PRAGMA journal_mode = WAL;"
        )


def sync(path: str) -> None:
    fd = os.open(path, os.O_RDONLY)
    try:
        os.fsync(fd)
    finally:
        os.close(fd)
