"""A container's first process inherits every orphan, and gets no default signal handling."""

from __future__ import annotations

import contextlib
import os
import signal

_FORWARDED = {signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGQUIT}


def fork_if_first() -> None:
    """As PID 1, return only in a child. The parent forwards signals to it, and reaps."""
    if os.getpid() != 1:
        return
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    heard = {*_FORWARDED, signal.SIGCHLD}
    before = signal.pthread_sigmask(signal.SIG_BLOCK, heard)
    if (daemon := os.fork()) == 0:
        os.setsid()  # Or a terminal's Ctrl-C would arrive twice, and cut the drain short.
        signal.pthread_sigmask(signal.SIG_SETMASK, before)
        return
    while True:
        if (number := signal.sigwait(heard)) in _FORWARDED:
            os.kill(daemon, number)
        elif (code := _reap(daemon)) is not None:
            os._exit(code if code >= 0 else 128 - code)


def _reap(daemon: int) -> int | None:
    """The daemon's exit code, if it is among the dead."""
    with contextlib.suppress(ChildProcessError):
        while (dead := os.waitpid(-1, os.WNOHANG))[0]:
            if dead[0] == daemon:
                return os.waitstatus_to_exitcode(dead[1])
    return None
