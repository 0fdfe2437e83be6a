"""The processes that a trial started: the only ones that it may signal."""

from __future__ import annotations

import contextlib
import os
import secrets
import signal
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial

import psutil

from chaos._common.environment import overriding

_MARK = "CHAOS_TREE"
_POLL_S = 0.005
_DEATH_TIMEOUT_S = 10.0


@dataclass(frozen=True)
class OwnedProcess:
    """A process that the trial started. The start time guards against the reuse of its pid."""

    pid: int
    started: float


def wait_until(condition: Callable[[], object], timeout_s: float, poll_s: float = _POLL_S) -> bool:
    deadline = time.monotonic() + timeout_s
    while not condition():
        if time.monotonic() > deadline:
            return False
        time.sleep(poll_s)
    return True


class OwnedProcesses:
    """Finds and signals the processes that the trial started, and no others.

    Each inherits a random mark in its environment. The parent's pid would not do, since an orphan
    loses it.
    """

    def __init__(self, mark: str) -> None:
        self._mark = mark

    def environment(self) -> dict[str, str]:
        """What makes a new process one of ours."""
        return {_MARK: self._mark}

    def member(self, pid: int) -> OwnedProcess | None:
        """The live process with this pid, if it is one of ours."""
        with contextlib.suppress(psutil.Error):
            process = psutil.Process(pid)
            if pid != os.getpid() and process.environ().get(_MARK) == self._mark:
                return OwnedProcess(pid, process.create_time())
        return None

    def members(self) -> list[OwnedProcess]:
        return [member for member in map(self.member, psutil.pids()) if member]

    def signal(self, member: OwnedProcess, number: int) -> psutil.Process | None:
        """The process that was signalled. None if it was gone, or never was ours."""
        with contextlib.suppress(psutil.NoSuchProcess):
            process = psutil.Process(member.pid)
            if self.member(member.pid) == member:
                process.send_signal(number)  # psutil compares the start time once more.
                return process
        return None

    def kill(self, member: OwnedProcess) -> bool:
        return bool(self.kill_together([member]))

    def kill_together(self, members: Iterable[OwnedProcess]) -> list[OwnedProcess]:
        """SIGKILL all before waiting for any. Returns those that were alive and now are dead."""
        hit = [(x, process) for x in members if (process := self.signal(x, signal.SIGKILL))]
        return [x for x, process in hit if wait_until(partial(_is_dead, process), _DEATH_TIMEOUT_S)]

    def kill_all(self) -> None:
        """Go on until a pass finds nobody, because a victim may have just forked."""

        def found_nobody() -> bool:
            self.kill_together(members := self.members())
            return not members

        wait_until(found_nobody, _DEATH_TIMEOUT_S)


def describe(member: OwnedProcess) -> str:
    with contextlib.suppress(psutil.Error):
        return f"{member.pid} ({' '.join(psutil.Process(member.pid).cmdline())})"
    return str(member.pid)


def _is_dead(process: psutil.Process) -> bool:
    try:
        return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@contextlib.contextmanager
def open_tree() -> Iterator[OwnedProcesses]:
    """Mark every process started inside the block, and kill those that outlive it."""
    mark = secrets.token_hex(16)
    tree = OwnedProcesses(mark)
    with overriding({_MARK: mark}):
        try:
            yield tree
        finally:
            tree.kill_all()
