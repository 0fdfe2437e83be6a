"""Starting one of Perdure's own processes. It imports little, since it comes first."""

from __future__ import annotations

import contextlib
import os
import resource
import signal
import socket
import subprocess
import sys
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import actors
from actors._common import limits, passwords
from actors._release import VERSION

_ROOT = os.path.dirname(os.path.dirname(actors.__file__))
_SAME_RELEASE = os.path.join(os.path.dirname(__file__), "same_release.py")


def prepare() -> None:
    """Set what a supervisor and all that it starts need."""
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    with contextlib.suppress(ValueError, OSError):
        _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (min(hard, 65_536), hard))


def python(
    module: str,
    *args: object,
    fds: Sequence[int],
    interpreter: str = sys.executable,
    path: Sequence[str] = (),
    first: str = "",
    **options: Any,
) -> subprocess.Popen[bytes]:
    """Run ``module.main()``. The working directory is kept off the path: it is the user's.

    ``first`` is a script to run before the module is imported.
    """
    script = f"import runpy; runpy.run_path({first!r}, run_name='__main__'); " if first else ""
    known = [entry for entry in path or sys.path if entry.endswith("-packages")]
    code = (  # Imports make little garbage, and looking for it takes a sixth of their time.
        f"import gc, sys; gc.disable(); sys.path += {[*known, _ROOT]!r}; "
        f"{script}import {module} as m; gc.freeze(); gc.enable(); m.main()"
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
        return python(
            "actors._journal.process.server",
            store,
            fd,
            fds=[fd],
            process_group=0,
            env=passwords.environment(),
        ), ours


class SpawnerProcess(NamedTuple):
    process: subprocess.Popen[bytes]
    pipe: socket.socket
    lifeline: int  # Closing it kills the process.


def spawner(app: Mapping[str, Any], environment: Mapping[bytes, bytes]) -> SpawnerProcess:
    """``app`` holds an ``App``'s fields. None of its code is imported before a ``Load``."""
    environment = {
        # Or a loop over a set of strings would take another order after a restart, and diverge.
        b"PYTHONHASHSEED": b"0",
        **environment,
        limits.TAG.encode(): b"-" * limits.TAG_CHARS,
    }
    environment.pop(limits.HTTP_TOKEN.encode(), None)  # A client's, which is no more for actors.
    with contextlib.ExitStack() as theirs, contextlib.ExitStack() as ours:
        pipe, far = socket.socketpair()
        ours.enter_context(pipe)
        theirs.enter_context(far)
        lifeline, writer = os.pipe()
        ours.callback(os.close, writer)
        theirs.callback(os.close, lifeline)
        fds = [far.fileno(), lifeline]
        process = python(
            "actors._spawner.spawner", *fds, app.get("module") or app["file"], VERSION,
            fds=fds, first=_SAME_RELEASE,
            interpreter=app["python"], path=app["path"], cwd=app["cwd"], env=environment,
            stdout=2, start_new_session=True,
        )  # fmt: skip
        ours.pop_all()
    return SpawnerProcess(process, pipe, writer)
