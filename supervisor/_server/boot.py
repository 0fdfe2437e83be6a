"""The start of a supervisor process. The socket and the journal come before the slow imports."""

from __future__ import annotations

import contextlib
import os
import resource
import signal
import socket
import sys
from typing import NoReturn

import msgspec

from actors import _os
from actors._journal.address import Address
from supervisor import _launch
from supervisor._protocol import SOCKET, Options


def main() -> NoReturn:
    boot(msgspec.json.decode(sys.argv[1], type=Options))


def boot(options: Options) -> NoReturn:
    os.set_inheritable(options.lock, False)
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    with contextlib.suppress(ValueError, OSError):
        _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (min(hard, 65_536), hard))
    journal = _launch.journal(options.store)
    listener = _listen(Address(options.store).file(SOCKET))

    import trio

    from supervisor._server.core import Supervisor

    code = trio.run(Supervisor(options).run, listener, journal)
    sys.stderr.flush()
    os._exit(code)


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
