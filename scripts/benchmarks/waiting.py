"""What a store full of waiting runs costs, and how soon a message wakes one of them."""

from __future__ import annotations

import statistics
from pathlib import Path

from scripts.benchmarks import fill
from scripts.benchmarks.daemon import Daemon, serve
from scripts.benchmarks.figure import Figure
from scripts.benchmarks.probes import idle_percent, in_turns, wake_ms
from scripts.benchmarks.steps import listener

RUNS = 1_000_000
AGE = 10_000
IDLE_S = 20.0
WAKES = 21
PAIRS = 11


def measure(folder: Path, runs: int = RUNS, age: int = AGE, idle_s: float = IDLE_S) -> list[Figure]:
    ages = {"young": 1, "old": age}  # These two are among the `runs`.
    fill.waiting(folder, runs - len(ages))
    with serve(folder) as daemon:
        for id, iterations in ages.items():
            daemon.client.start(listener, {"age": iterations, "timeout_s": None}, id=id)
            daemon.await_suspension(id)
        if (waiting := sum(run["status"] == "waiting" for run in daemon.client.list())) != runs:
            raise RuntimeError(f"{waiting} runs are waiting, not {runs}")
        return [
            *_idle(daemon, runs, idle_s),
            *_wakes(daemon, runs - len(ages)),
            *_ages(daemon, age),
        ]


def _idle(daemon: Daemon, runs: int, idle_s: float) -> list[Figure]:
    (percent,) = idle_percent([daemon], idle_s)
    staff = daemon.pids("supervisor", "journal", "spawner")
    others = sum(process.pid not in staff for process in daemon.processes())
    return [
        Figure(f"actor processes, {runs:,} runs waiting", others, ""),
        Figure("idle tree: CPU", percent, "% core"),
        Figure("idle tree: PSS", daemon.pss_mib(), "MiB"),
    ]


def _wakes(daemon: Daemon, runs: int) -> list[Figure]:
    gaps = [wake_ms(daemon, fill.name(i * runs // WAKES)) for i in range(WAKES)]
    return [
        Figure("send to next tool: median", statistics.median(gaps), "ms"),
        Figure("send to next tool: first after idling", gaps[0], "ms"),
        Figure(f"send to next tool: slowest of {WAKES}", max(gaps), "ms"),
    ]


def _ages(daemon: Daemon, age: int) -> list[Figure]:
    young, old = in_turns(["young", "old"], lambda id, _: wake_ms(daemon, id), PAIRS)
    return [
        Figure("wake at 1 iteration", young, "ms"),
        Figure(f"wake at {age:,} iterations", old, "ms"),
        Figure("wake: old over young", old / young, ""),
    ]
