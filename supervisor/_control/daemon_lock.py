"""The daemon's lock. While it is held, no client starts a short-lived supervisor.

A daemon holds it exclusively. Those who only look take it shared, and for an instant.

The lock's file can be deleted. So on Linux a daemon also listens at a name that is no file's, where
it says nothing: that only shows that it is still there.
"""

from __future__ import annotations

import contextlib
import fcntl
import os
import select
import socket
import time
from hashlib import sha256

from actors._common import linux
from actors._common.errors import StoreError
from actors._journal.stores.address import Address

_NAME = "daemon.lock"
_TRIES = 5000
_LEAVING_S = 60.0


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
            _show_presence(address)
            return
        if is_taken(address):
            break
        time.sleep(0.001)
    raise StoreError(
        f"a daemon is already serving {address.name}; "
        "'perdure ps' shows it, and 'perdure stop' ends it"
    )


def wait_unseated(address: Address) -> bool:
    """Wait for a daemon whose lock was deleted, which leaves by itself. False if there is none."""
    if not linux.LINUX:
        return False
    with socket.socket(socket.AF_UNIX) as connection:
        connection.settimeout(1)
        if connection.connect_ex(_presence(address)) or linux.peer_uid(connection) != os.geteuid():
            return False
        if is_taken(address):  # It has only just started.
            return False
        gone = select.poll()
        gone.register(connection, select.POLLHUP)
        if not gone.poll(_LEAVING_S * 1000):
            raise StoreError(f"the daemon of {address.name} lost its files, and has not exited")
    return True


def _show_presence(address: Address) -> None:
    if linux.LINUX:
        with socket.socket(socket.AF_UNIX) as listener, contextlib.suppress(OSError):
            listener.bind(_presence(address))  # It fails if such a daemon is still leaving.
            listener.listen()
            listener.detach()  # It stays open until this process ends.


def _presence(address: Address) -> str:
    owner = f"{linux.boot_id()} {os.geteuid()} {address.path}"
    return f"\0perdure-{sha256(os.fsencode(owner)).hexdigest()}"
