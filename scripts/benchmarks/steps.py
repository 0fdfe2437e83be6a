"""The plain actors that the benchmarks run. A spawner imports this, so it imports little."""

from __future__ import annotations

import fcntl
import os
import time
from pathlib import Path

import trio

from actors import Context, actor, tool

RESULT_BYTES = 200
BEAT_S = 0.02

_PATIENCE_S = 3600.0


def payload(i: int) -> str:
    return str(i).zfill(RESULT_BYTES)


@tool(idempotent=True)
def sync_tool(i: int) -> str:
    return payload(i)


@tool(idempotent=True)
async def async_tool(i: int) -> str:
    return payload(i)


@tool
def sync_once(i: int) -> str:
    return payload(i)


@tool
async def async_once(i: int) -> str:
    return payload(i)


@actor
async def stepper(ctx: Context, kind: str, once: bool, steps: int) -> float:
    """Steps a second. Reading the clock here is safe only because this run is never replayed."""
    started = time.perf_counter()
    for i in range(steps):
        if kind == "sync":
            await ctx.call(sync_once if once else sync_tool, i)
        else:
            await ctx.call(async_once if once else async_tool, i)
    return steps / (time.perf_counter() - started)


@actor(asyncio=True)
async def asyncio_stepper(ctx: Context, kind: str, once: bool, steps: int) -> float:
    return await stepper(ctx, kind, once, steps)


@actor
async def brief(ctx: Context) -> str:
    return await ctx.call(async_tool, 0)


@tool(idempotent=True)
def hold(folder: str) -> None:
    """Sign in, then block until the benchmark unlocks the gate."""
    with Path(folder, "gate").open() as gate:
        Path(folder, "arrived", str(os.getpid())).touch()
        fcntl.flock(gate, fcntl.LOCK_SH)


@actor
async def resident(ctx: Context, folder: str, steps: int) -> None:
    for i in range(steps):
        await ctx.call(async_tool, i)
    await ctx.call(hold, folder)


@tool(idempotent=True)
async def await_kill(path: str) -> None:
    """The first try waits to be killed. The second writes down when it was entered."""
    entered = time.clock_gettime(time.CLOCK_MONOTONIC)
    if not Path(path).exists():
        Path(path).touch()
        await trio.sleep(_PATIENCE_S)
        raise TimeoutError("the benchmark never killed this process")
    Path(path).write_text(f"{entered}\n")


@actor
async def veteran(ctx: Context, folder: str, steps: int, kills: int) -> None:
    """It finishes a step between two kills, so that no death is met with backoff."""
    for i in range(steps):
        await ctx.call(async_tool, i)
    for kill in range(kills):
        await ctx.call(await_kill, f"{folder}/kill-{kill}")


@tool(idempotent=True)
def stamp(path: str) -> None:
    entered = time.clock_gettime(time.CLOCK_MONOTONIC)
    Path(path).write_text(f"{entered}\n")


@actor
async def listener(ctx: Context, age: int, timeout_s: float | None) -> None:
    """Grows old by writing to itself. Then it stamps each file that it is sent the name of."""

    async def one_message(ctx: Context, i: int) -> int:
        if i < age:
            await ctx.send(ctx.id, i)
            await ctx.call(async_tool, await ctx.receive(int))
        else:
            await ctx.call(stamp, await ctx.receive(str, timeout=timeout_s))
        return i + 1

    await ctx.iterate(one_message, 0)


@tool(idempotent=True)
async def beat(path: str) -> None:
    with open(path, "a") as beats:
        beats.write(f"{os.getpid()} {time.clock_gettime(time.CLOCK_MONOTONIC)}\n")
    await trio.sleep(BEAT_S)


@actor
async def pulse(ctx: Context, path: str) -> None:
    """Each step writes down which process entered it, and when."""
    for _ in range(int(_PATIENCE_S / BEAT_S)):
        await ctx.call(beat, path)


@actor
async def item(ctx: Context, i: int) -> str:
    return await ctx.call(async_tool, i)


@actor
async def batch(ctx: Context, size: int) -> int:
    return len(set(await ctx.map(item, range(size))))
