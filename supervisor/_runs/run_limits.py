"""A run's memory limit and deadline, watched from outside its process."""

from __future__ import annotations

import contextlib
import functools
import math
import os
import time
from collections import defaultdict

import trio

from actors._common import linux
from actors._journal.core import rules
from actors._journal.core.events import Event, Run
from actors._journal.process import sweep

_EVERY_S = 0.1
_CENSUS_S = 0.25


async def wait_breach(run: Run, pid: int) -> Event:
    """Returns the event that fails the run."""
    while True:
        left_s = (run.deadline_at or math.inf) - time.time()
        if left_s <= 0:
            return rules.past_deadline(run)
        if run.max_memory and (used := linux.memory_over(_members(run, pid), run.max_memory)):
            mib = f"{used / 2**20:,.0f} MiB of memory, over its limit of {run.max_memory / 2**20:,.0f}"
            return rules.failing("MemoryError", f"the run used {mib} MiB")
        await trio.sleep(min(left_s, _EVERY_S if run.max_memory else 1))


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
