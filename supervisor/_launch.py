"""Starting one of Perdure's own processes."""

from __future__ import annotations

import os
import socket
import subprocess
import sys
from collections.abc import Sequence
from typing import Any

import actors

_ROOT = os.path.dirname(os.path.dirname(actors.__file__))


def python(
    module: str,
    *args: object,
    fds: Sequence[int],
    interpreter: str = sys.executable,
    path: Sequence[str] = (),
    **options: Any,
) -> subprocess.Popen[bytes]:
    """Run ``module.main()``. The working directory is kept off the path: it is the user's."""
    known = [entry for entry in path or sys.path if entry.endswith("-packages")]
    code = (  # Imports make little garbage, and looking for it takes a sixth of their time.
        f"import gc, sys; gc.disable(); sys.path += {[*known, _ROOT]!r}; import {module} as m; "
        "gc.freeze(); gc.enable(); m.main()"
    )
    return subprocess.Popen(
        [interpreter, "-P", "-c", code, *map(str, args)],
        stdin=subprocess.DEVNULL,
        pass_fds=fds,
        **options,
    )


def journal(store: str) -> tuple[subprocess.Popen[bytes], socket.socket]:
    ours, theirs = socket.socketpair()
    with theirs:
        fd = theirs.fileno()
        # In a group of its own, so that if the supervisor dies while the journal is stopped, the
        # kernel wakes it, as it does any orphaned group, and it can give up its lock.
        return python("actors._journal.server", store, fd, fds=[fd], process_group=0), ours
