"""The memory of many actors that are all in the middle of a step."""

from __future__ import annotations

import fcntl
import os
import statistics
from pathlib import Path

from actors import Context, actor, tool
from bench.daemon import Daemon, expect, serve
from bench.figure import Figure
from bench.steps import async_tool

ACTORS = 500
STEPS = 10
TARGET_MIB = 8

_PATIENCE_S = 300.0


@tool(idempotent=True)
def hold(folder: str) -> None:
    """Sign in, then block until the benchmark unlocks the gate."""
    with Path(folder, "gate").open() as gate:
        Path(folder, "arrived", str(os.getpid())).touch()
        fcntl.flock(gate, fcntl.LOCK_SH)


@actor
async def resident(ctx: Context, folder: str) -> None:
    for i in range(STEPS):
        await ctx.call(async_tool, i)
    await ctx.call(hold, folder)


def measure(folder: Path, actors: int = ACTORS) -> list[Figure]:
    arrived = folder / "arrived"
    arrived.mkdir()
    with serve(folder, max_actors=actors) as daemon:
        with (folder / "gate").open("w") as gate:
            fcntl.flock(gate, fcntl.LOCK_EX)
            ids = [daemon.client.start(resident, {"folder": str(folder)}) for _ in range(actors)]
            expect(lambda: len(os.listdir(arrived)) >= actors, f"{actors} actors", _PATIENCE_S)
            figures = _weigh(daemon, actors)
        for id in ids:
            daemon.client.wait(id, timeout=_PATIENCE_S)
    return figures


def _weigh(daemon: Daemon, actors: int) -> list[Figure]:
    mib = {process.pid: process.memory_full_info().pss / 2**20 for process in daemon.processes()}
    each = [mib[pid] for pid in daemon.pids("actor")]
    if len(each) != actors:
        raise RuntimeError(f"{len(each)} actors are alive, not {actors}")
    return [
        Figure(f"PSS of {actors} live actors: mean", statistics.mean(each), "MiB"),
        Figure(f"PSS of {actors} live actors: largest", max(each), "MiB", under=TARGET_MIB),
        Figure("PSS of the whole tree, per actor", sum(mib.values()) / actors, "MiB"),
    ]
