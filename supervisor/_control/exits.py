"""Waiting for processes to end, without SIGCHLD."""

from __future__ import annotations

import os
import signal
import subprocess

import trio

from actors._common import linux


async def wait_exit(pid: int, started: int | None) -> None:
    fd = linux.open_exit_fd(pid)
    try:
        while started is not None and linux.started(pid) == started:
            if fd is None:
                await trio.sleep(0.02)
            else:
                await trio.lowlevel.wait_readable(fd)
                return
    finally:
        if fd is not None:
            os.close(fd)


async def end_child(process: subprocess.Popen[bytes], grace_s: float = 0) -> int:
    """Give a child time to leave, then kill it, and reap it."""
    with trio.CancelScope(shield=True):
        if process.poll() is None:
            started = linux.started(process.pid)
            with trio.move_on_after(grace_s):
                await wait_exit(process.pid, started)
            process.kill()
            await wait_exit(process.pid, started)
    return process.wait()


def describe_exit(code: int | None) -> str:
    if code is None:
        return "ended for an unknown reason"
    if code >= 0:
        return f"exited with code {code}"
    try:
        return f"killed by {signal.Signals(-code).name}"
    except ValueError:
        return f"killed by signal {-code}"
