"""Killing what is left of attempts that have ended: all that keep their session or their tag."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import os
import time
from collections.abc import Iterable

from actors._common import linux
from actors._common.process_id import ProcessId
from actors._journal.core.events import Run

_EXEC_S = 2.0


def tag(store: str, run: Run) -> str:
    """The mark of one attempt. It has a fixed width, so that it fits its placeholder."""
    owner = os.fsencode(store) + f"\0{run.number}\0{run.nonce}".encode()
    return f"{hashlib.sha256(owner).hexdigest()[:32]}.{run.attempt:010}"


def sweep(store: str, runs: Iterable[Run]) -> set[int]:
    """One pass over all processes. Returns the numbers of the runs that still had any."""
    here = [(run, run.process) for run in runs if run.process]
    by_tag = {tag(store, run): run for run, _ in here}
    by_session = {leader.pid: (run, leader) for run, leader in here if _is_ours(store, leader)}
    earliest = min((leader.started for _, leader in here), default=0)
    found: set[int] = set()
    for pid in linux.pids() if here else ():
        with contextlib.suppress(OSError):  # It is gone, or not ours to kill.
            if not (session := os.getsid(pid)):
                # A kernel thread, or a process whose session began outside this pid namespace.
                # Every attempt starts a session, and no descendant can go back to this one.
                continue
            run, leader = by_session.get(session, (None, None))
            if leader is None or not _in_session(pid, leader):
                run = by_tag.get(_tag_of(pid, earliest))
            if run and pid != os.getpid() and (start := linux.started(pid)) is not None:
                linux.kill(pid, start)
                found.add(run.number)
    return found


def _tag_of(pid: int, earliest: int) -> str:
    if (found := linux.tag_of(pid)) is not None:
        return found
    start = linux.started(pid)
    return "" if start is None or start < earliest else _tag_after_exec(pid, start)


@functools.lru_cache(maxsize=64)  # A stranger that is stuck in its exec costs one wait.
def _tag_after_exec(pid: int, start: int) -> str:
    deadline = time.monotonic() + _EXEC_S
    while (found := linux.tag_of(pid)) is None and time.monotonic() < deadline:
        time.sleep(0.0005)
    return found or ""


def _is_ours(store: str, leader: ProcessId) -> bool:
    """Whether the recorded number can still be that of the attempt's session."""
    if leader.boot != linux.boot_id() or linux.started(leader.pid) not in (None, leader.started):
        return False
    # A copy of a store names processes that belong to the original.
    return leader.store == store


def _in_session(pid: int, leader: ProcessId) -> bool:
    start = linux.started(pid)
    return (
        start is not None and start >= leader.started and linux.session_mark(pid) == leader.session
    )
