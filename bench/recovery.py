"""The time from SIGKILL of an actor with a long history to the start of its next step."""

from __future__ import annotations

import time
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

import psutil
import trio

from actors import Context, actor, tool
from bench.daemon import now
from bench.figure import Figure
from bench.steps import async_tool
from supervisor.api import connect

STEPS = 1000
TARGET_MS = 150

_PATIENCE_S = 60.0


@tool(idempotent=True)
async def next_step(flag: str) -> float:
    """The first try waits to be killed. The second returns the time at which it was entered."""
    entered = now()
    if not Path(flag).exists():
        Path(flag).touch()
        await trio.sleep(_PATIENCE_S)
        raise TimeoutError("the benchmark never killed this process")
    return entered


@actor
async def veteran(ctx: Context, flag: str, steps: int) -> float:
    for i in range(steps):
        await ctx.call(async_tool, i)
    return await ctx.call(next_step, flag)


def measure(folder: Path, steps: int = STEPS) -> list[Figure]:
    flag = folder / "ready"
    with ThreadPoolExecutor() as pool, connect(store=str(folder / "journal.db")) as client:
        entered = pool.submit(client.run, veteran, {"flag": str(flag), "steps": steps})
        _wait_for(flag, entered)
        (victim,) = [psutil.Process(row["pid"]) for row in client.ps() if row["role"] == "actor"]
        killed = now()
        victim.kill()
        gap_ms = (entered.result(_PATIENCE_S) - killed) * 1000
    return [Figure(f"kill to next step, after {steps:,} steps", gap_ms, "ms", under=TARGET_MS)]


def _wait_for(flag: Path, run: Future[float]) -> None:
    deadline = now() + _PATIENCE_S
    while not flag.exists():
        if run.done() or now() > deadline:
            run.result(0)  # Raises the run's error, or a timeout.
        time.sleep(0.02)
