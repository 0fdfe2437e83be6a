"""Backups and pruning. A client writes to the store in neither."""

from __future__ import annotations

import contextlib
import datetime as dt
import errno
import math
import os
import tempfile
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

import msgspec
from msgspec.structs import replace

from actors._common.errors import StoreError, UsageError
from actors._common.passwords import is_url
from actors._common.text import suggest
from actors._common.units import parse_duration
from actors._journal.core.commands import Prune
from actors._journal.core.events import FINISHED
from actors._journal.core.replies import PruneBatch, PruneVerdict
from actors._journal.handlers import prune as pruning
from actors._journal.stores import copying, sqlite
from actors._journal.stores.errors import Unavailable

if TYPE_CHECKING:
    from supervisor._client.commands import Operation
    from supervisor._views.reader import Reader
    from supervisor._views.shapes import View

_SIDE_FILES = ("-wal", "-shm", "-journal")


def backup(reader: Reader, file: str | os.PathLike[str]) -> View:
    store = _existing(reader)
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


def _existing(reader: Reader) -> str:
    if not reader.address.exists():
        raise StoreError(f"the store {reader.address.name} does not exist")
    return reader.address.path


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


def prune(
    reader: Reader,
    older_than: float | dt.timedelta | str,
    status: str | Iterable[str] | None,
    dry_run: bool,
    all_users: bool,
) -> Operation[View]:
    user = None if all_users else reader.user
    command = Prune(user, reader.clock() - _age_s(older_than), _statuses(status))
    _existing(reader)
    verdicts: list[PruneVerdict] = []
    gone: set[int] = set()
    while True:
        if dry_run:
            with reader.reading() as store:
                batch = pruning.plan(store, command, gone)
            gone.update(each.number for each in batch.verdicts if not each.why)
        else:
            answer = yield command
            if answer.refusal:
                raise UsageError(answer.refusal[1])
            batch = msgspec.json.decode(answer.text, type=PruneBatch)
        verdicts += batch.verdicts
        if not batch.after:
            return _report(verdicts[::-1], dry_run)
        command = replace(command, after=batch.after)


def _report(verdicts: list[PruneVerdict], dry_run: bool) -> View:
    def view(verdict: PruneVerdict) -> View:
        return {"id": verdict.id, "user": verdict.user or None, "status": verdict.status}

    return {
        "dry_run": bool(dry_run),
        "removed": [view(each) for each in verdicts if not each.why],
        "events": sum(each.events for each in verdicts if not each.why),
        "kept": [view(each) | {"why": each.why} for each in verdicts if each.why],
    }


def _age_s(age: float | dt.timedelta | str) -> float:
    if isinstance(age, dt.timedelta):
        age = age.total_seconds()
    elif isinstance(age, str):
        age = parse_duration(age)
    if isinstance(age, bool) or not isinstance(age, int | float) or not 0 <= age < math.inf:
        raise UsageError(f"older_than must be a time of zero or more, such as '30d', not {age!r}")
    return age


def _statuses(status: str | Iterable[str] | None) -> list[str]:
    finished = sorted(map(str, FINISHED))
    given = finished if status is None else [status] if isinstance(status, str) else list(status)
    for each in given or [""]:
        if each not in finished:
            raise UsageError(
                f"only finished runs are pruned: expected {', '.join(finished)}, "
                f"and found {each!r}{suggest(str(each), finished)}"
            )
    return given
