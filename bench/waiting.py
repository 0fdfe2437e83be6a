"""What a store full of waiting runs costs, and how soon a message wakes one of them."""

from __future__ import annotations

import statistics
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil

from actors import Context, actor, tool
from bench.daemon import Daemon, expect, now, serve
from bench.figure import Figure
from bench.steps import async_tool
from supervisor.api import Client

RUNS = 20_000
AGE = 10_000
MAX_ACTORS = 4
IDLE_S = 20.0
WAKES = 21
PAIRS = 11
TARGET_CPU_PERCENT = 1
TARGET_WAKE_MS = 50
TARGET_AGE_RATIO = 1.2  # Equal, but for the noise in two medians of a few milliseconds.

_SUBMITTERS = 4
_WEEK_S = 7 * 24 * 3600.0
_FILL_TIMEOUT_S = 3600.0
_WAKE_TIMEOUT_S = 60.0


@tool(idempotent=True)
def stamp(path: str) -> None:
    entered = now()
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


def measure(folder: Path, runs: int = RUNS, age: int = AGE, idle_s: float = IDLE_S) -> list[Figure]:
    with serve(folder, MAX_ACTORS) as daemon:
        started = now()
        _fill(daemon, runs, age)
        print(f"waiting: made {runs:,} runs in {now() - started:.0f} s", file=sys.stderr)
        return [
            *_idle(daemon, runs, idle_s),
            *_wakes(daemon.client, folder, runs),
            *_ages(daemon.client, folder, age),
        ]


def _fill(daemon: Daemon, runs: int, age: int) -> None:
    """Every other run also has a timer. `young` and `old` are among the `runs`."""
    inputs: dict[str, dict[str, float | None]] = {
        "old": {"age": age, "timeout_s": None},
        "young": {"age": 1, "timeout_s": None},
    }
    for i in range(runs - len(inputs)):
        inputs[f"run-{i}"] = {"age": 0, "timeout_s": _WEEK_S if i % 2 else None}
    client = daemon.client
    with ThreadPoolExecutor(_SUBMITTERS) as pool:
        list(pool.map(lambda id: client.start(listener, inputs[id], id=id), inputs))

    def settled() -> bool:
        if daemon.pids("actor"):
            return False
        return not any(run["status"] in ("queued", "running") for run in client.list())

    expect(settled, "every run to wait", _FILL_TIMEOUT_S, poll_s=1)
    if (waiting := sum(run["status"] == "waiting" for run in client.list())) != runs:
        raise RuntimeError(f"{waiting} runs are waiting, not {runs}")


def _idle(daemon: Daemon, runs: int, idle_s: float) -> list[Figure]:
    staff, processes = daemon.pids("supervisor", "journal", "spawner"), daemon.processes()
    others = sum(process.pid not in staff for process in processes)
    started, before = now(), _cpu_s(processes)
    time.sleep(idle_s)
    processes = daemon.processes()
    percent = 100 * (_cpu_s(processes) - before) / (now() - started)
    mib = sum(process.memory_full_info().pss for process in processes) / 2**20
    return [
        Figure(f"actor processes, {runs:,} runs waiting", others, "", under=1),
        Figure("idle tree: CPU", percent, "% core", under=TARGET_CPU_PERCENT),
        Figure("idle tree: PSS", mib, "MiB"),
    ]


def _cpu_s(processes: list[psutil.Process]) -> float:
    """With the time of reaped children, so that short-lived processes count too."""
    times = [process.cpu_times() for process in processes]
    return sum(x.user + x.system + x.children_user + x.children_system for x in times)


def _wakes(client: Client, folder: Path, runs: int) -> list[Figure]:
    gaps = [_wake_ms(client, folder, f"run-{i * (runs - 2) // WAKES}") for i in range(WAKES)]
    return [
        Figure("send to next tool: median", statistics.median(gaps), "ms", under=TARGET_WAKE_MS),
        Figure("send to next tool: first after idling", gaps[0], "ms"),
        Figure(f"send to next tool: slowest of {WAKES}", max(gaps), "ms"),
    ]


def _ages(client: Client, folder: Path, age: int) -> list[Figure]:
    gaps: dict[str, list[float]] = {"young": [], "old": []}
    for pair in range(PAIRS):
        for id in sorted(gaps, reverse=pair % 2 == 1):
            gaps[id].append(_wake_ms(client, folder, id))
    young, old = statistics.median(gaps["young"]), statistics.median(gaps["old"])
    return [
        Figure("wake at 1 iteration", young, "ms"),
        Figure(f"wake at {age:,} iterations", old, "ms", under=TARGET_WAKE_MS),
        Figure("wake: old over young", old / young, "", under=TARGET_AGE_RATIO),
    ]


def _wake_ms(client: Client, folder: Path, id: str) -> float:
    """Each sample starts from a run that has no process, so it includes a fork and a replay."""
    expect(lambda: client.show(id)["status"] == "waiting", f"{id} to wait", _WAKE_TIMEOUT_S)
    expect(lambda: all(row["run"] != id for row in client.ps()), f"{id} to exit", _WAKE_TIMEOUT_S)
    path = folder / "stamp"
    path.write_text("")
    sent = now()
    client.send(id, str(path))
    expect(lambda: path.read_text().endswith("\n"), f"{id} to wake", _WAKE_TIMEOUT_S)
    return (float(path.read_text()) - sent) * 1000
