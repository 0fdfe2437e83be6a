"""Killing what is left of attempts that have ended: all that keep their session or their tag."""

from __future__ import annotations

import contextlib
import hashlib
import os
import time
from collections.abc import Iterable

from actors import _os
from actors._journal.records import ProcessId, Run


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
    for pid in _os.pids() if here else ():
        with contextlib.suppress(OSError):  # It is gone, or not ours to kill.
            if not (session := os.getsid(pid)):
                continue  # A kernel thread.
            run, leader = by_session.get(session, (None, None))
            if leader is None or not _in_session(pid, leader):
                run = by_tag.get(_tag_of(pid, earliest))
            if run and pid != os.getpid() and (start := _os.started(pid)) is not None:
                _os.kill(pid, start)
                found.add(run.number)
    return found


def _tag_of(pid: int, earliest: int) -> str:
    if (found := _os.tag_of(pid)) is None and (_os.started(pid) or -1) >= earliest:
        time.sleep(0.001)
        found = _os.tag_of(pid)
    return found or ""


def _is_ours(store: str, leader: ProcessId) -> bool:
    """Whether the recorded number can still be that of the attempt's session."""
    if leader.boot != _os.boot_id() or _os.started(leader.pid) not in (None, leader.started):
        return False
    # A copy of a store names processes that belong to the original.
    return leader.store == store


def _in_session(pid: int, leader: ProcessId) -> bool:
    start = _os.started(pid)
    return start is not None and start >= leader.started and _os.session_mark(pid) == leader.session
