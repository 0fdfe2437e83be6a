"""The memory of many actors, and of many agents, that are all in the middle of a step."""

from __future__ import annotations

import fcntl
import os
import statistics
from collections.abc import Callable
from pathlib import Path

from chaos._workloads.model import pointed_at
from chaos.mock import MockAnthropic, tool_use
from scripts.benchmarks.daemon import Daemon, expect, serve
from scripts.benchmarks.figure import Figure
from scripts.benchmarks.steps import resident
from supervisor.api import Client

ACTORS = 500
AGENTS = 100
STEPS = 10

_PATIENCE_S = 300.0


def measure(folder: Path, actors: int = ACTORS, agents: int = AGENTS) -> list[Figure]:
    return [
        *plain(folder / "actors", actors),
        *_agents(folder / "ours", "live_agent", agents, "agent"),
        *_agents(folder / "theirs", "live_framework", agents, "Pydantic AI agent"),
    ]


def plain(folder: Path, count: int = ACTORS) -> list[Figure]:
    def start(client: Client) -> str:
        return client.start(resident, {"folder": str(folder), "steps": STEPS})

    return _crowd(folder, start, count, "actor")


def _agents(folder: Path, module: str, count: int, noun: str) -> list[Figure]:
    def start(client: Client) -> str:
        return client.start(f"scripts.benchmarks.{module}:holder", {"prompt": "Hold on."})

    mock = MockAnthropic([["I will.", tool_use("hold", folder=str(folder))], "Done."])
    with mock, pointed_at(mock):
        return _crowd(folder, start, count, noun)


def _crowd(folder: Path, start: Callable[[Client], str], count: int, noun: str) -> list[Figure]:
    arrived = folder / "arrived"
    arrived.mkdir(parents=True)
    with serve(folder, max_actors=count) as daemon:
        with (folder / "gate").open("w") as gate:
            fcntl.flock(gate, fcntl.LOCK_EX)
            ids = [start(daemon.client) for _ in range(count)]
            expect(lambda: len(os.listdir(arrived)) >= count, f"{count} {noun}s", _PATIENCE_S)
            figures = _weigh(daemon, count, noun)
        for id in ids:
            daemon.client.wait(id, timeout=_PATIENCE_S)
    return figures


def _weigh(daemon: Daemon, count: int, noun: str) -> list[Figure]:
    mib = {process.pid: process.memory_full_info().pss / 2**20 for process in daemon.processes()}
    each = [mib[int(pid)] for pid in os.listdir(daemon.folder / "arrived")]
    return [
        Figure(f"PSS of {count} live {noun}s: mean", statistics.mean(each), "MiB"),
        Figure(f"PSS of {count} live {noun}s: largest", max(each), "MiB"),
        Figure(f"PSS of the whole tree, per {noun}", sum(mib.values()) / count, "MiB"),
    ]
