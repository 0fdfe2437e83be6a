"""A run's memory limit and deadline, watched from outside its process."""

from __future__ import annotations

import math
import time

import trio

from actors import _os
from actors._journal import rules
from actors._journal.records import Event, Run

_EVERY_S = 0.1


async def wait_breach(run: Run, pid: int) -> Event:
    """Returns the event that fails the run."""
    while True:
        left_s = (run.deadline_at or math.inf) - time.time()
        if left_s <= 0:
            return rules.past_deadline(run)
        if run.max_memory and (used := _os.memory_over(pid, run.max_memory)):
            mib = f"{used / 2**20:,.0f} MiB of memory, over its limit of {run.max_memory / 2**20:,.0f}"
            return rules.failing("MemoryError", f"the run used {mib} MiB")
        await trio.sleep(min(left_s, _EVERY_S if run.max_memory else 1))
