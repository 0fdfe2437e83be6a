"""The start of a supervisor process. The socket and other processes come before the slow imports."""

from __future__ import annotations

import contextlib
import os
import socket
from typing import TYPE_CHECKING

from actors._common import linux
from actors._journal.stores.address import Address
from supervisor._control import launch
from supervisor._control.protocol import SOCKET, Options

if TYPE_CHECKING:
    from supervisor._main.daemon_options import DaemonOptions


def boot(
    options: Options,
    daemon_options: DaemonOptions | None = None,
    spawner: launch.SpawnerProcess | None = None,
    *,
    embedded: bool = False,
) -> tuple[int, str]:
    """Returns the exit code and, unless that is 0, the reason. ``daemon_options`` make it a daemon."""
    os.set_inheritable(options.lock, False)
    launch.prepare()
    listener = _listen(Address(options.store).file(SOCKET))  # First, for the journal to watch.
    journal = launch.journal(options.store)
    early = (
        {(options.app, frozenset(os.environb.items())): spawner} if options.app and spawner else {}
    )

    import trio

    from supervisor._main.supervisor import Supervisor

    return trio.run(Supervisor(options, daemon_options, embedded).run, listener, journal, early)


def _listen(path: str) -> socket.socket:
    with contextlib.suppress(FileNotFoundError):
        os.unlink(path)  # It is stale: this process holds the lock.
    listener = socket.socket(socket.AF_UNIX)
    with linux.socket_address(path) as address:
        listener.bind(address)
    os.chmod(path, 0o600)
    listener.listen(1024)
    listener.setblocking(False)
    return listener
