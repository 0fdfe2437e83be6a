"""Of the hosts that share a store, one exports at a time: the one that holds an advisory lock.

The cursor is read and saved on the connection that holds it, so a host that has lost its turn
cannot overwrite what its successor has saved. Every method blocks.
"""

from __future__ import annotations

import contextlib
import time
from collections.abc import Iterable, Iterator

from actors._journal.stores.address import Address
from actors._journal.stores.store import Store

_TRY_LOCK = "SELECT pg_try_advisory_lock(hashtextextended('perdure telemetry', 0))"
# The server ends the turn of a host that is frozen or cut off.
_LIMIT_SILENCE = """
SELECT set_config(name, '60s', false) FROM pg_settings
WHERE name IN ('idle_session_timeout', 'idle_in_transaction_session_timeout')
"""
# A transaction that has drawn a run's number holds a lock on the sequence until it ends.
_NUMBERING = """
SELECT virtualtransaction FROM pg_locks
WHERE relation = pg_get_serial_sequence('runs', 'number')::regclass
AND database = (SELECT oid FROM pg_database WHERE datname = current_database())
"""
_SETTLE_S = 5.0


class Turn:
    def __init__(self, address: Address) -> None:
        self._address = address
        self._store: Store | None = None
        self.held = False

    def take(self) -> bool:
        self._store = self._store or self._address.open(write=False)
        with self.reading() as store:
            if not self.held:
                store.execute(_LIMIT_SILENCE)
                ((self.held,),) = store.execute(_TRY_LOCK)
        return self.held

    @contextlib.contextmanager
    def reading(self) -> Iterator[Store]:
        """Any failure ends the turn, since the store would connect again without the lock."""
        if (store := self._store) is None:
            raise ConnectionError("this host's turn to export has ended")
        try:
            with store.transaction(write=False):
                yield store
        except BaseException:
            self.give_up()
            raise

    def save(self, marks: Iterable[tuple[str, str]]) -> None:
        with self.reading() as store:
            store.execute("SET TRANSACTION READ WRITE")
            for key, value in marks:
                store.set_mark(key, value)

    def settled_number(self) -> int:
        """Numbers commit out of order. No run will appear at or below this one from now on."""
        with self.reading() as store:
            ((newest,),) = store.execute("SELECT max(number) FROM runs")
            open_ones, deadline = set(store.execute(_NUMBERING)), time.monotonic() + _SETTLE_S
            while open_ones:
                if time.monotonic() > deadline:
                    raise TimeoutError("a transaction that starts a run has not ended")
                time.sleep(0.01)
                open_ones &= set(store.execute(_NUMBERING))
        return int(newest or 0)

    def give_up(self) -> None:
        store, self._store, self.held = self._store, None, False
        if store:
            store.close()
