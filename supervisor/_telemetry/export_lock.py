"""Of the hosts that share a store, one exports at a time: the one that holds an advisory lock.

The cursor is read and saved on the connection that holds it, so a host that has lost the lock
cannot overwrite what its successor has saved. Every method blocks.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Iterator

from actors._journal.stores import exporting
from actors._journal.stores.address import Address
from actors._journal.stores.store import Store


class ExportLock:
    def __init__(self, address: Address) -> None:
        self._address = address
        self._store: Store | None = None
        self.held = False

    def take(self) -> bool:
        self._store = self._store or self._address.open(write=False)
        with self.reading() as store:
            self.held = self.held or exporting.try_lock(store)
        return self.held

    @contextlib.contextmanager
    def reading(self) -> Iterator[Store]:
        """Any failure gives the lock up, since the store would connect again without it."""
        if (store := self._store) is None:
            raise ConnectionError("this host has lost the lock for exporting")
        try:
            with store.transaction(write=False):
                yield store
        except BaseException:
            self.give_up()
            raise

    def save(self, marks: Iterable[tuple[str, str]]) -> None:
        with self.reading() as store:
            exporting.save_marks(store, marks)

    def settled_number(self) -> int:
        """No run will appear at or below this number from now on."""
        with self.reading() as store:
            return exporting.settled_number(store)

    def give_up(self) -> None:
        store, self._store, self.held = self._store, None, False
        if store:
            store.close()
