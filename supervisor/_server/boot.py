"""The start of a supervisor process. The socket and the journal come before the slow imports."""

from __future__ import annotations

import contextlib
import os
import resource
import signal
import socket
import sys
from typing import TYPE_CHECKING, NoReturn

import msgspec

from actors import _os
from actors._journal.address import Address
from supervisor import _launch
from supervisor._protocol import SOCKET, Options

if TYPE_CHECKING:
    from supervisor._server.charter import Charter


def main() -> NoReturn:
    outcome = boot(msgspec.json.decode(sys.argv[1], type=Options))
    sys.stderr.flush()
    os._exit(outcome[0])


def boot(options: Options, charter: Charter | None = None) -> tuple[int, str]:
    """Returns the exit code and, unless that is 0, the reason. A charter makes it a daemon."""
    os.set_inheritable(options.lock, False)
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    with contextlib.suppress(ValueError, OSError):
        _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (min(hard, 65_536), hard))
    journal = _launch.journal(options.store)
    listener = _listen(Address(options.store).file(SOCKET))

    import trio

    from supervisor._server.core import Supervisor

    return trio.run(Supervisor(options, charter).run, listener, journal)


def _listen(path: str) -> socket.socket:
    with contextlib.suppress(FileNotFoundError):
        os.unlink(path)  # It is stale: this process holds the lock.
    listener = socket.socket(socket.AF_UNIX)
    with _os.socket_address(path) as address:
        listener.bind(address)
    os.chmod(path, 0o600)
    listener.listen(1024)
    listener.setblocking(False)
    return listener
