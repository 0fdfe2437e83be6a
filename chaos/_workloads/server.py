"""The program in the supervision tree: ``python -m chaos._workloads.server WITNESS``.

It holds a lock, as a server holds its port, and shares it with a descendant that leaves its process
group. If it finds the lock taken, some part of an earlier start is still alive.
"""

from __future__ import annotations

import fcntl
import os
import signal
import sys
import time

from chaos._common import witness
from chaos._common.history import Note

_BEAT_S = 0.1


def main(path: str) -> None:
    lock = os.open(witness.scratch_path(path, "server.lock"), os.O_RDWR | os.O_CREAT)
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        witness.write_note(path, Note("outlived", "server", "", os.getpid()))
    if (descendant := os.fork()) == 0:
        signal.pause()
        return
    os.setpgid(descendant, descendant)
    while True:
        witness.write_note(path, Note("alive", "server", "", os.getpid()))
        time.sleep(_BEAT_S)


if __name__ == "__main__":
    main(sys.argv[1])
