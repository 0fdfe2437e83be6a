"""Where a store is, and the private folder that holds this host's locks and socket for it."""

from __future__ import annotations

import contextlib
import fcntl
import os
import re
import sys
from hashlib import sha256
from types import ModuleType
from typing import NamedTuple

from actors._common import passwords
from actors._common.errors import StoreError, UsageError
from actors._common.units import lease_s
from actors._journal.stores.sqlite import SqliteStore, check_file
from actors._journal.stores.store import Store

DEFAULT = os.path.join(".perdure", "journal.db")


class Address(NamedTuple):
    """For PostgreSQL, ``path`` names no file. It stands for the store on this host."""

    path: str  # With links resolved, so that two spellings of one store share their locks.

    @property
    def url(self) -> str:
        """Without its password; "" for SQLite."""
        return passwords.urls.get(self.path, "")

    @property
    def name(self) -> str:
        return self.url or self.path

    def file(self, name: str) -> str:
        return f"{self.path}.run/{name}"

    def exists(self) -> bool:
        """Raises if the path holds something other than a store."""
        if self.url:
            return bool(_postgres().exists(self.url))
        if os.path.exists(f"{self.path}-shm") and os.path.isdir(self.file("")):
            return os.path.exists(self.path)  # In use, perhaps by this process: see check_file.
        return check_file(self.path)

    def prepare(self) -> None:
        self.exists()
        try:
            os.makedirs(os.path.dirname(self.path), 0o700, exist_ok=True)
            os.makedirs(self.file(""), 0o700, exist_ok=True)
        except OSError as error:
            raise StoreError(f"cannot use the store {self.name}: {error}") from None

    def open(self, *, write: bool) -> Store:
        if self.url:
            store: Store = _postgres().PostgresStore(self.url, self.path, write=write)
            return store
        return SqliteStore(self.path, write=write)

    def borrow(self) -> contextlib.AbstractContextManager[Store]:
        """The store, for one short read."""
        if not self.url:
            return contextlib.closing(self.open(write=False))
        _postgres()
        from actors._journal.stores import postgres_pool

        return postgres_pool.reading(self.url, self.path)

    def close_borrowed(self) -> None:
        if pool := sys.modules.get("actors._journal.stores.postgres_pool"):
            pool.close(self.path)

    def try_lock(self, role: str) -> int | None:
        """The descriptor that holds the role's lock, or None if another process has it."""
        try:
            fd = os.open(self.file(f"{role}.lock"), os.O_CREAT | os.O_RDWR, 0o600)
        except OSError as error:
            raise StoreError(f"cannot use the store {self.name}: {error}") from None
        try:
            fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            os.close(fd)
            return None
        return fd


def spelled(store: str | os.PathLike[str] | None) -> str:
    return os.environ.get("PERDURE_STORE", DEFAULT) if store is None else os.fspath(store)


def is_http(store: str) -> bool:
    return store.startswith(("http://", "https://"))


def parse(store: str | os.PathLike[str] | None) -> Address | None:
    """The address that a user's words name; None for the ``memory`` store."""
    text = spelled(store)
    if text in ("", "memory", ":memory:"):
        return None
    if passwords.is_url(text):
        return _on_this_host(passwords.without_secrets(text))
    if text.startswith("sqlite:///"):
        text = "/" + text.removeprefix("sqlite:").lstrip("/")
    elif is_http(text):
        raise UsageError(
            "a daemon's HTTP address is for connect() and connect_async(); "
            "here, give the store itself, as a path or postgresql://..."
        )
    elif scheme := re.match(r"([a-zA-Z][\w+]*)://", text):
        raise UsageError(
            f"cannot use a store that starts with {scheme[0]}; "
            "give a path, sqlite:///absolute/path.db, postgresql://... or memory"
        )
    return Address(os.path.realpath(os.path.expanduser(text)))


def _on_this_host(url: str) -> Address:
    name = os.environ.get("PERDURE_HOST") or re.sub(r"[^\w.-]", "-", os.uname().nodename) or "host"
    if not re.fullmatch(r"\w[\w.-]{0,99}", name):
        raise UsageError(f"PERDURE_HOST takes up to 100 letters, digits, '.' and '-', not {name!r}")
    lease_s()  # A mistake is better found here than in a supervisor.
    state = os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state")
    folder = os.path.join(state, "perdure", sha256(os.fsencode(url)).hexdigest()[:16])
    address = Address(os.path.join(os.path.realpath(folder), name))
    passwords.urls[address.path] = url
    return address


def _postgres() -> ModuleType:
    try:
        from actors._journal.stores import postgres
    except ImportError as error:
        raise StoreError(
            f"a PostgreSQL store needs psycopg ({str(error).splitlines()[0]}); "
            "install Perdure with its extra: pip install '.[postgres]'"
        ) from None
    return postgres
