"""One round: each workload on every system in turn, and Perdure's ratios to the baseline."""

from __future__ import annotations

import random
import sys
from collections.abc import Callable
from pathlib import Path

from scripts.benchmarks.figure import Figure
from scripts.benchmarks.peers.job import Job
from scripts.benchmarks.peers.trial import Trial, open_trial

PERDURE, FLOOR, LOOMFLOW = "Perdure", "bare SQLite", "LoomFlow"
REUSE = "Perdure, with reuse"
BASELINES = ("DBOS", "LangGraph")  # LoomFlow is none, since it does not sync each step.
ACTOR, TREE, AGENT = "Perdure, actor killed", "Perdure, all killed", "Agent app, all killed"
SERIAL, CONCURRENT, SHORT, RECOVERY, STORAGE = "serial", "concurrent", "short", "kill", "storage"

JOBS = {
    SERIAL: Job(steps=2000),
    CONCURRENT: Job(steps=100, runs=64, width=64),
    SHORT: Job(steps=5, runs=256, width=8),
    RECOVERY: Job(steps=1001, crash=True, warm_up=False),
    STORAGE: Job(steps=1000, result_bytes=2048, transcript=True, warm_up=False),
}
KILL_CASES = (ACTOR, TREE, AGENT)

_OTHERS = {"DBOS": "dbos", "LangGraph": "langgraph", LOOMFLOW: "loomflow", FLOOR: "floor"}
_DRIVERS = {
    PERDURE: "perdure",
    REUSE: "perdure_reuse",
    ACTOR: "perdure",
    TREE: "perdure",
    AGENT: "perdure_agent",
    **_OTHERS,
}

_Reading = Callable[[Trial, str], float]


def ours_in(workload: str) -> list[str]:
    return {RECOVERY: [*KILL_CASES], SHORT: [PERDURE, REUSE]}.get(workload, [PERDURE])


def figure_name(workload: str, system: str) -> str:
    return f"{workload}: {system}"


def ratio_name(workload: str, system: str) -> str:
    return f"{workload}: {system}, ratio"


def measure(folder: Path, jobs: dict[str, Job] = JOBS) -> list[Figure]:
    figures = []
    for workload, job in jobs.items():
        print(f"peers: {workload}", file=sys.stderr)
        take = {RECOVERY: _recovery, STORAGE: _storage}.get(workload, _rate)
        figures += take(workload, job, folder)
    return figures


def _rate(workload: str, job: Job, folder: Path) -> list[Figure]:
    count, unit = (job.runs, "runs/s") if workload == SHORT else (job.runs * job.steps, "steps/s")
    rates = _each(ours_in(workload), job, folder, lambda trial, _: count / trial.seconds())
    best = max(rates[name] for name in BASELINES)
    return _figures(workload, rates, unit) + [
        Figure(ratio_name(workload, x), rates[x] / best, "x faster") for x in ours_in(workload)
    ]


def _recovery(workload: str, job: Job, folder: Path) -> list[Figure]:
    gaps = _each(
        [*KILL_CASES], job, folder, lambda x, name: x.recovery_ms(actor_only=name == ACTOR)
    )
    best = min(gaps[name] for name in BASELINES)
    return _figures(workload, gaps, "ms") + [
        Figure(ratio_name(workload, name), best / gaps[name], "x sooner") for name in KILL_CASES
    ]


def _storage(workload: str, job: Job, folder: Path) -> list[Figure]:
    sizes = _each([PERDURE], job, folder, lambda trial, _: trial.megabytes())
    ratio = sizes[PERDURE] / sizes[FLOOR]
    relative = Figure(ratio_name(workload, PERDURE), ratio, "x floor")
    return [*_figures(workload, sizes, "MB"), relative]


def _each(ours: list[str], job: Job, folder: Path, read: _Reading) -> dict[str, float]:
    """The order is drawn anew each time, so that a drifting disk favours no one."""
    names, values = [*ours, *_OTHERS], {}
    for name in random.sample(names, len(names)):
        with open_trial(_DRIVERS[name], job, folder) as trial:
            values[name] = read(trial, name)
    return {name: values[name] for name in names}


def _figures(workload: str, values: dict[str, float], unit: str) -> list[Figure]:
    return [Figure(figure_name(workload, name), value, unit) for name, value in values.items()]
