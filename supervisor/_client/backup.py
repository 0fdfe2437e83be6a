"""``backup``: a consistent copy of a store, in a new SQLite file. The store is only read."""

from __future__ import annotations

import contextlib
import errno
import os
import tempfile
from collections.abc import Iterator
from typing import TYPE_CHECKING

from actors._common.errors import StoreError, UsageError
from actors._common.passwords import is_url
from actors._journal.stores import copying, sqlite
from actors._journal.stores.errors import Unavailable

if TYPE_CHECKING:
    from supervisor._views.reader import Reader
    from supervisor._views.results import BackupReport

_SIDE_FILES = ("-wal", "-shm", "-journal")


def backup(reader: Reader, file: str | os.PathLike[str]) -> BackupReport:
    reader.require_store()
    store = reader.address.path
    path = _destination(store, os.fspath(file))
    try:
        with _draft_of(path) as draft:
            if reader.address.url:
                with contextlib.closing(reader.address.open(write=False)) as source:
                    runs, events = copying.snapshot(source, draft)
            else:
                runs, events = sqlite.copy(store, draft)
            size = os.path.getsize(draft)
    except (OSError, Unavailable) as error:
        cause = getattr(error, "strerror", None) or error
        raise StoreError(f"cannot back up to {path}: {cause}") from None
    return {"file": path, "bytes": size, "runs": runs, "events": events}


def _destination(store: str, file: str) -> str:
    if is_url(file):
        raise UsageError("a backup is a file; 'perdure migrate' fills a PostgreSQL store")
    given = os.path.expanduser(file)
    if "\0" in given or not os.path.basename(given) or os.path.isdir(given):
        raise UsageError(f"a backup needs the name of a new file, not {file!r}")
    path = os.path.realpath(given)
    own = [store + suffix for suffix in ("", ".run", *_SIDE_FILES)]
    if path in own or path.startswith(f"{store}.run/"):
        raise UsageError(f"{file} is the store or one of its files; choose another name")
    if os.path.lexists(given):
        raise UsageError(f"{file} already exists, and a backup overwrites nothing")
    for suffix in _SIDE_FILES:
        if os.path.lexists(path + suffix):
            raise UsageError(
                f"{file}{suffix} is left from another database, and would damage the backup; "
                "choose another name"
            )
    return path


@contextlib.contextmanager
def _draft_of(path: str) -> Iterator[str]:
    """An empty private file, which is on disk and named ``path`` when the block ends."""
    folder = os.path.dirname(path)
    fd, draft = tempfile.mkstemp(".partial", "perdure-backup-", folder)
    try:
        yield draft
        os.fsync(fd)
        try:
            os.link(draft, path)  # Unlike a rename, it fails if the name has been taken since.
        except OSError as error:
            if error.errno not in (errno.EPERM, errno.ENOTSUP) or os.path.lexists(path):
                raise
            os.rename(draft, path)  # The file system has no hard links.
    finally:
        os.close(fd)
        with contextlib.suppress(FileNotFoundError):
            os.unlink(draft)
    sqlite.sync(folder)
