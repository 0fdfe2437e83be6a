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
    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.kept: dict[str, list[PostgresStore]] = {}
        self.timer: threading.Timer | None = None


_pools: dict[int, _Pool] = {}  # By process id, since a fork must leave its parent's alone.


def _pool() -> _Pool:
    return _pools.setdefault(os.getpid(), _Pool())


@contextlib.contextmanager
def reading(url: str, path: str) -> Iterator[PostgresStore]:
    store = _take(path) or PostgresStore(url, path, write=False)
    try:
        yield store
    finally:
        _keep(path, store)


def _take(path: str) -> PostgresStore | None:
    pool = _pool()
    while True:
        with pool.lock:
            if not pool.kept.get(path):
                return None
            store = pool.kept[path].pop()
        if store.is_as_opened():
            return store
        store.close()


def _keep(path: str, store: PostgresStore) -> None:
    with (pool := _pool()).lock:
        if len(kept := pool.kept.setdefault(path, [])) >= MOST_KEPT:
            store.close()
            return
        kept.append(store)
        if pool.timer is None:
            pool.timer = threading.Timer(KEPT_S, close_all)
            pool.timer.daemon = True
            pool.timer.start()


@atexit.register
def close_all() -> None:
    with (pool := _pool()).lock:
        for store in (store for kept in pool.kept.values() for store in kept):
            store.close()
        if pool.timer:
            pool.timer.cancel()
        pool.kept, pool.timer = {}, None
