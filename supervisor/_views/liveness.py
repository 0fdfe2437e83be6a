"""What a reader must know of processes, which the store alone cannot tell it."""

from __future__ import annotations

from typing import TYPE_CHECKING

from actors._journal.core.events import Run
from actors._journal.stores.address import Address
from actors._journal.stores.shared import SharedStore
from actors._journal.stores.store import Store
from supervisor._control import daemon_lock

if TYPE_CHECKING:
    from supervisor._control.protocol import Answer


class Liveness:
    """Asks this machine. A simulation, which has no processes, gives a reader a subclass."""

    def daemon_is_up(self, address: Address, store: Store) -> bool:
        """Whether a daemon serves the store, on this host or on another."""
        if daemon_lock.is_taken(address):
            return True
        return isinstance(store, SharedStore) and bool(store.leases(daemons=True))

    def attempt_is_alive(self, store: Store, run: Run) -> bool:
        """Whether the process of the run's latest attempt still exists."""
        return store.is_alive(run)

    def survey(self, address: Address, timeout_s: float) -> Answer | None:
        """The supervisor's account of its processes, or None if none is up. It starts none."""
        from supervisor._control.connect import survey  # `perdure list` does without this import.

        return survey(address, timeout_s)
