"""A run's memory limit, watched from outside its process."""

from __future__ import annotations

import contextlib
import functools
import os
import time
from collections import defaultdict

import trio

from actors._common import linux
from actors._journal.core.events import Run
from actors._journal.process import sweep

_EVERY_S = 0.1
_CENSUS_S = 0.25


async def wait_over_limit(run: Run, pid: int) -> int:
    """Returns the bytes in use."""
    while not (used := linux.memory_over(_members(run, pid), run.max_memory)):
        await trio.sleep(_EVERY_S)
    return used


def _members(run: Run, pid: int) -> list[int]:
    """As for the sweep, all that keep the attempt's session or its tag, whoever their parent is.
    The attempt's process is alive, so its number can name no other session."""
    census = _census(time.monotonic() // _CENSUS_S)
    tag = sweep.tag(run.process.store if run.process else "", run)
    return [pid, *census.get(pid, ()), *census.get(tag, ())]


@functools.lru_cache(maxsize=1)
def _census(period: float) -> dict[int | str, list[int]]:
    """Every process, by its session and by its tag. All runs share one pass in each ``period``."""
    census: dict[int | str, list[int]] = defaultdict(list)
    for pid in linux.pids():
        with contextlib.suppress(OSError):  # It is gone.
            if session := os.getsid(pid):  # A kernel thread has none.
                census[session].append(pid)
                census[linux.tag_of(pid) or ""].append(pid)
    return census
