"""The daemon's lock. While it is held, no client starts a short-lived supervisor.

A daemon holds it exclusively. Those who only look take it shared, and for an instant.
"""

from __future__ import annotations

import fcntl
import os
import time

from actors._errors import StoreError
from actors._journal.address import Address

_NAME = "daemon.lock"
_TRIES = 5000


def is_taken(address: Address) -> bool:
    try:
        fd = os.open(address.file(_NAME), os.O_RDONLY)
    except (FileNotFoundError, NotADirectoryError):
        return False
    except PermissionError:
        raise StoreError(f"only the owner of {address.name} can use it") from None
    try:
        fcntl.flock(fd, fcntl.LOCK_SH | fcntl.LOCK_NB)
        fcntl.flock(fd, fcntl.LOCK_UN)  # Closing would not do, had another thread just forked.
    except BlockingIOError:
        return True
    finally:
        os.close(fd)
    return False


def take(address: Address) -> None:
    """Hold the lock until this process ends."""
    for _ in range(_TRIES):
        if address.try_lock("daemon") is not None:
            return
        if is_taken(address):
            break
        time.sleep(0.001)
    raise StoreError(
        f"a daemon is already serving {address.name}; "
        "'perdure ps' shows it, and 'perdure stop' ends it"
    )
