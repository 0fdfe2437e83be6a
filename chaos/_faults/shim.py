"""The inside of a simulated machine: a clock that can jump, and a disk that can fail or forget.

``site/sitecustomize.py`` runs this file in each of a trial's processes, so the runtime needs no
switch for any of it. In the journal it wraps SQLite's file methods through ctypes.
"""

from __future__ import annotations

import mmap
import os
import struct
import sys
import time
from typing import Any

DIALS = struct.Struct("dq")  # The clock's offset in seconds, and the disk's state.
WELL, FULL, WRITE_ERROR, SYNC_ERROR = range(4)

_SQLITE_FULL, _IOERR_WRITE, _IOERR_FSYNC = 13, 778, 1034
_MAIN_DB, _WAL = 0x100, 0x80000
_WRITE, _SYNC, _METHODS = 3, 5, 19  # Places in sqlite3_io_methods, and their number.
_OPEN, _VFS_FIELDS = 5, 21  # The same of sqlite3_vfs, in words of 8 bytes.


class Disk:
    """With ``copies``, each sync copies the file there. A power cut goes back to those copies."""

    def __init__(self, dials: mmap.mmap, copies: str | None) -> None:
        import _sqlite3
        import ctypes as c

        self._dials, self._copies = dials, copies
        self._paths: dict[int, str] = {}
        self._fds: dict[str, int] = {}
        self._tables: dict[int, Any] = {}
        self._kept: list[Any] = []  # Keeps alive the objects that C code points at.
        library = c.CDLL(getattr(_sqlite3, "__file__", None))
        library.sqlite3_vfs_find.restype = c.c_void_p
        vfs = (c.c_uint64 * _VFS_FIELDS).from_address(library.sqlite3_vfs_find(None))
        kind = c.CFUNCTYPE(c.c_int, c.c_void_p, c.c_void_p, c.c_void_p, c.c_int, c.c_void_p)
        self._hook(vfs, _OPEN, kind, self._open)
        self._fsync = os.fsync
        os.fsync = self._fsync_and_copy

    def _hook(self, table: Any, place: int, kind: Any, wrapper: Any) -> None:
        import ctypes as c

        original = kind(table[place])
        self._kept.append(kind(lambda *args: wrapper(original, *args)))
        table[place] = c.cast(self._kept[-1], c.c_void_p).value

    def _open(self, original: Any, vfs: int, name: int, file: int, flags: int, out: int) -> int:
        import ctypes as c

        code: int = original(vfs, name, file, flags, out)
        if code or not name or not flags & (_MAIN_DB | _WAL):
            return code
        path = os.fsdecode(c.string_at(name))
        if os.path.dirname(path).endswith(".run"):
            return code  # A new store that is still being built.
        self._paths[file] = path
        if flags & _WAL:
            if (stale := self._fds.pop(path, None)) is not None:
                os.close(stale)
            if not os.path.getsize(path):
                self._copy(path)
        elif self._copies and not os.path.exists(f"{self._copies}/{os.path.basename(path)}"):
            self._copy(path)
        methods = c.c_uint64.from_address(file)
        if methods.value not in self._tables:
            table = (c.c_uint64 * _METHODS).from_buffer_copy(
                c.string_at(methods.value, 8 * _METHODS)
            )
            write = c.CFUNCTYPE(c.c_int, c.c_void_p, c.c_void_p, c.c_int, c.c_int64)
            self._hook(table, _WRITE, write, self._write)
            self._hook(table, _SYNC, c.CFUNCTYPE(c.c_int, c.c_void_p, c.c_int), self._sync)
            self._tables[methods.value] = table
        methods.value = c.addressof(self._tables[methods.value])
        return code

    def _write(self, original: Any, *args: Any) -> int:
        failure = {FULL: _SQLITE_FULL, WRITE_ERROR: _IOERR_WRITE}.get(DIALS.unpack(self._dials)[1])
        return failure or int(original(*args))

    def _sync(self, original: Any, file: int, flags: int) -> int:
        if DIALS.unpack(self._dials)[1] == SYNC_ERROR:
            return _IOERR_FSYNC
        if not (code := int(original(file, flags))):
            self._copy(self._paths[file])
        return code

    def _fsync_and_copy(self, fd: Any) -> None:
        self._fsync(fd)
        if (path := os.readlink(f"/proc/self/fd/{fd}")).endswith("-wal"):
            self._copy(path)

    def _copy(self, path: str) -> None:
        if self._copies is None:
            return
        if path not in self._fds:  # Kept open: closing the database would drop SQLite's locks.
            self._fds[path] = os.open(path, os.O_RDONLY)
        copy = f"{self._copies}/{os.path.basename(path)}"
        with open(f"{copy}.part", "wb") as file:
            file.write(os.pread(self._fds[path], os.fstat(self._fds[path]).st_size, 0))
        os.replace(f"{copy}.part", copy)


def _install(folder: str) -> None:
    try:
        with open(f"{folder}/dials", "rb") as file:
            dials = mmap.mmap(file.fileno(), DIALS.size, access=mmap.ACCESS_READ)
    except FileNotFoundError:
        return  # The trial is over.
    true_time = time.time
    time.time = lambda: true_time() + DIALS.unpack(dials)[0]
    if any("import actors._journal.process.server " in word for word in sys.orig_argv):
        copies = f"{folder}/synced"
        sys._chaos_disk = Disk(dials, copies if os.path.isdir(copies) else None)  # type: ignore[attr-defined]
        open(f"{folder}/attached", "w").close()


if __name__ == "_chaos_shim":
    _install(os.environ["CHAOS_MACHINE"])
