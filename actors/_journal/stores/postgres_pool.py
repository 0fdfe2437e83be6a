"""Read connections that a process keeps for a moment, since opening one costs ten reads."""

from __future__ import annotations

import atexit
import contextlib
import os
import threading
from collections.abc import Iterator

from actors._journal.stores.postgres import PostgresStore

MOST_KEPT = 4  # For each store. Any number may be in use.
KEPT_S = 10.0  # Then all are closed, so a quiet client holds no place on the server.


class _Pool:
    """Those of one store."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._kept: list[PostgresStore] = []
        self._timer: threading.Timer | None = None

    def take(self) -> PostgresStore | None:
        while True:
            with self._lock:
                if not self._kept:
                    return None
                store = self._kept.pop()
            if store.is_as_opened():
                return store
            store.close()

    def keep(self, store: PostgresStore) -> None:
        with self._lock:
            if len(self._kept) >= MOST_KEPT:
                store.close()
                return
            self._kept.append(store)
            if self._timer is None:
                self._timer = threading.Timer(KEPT_S, self.close)
                self._timer.daemon = True
                self._timer.start()

    def close(self) -> None:
        with self._lock:
            for store in self._kept:
                store.close()
            if self._timer:
                self._timer.cancel()
            self._kept, self._timer = [], None


# By process id and store, since a fork must leave its parent's alone.
_pools: dict[tuple[int, str], _Pool] = {}


@contextlib.contextmanager
def reading(url: str, path: str) -> Iterator[PostgresStore]:
    key = (os.getpid(), path)
    pool = _pools.get(key) or _pools.setdefault(key, _Pool())
    store = pool.take() or PostgresStore(url, path, write=False)
    try:
        yield store
    finally:
        pool.keep(store)


def close(path: str) -> None:
    if pool := _pools.get((os.getpid(), path)):
        pool.close()


@atexit.register
def _close_all() -> None:
    for _, path in list(_pools):
        close(path)
