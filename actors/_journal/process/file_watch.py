"""The journal's hold on the files of its store, which someone may move, delete or replace.

A process goes on writing to an open file whatever becomes of its name, and a lock on a deleted file
keeps nobody out. So the journal notes which file each name stood for when it opened the store, and
looks again around every commit, and now and then while it is idle. Once one differs, it acknowledges
nothing more. What it had acknowledged may lie only in files that it still has open, so it puts that
in a safe place before it leaves.

SQLite's file also carries a lock of its own, which follows it to any name. The next journal waits
for that, and so cannot write before the rescue is over, even if the folder of locks is new.
"""

from __future__ import annotations

import contextlib
import math
import os
import sqlite3
import time
from collections.abc import Iterable

from actors._common import linux
from actors._common.errors import StoreError
from actors._journal.stores import sqlite
from actors._journal.stores.address import Address
from actors._journal.stores.store import Store

_CHECKPOINT_TRIES = 10  # Each waits a moment for readers that are in the way.
_FRESH_S = 0.001  # About as long as a commit, during which the files are not watched either.


class Displaced(Exception):
    """A file of the store is no longer the one that was opened. The text says which."""


class Overwritten(Displaced):
    """Another database was copied into the store's file. Closing the store would damage that."""


class Names:
    """Paths, and the files that they stood for when this was made. Absent ones are left out."""

    def __init__(self, paths: Iterable[str]) -> None:
        self._files: dict[str, os.stat_result] = {}
        for path in paths:
            with contextlib.suppress(OSError):
                self._files[path] = os.stat(path)

    def change(self) -> str:
        """What has become of the first that stands for its file no more; "" if all do."""
        for path, file in self._files.items():
            try:
                if not os.path.samestat(file, os.stat(path)):
                    return f"{path} was replaced while the store was in use"
            except (FileNotFoundError, NotADirectoryError):
                return f"{path} was moved or deleted while the store was in use"
            except OSError:
                continue  # A failing disk says nothing about names, and the next write reports it.
        return ""


class _Contents:
    """Notices a copy onto SQLite's main file, which leaves its name and its identity as they were.

    SQLite changes that file only in a checkpoint, and whoever makes one first says so in the index
    of the log. So if its header or its size changes while the index tells of none, it was not SQLite.
    The offsets are those of SQLite's documented "WAL-mode File Format".
    """

    def __init__(self, file: int, path: str) -> None:
        self._file = file
        self._index = os.open(f"{path}-shm", os.O_RDONLY)  # Never closed, as the file is not.
        self._last: tuple[bytes | None, tuple[bytes, int] | None] = (None, None)

    def overwritten(self) -> bool:
        checkpoints, outline = self._last
        try:
            now = self._checkpoints(), (os.pread(self._file, 100, 0), os.fstat(self._file).st_size)
            if checkpoints and now[1] != outline and self._checkpoints() == checkpoints:
                return True
        except OSError:
            return False  # The next write reports a failing disk.
        self._last = now
        return False

    def _checkpoints(self) -> bytes | None:
        """Something that each checkpoint changes; None if one may be under way."""
        index = os.pread(self._index, 136, 0)
        salt, copied, attempted = index[32:40], index[96:100], index[128:132]
        return salt + copied if copied == attempted else None


class FileWatch:
    """Its locks are held until this process ends."""

    def __init__(self, address: Address, patience_s: float) -> None:
        """Take the locks. The journal before this one may still be closing."""
        self._address = address
        self._file: int | None = None  # Never closed, since that would drop SQLite's locks too.
        deadline = time.monotonic() + patience_s
        for take in (self._lock_role, self._lock_file):
            while not take():
                if time.monotonic() > deadline:
                    raise StoreError(f"another journal process is writing to {address.name}")
                time.sleep(0.005)
        self._lock = Names([address.file("journal.lock")])
        self._data = self._supervisor_files = Names([])
        self._contents: _Contents | None = None
        self._checked_at = -math.inf

    def _lock_role(self) -> bool:
        return self._address.try_lock("journal") is not None

    def _lock_file(self) -> bool:
        if self._address.url:
            return True
        with contextlib.suppress(OSError):  # There is none yet, or opening the store will say why.
            named = os.stat(self._address.path)
            if self._file is None or not os.path.samestat(named, os.fstat(self._file)):
                self._file = os.open(self._address.path, os.O_RDWR)
            return linux.try_lock_first_byte(self._file)
        return True

    def begin(self, store: Store) -> None:
        """Note the files of the store, which has just been opened, and perhaps made."""
        path, folder = self._address.path, self._address.file("")
        if not self._lock_file():
            raise StoreError(f"another journal process is writing to {path}")
        if self._file is not None:
            with store.transaction(write=False):
                store.mark("")  # SQLite opens its log at the first read.
            self._data = Names([path, f"{path}-wal", f"{path}-shm"])
            self._contents = _Contents(self._file, path)
            # After a crash the log's index shows a checkpoint under way, which blinds _Contents.
            sqlite.checkpoint(store, "PASSIVE")
        with contextlib.suppress(OSError):  # If it is gone already, so is the lock in it.
            names = os.listdir(folder)
            self._supervisor_files = Names(
                folder + x for x in names if x.endswith((".lock", ".sock"))
            )

    def check(self, *, thorough: bool = False) -> None:
        """Raise ``Displaced`` if need be. A thorough look covers the supervisor's files too."""
        if change := self._data.change():
            raise Displaced(change)
        if self._contents and self._contents.overwritten():
            raise Overwritten(f"{self._address.path} was overwritten while the store was in use")
        if change := self._lock.change() or (self._supervisor_files.change() if thorough else ""):
            raise Displaced(change)
        self._checked_at = time.monotonic()

    @property
    def is_fresh(self) -> bool:
        """Whether the look after one commit can stand for that before the next."""
        return time.monotonic() < self._checked_at + _FRESH_S

    def abandon(self) -> str:
        """Part an overwritten file from the log of what it held. Returns a sentence that says so."""
        path = self._address.path
        aside = f"{path}.overwritten-{time.time():.0f}-wal"
        try:
            os.rename(f"{path}-wal", aside)
            os.unlink(f"{path}-shm")
        except OSError as error:
            return f"Remove its -wal and -shm files before you use it ({error})."
        return f"It holds only what was copied onto it. The old store's log is now {aside}"

    def rescue(self, store: Store) -> str:
        """Make safe all that was committed. Returns a sentence that says where it is."""
        if self._file is None or not self._data.change():
            return "The store itself is whole, and can be served again."
        # This also empties the log, which would damage another database that took the name.
        whole = any(sqlite.checkpoint(store) for _ in range(_CHECKPOINT_TRIES))
        if whole and os.fstat(self._file).st_nlink:
            return "All that was acknowledged is in the store's file, wherever that is now."
        try:
            return f"All that was acknowledged has been saved as the store {self._copy(store)}"
        except (OSError, sqlite3.Error) as error:
            return f"No copy of it could be saved ({error}); restore it from a backup."

    def _copy(self, store: Store) -> str:
        """Beside the store, or among the temporary files if its folder is gone."""
        import tempfile

        folder, name = os.path.split(self._address.path)
        fd, copy = tempfile.mkstemp(
            ".db", f"{name}.rescued-", folder if os.access(folder, os.W_OK) else None
        )
        os.close(fd)
        try:
            sqlite.snapshot(store, copy)
        except sqlite3.Error:
            os.unlink(copy)
            raise
        for each in (copy, os.path.dirname(copy)):
            sqlite.sync(each)
        return copy
