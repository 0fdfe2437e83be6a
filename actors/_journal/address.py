"""Where a store is, and the private folder beside it that holds its locks and socket."""

from __future__ import annotations

import fcntl
import os
import re
from typing import NamedTuple

from actors._errors import StoreError, UsageError
from actors._journal.sqlite import SqliteStore, check_file
from actors._journal.store import Store

DEFAULT = os.path.join(".perdure", "journal.db")


class Address(NamedTuple):
    path: str  # With links resolved, so that two spellings of one store share their locks.

    def file(self, name: str) -> str:
        return f"{self.path}.run/{name}"

    def exists(self) -> bool:
        """Raises if the path holds something other than a store."""
        if os.path.exists(f"{self.path}-shm") and os.path.isdir(self.file("")):
            return os.path.exists(self.path)  # In use, perhaps by this process: see check_file.
        return check_file(self.path)

    def prepare(self) -> None:
        self.exists()
        try:
            os.makedirs(os.path.dirname(self.path), 0o700, exist_ok=True)
            os.makedirs(self.file(""), 0o700, exist_ok=True)
        except OSError as error:
            raise StoreError(f"cannot use the store {self.path}: {error}") from None

    def open(self, *, write: bool) -> Store:
        return SqliteStore(self.path, write=write)

    def try_lock(self, role: str) -> int | None:
        """The descriptor that holds the role's lock, or None if another process has it."""
        try:
            fd = os.open(self.file(f"{role}.lock"), os.O_CREAT | os.O_RDWR, 0o600)
        except OSError as error:
            raise StoreError(f"cannot use the store {self.path}: {error}") from None
        try:
            fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            os.close(fd)
            return None
        return fd


def parse(store: str | os.PathLike[str] | None) -> Address | None:
    """The address that a user's words name; None for the ``memory`` store."""
    text = os.environ.get("PERDURE_STORE", DEFAULT) if store is None else os.fspath(store)
    if text in ("", "memory", ":memory:"):
        return None
    if text.startswith("sqlite:///"):
        text = "/" + text.removeprefix("sqlite:").lstrip("/")
    elif scheme := re.match(r"([a-zA-Z][\w+]*)://", text):
        raise UsageError(
            f"cannot use a store that starts with {scheme[0]}; "
            "give a path, sqlite:///absolute/path.db or memory"
        )
    return Address(os.path.realpath(os.path.expanduser(text)))
