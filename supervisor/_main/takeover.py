"""How a daemon comes by its store, which a short-lived supervisor may have."""

from __future__ import annotations

import contextlib
import os
import signal
import time

from actors._common import limits
from actors._common.errors import StoreError
from actors._journal.stores.address import Address
from actors._wire.channel import Closed
from supervisor._control import daemon_lock
from supervisor._control.connect import connect
from supervisor._control.log import log
from supervisor._control.protocol import Answer, Ask, Halt

_PATIENCE_S = limits.DRAIN_S + 30


def take_store(address: Address) -> int:
    """Returns the descriptor that holds the supervisor's lock."""
    # Until the supervisor proper takes the signals over, there is nothing to drain or reload.
    signal.signal(signal.SIGHUP, lambda *_: None)
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: os._exit(0))
    address.prepare()
    daemon_lock.take(address)
    deadline, asked = time.monotonic() + _PATIENCE_S, False
    while (lock := address.try_lock("supervisor")) is None:
        if time.monotonic() > deadline:
            raise StoreError(
                f"another supervisor has not given up {address.name} in {_PATIENCE_S:g} s; "
                f"see {address.file('supervisor.log')}"
            )
        if _ask_to_leave(address) and not asked:
            log("taking_over", store=address.name)
            asked = True
        time.sleep(0.05)
    return lock


def _ask_to_leave(address: Address) -> bool:
    if channel := connect(address):
        with contextlib.closing(channel), contextlib.suppress(Closed, TimeoutError):
            channel.post(Ask(1, Halt()))
            while not isinstance(channel.receive(5), Answer):
                pass
            return True
    return False
