"""One round: a turn's time and a kill's cost on every system, as the mock model sees them."""

from __future__ import annotations

import contextlib
import random
import shutil
import sys
import threading
from collections.abc import Iterator
from pathlib import Path

from chaos._workloads.model import pointed_at
from chaos.mock import MockAnthropic, Reply, Request, tool_use
from scripts.benchmarks.daemon import now
from scripts.benchmarks.figure import Figure
from scripts.benchmarks.peers.job import Job
from scripts.benchmarks.peers.trial import Trial, open_trial

TURNS = 40

_BASELINE = "DBOS"
_TIMED = {
    "Perdure": "perdure",
    "our Agent": "perdure_own",
    _BASELINE: "dbos",
    "Temporal": "temporal",
    "no durability": "floor",
}
# Temporal is left out: it would ask again only at the activity's timeout, which is a setting.
_KILLED = {
    "Perdure, actor": "perdure",
    "Perdure, all": "perdure",
    "Perdure script, all": "perdure_script",
    "our Agent, actor": "perdure_own",
    "our Agent, all": "perdure_own",
    _BASELINE: "dbos",
}


class _Model:
    """It calls both tools in each turn, and notes when each request of the long run came."""

    def __init__(self, job: Job) -> None:
        self.asked: list[tuple[int, float]] = []
        self._job = job

    def answer(self, request: Request) -> Reply:
        turn, turns = request.turn, int(request.prompt)
        if turns == self._job.steps:
            self.asked.append((turn, now()))
        if turn < turns:
            return Reply(["Next.", tool_use("look_up", item=turn), tool_use("order", item=turn)])
        awaits_kill = self._job.crash and request.attempt == 1
        return Reply("Done.", hold=threading.Event() if awaits_kill else None)

    def times(self) -> list[float]:
        """No turn may be missing, and none repeated but the one that was killed."""
        expected = [*range(self._job.steps + 1), *[self._job.steps] * self._job.crash]
        if (turns := [turn for turn, _ in self.asked]) != expected:
            raise RuntimeError(f"the model was asked for the turns {turns}")
        return [at for _, at in self.asked]


def measure(folder: Path, turns: int = TURNS) -> list[Figure]:
    timed = dict(_TIMED)
    if not shutil.which("temporal"):
        print("agents: Temporal is left out, since `temporal` is not on PATH", file=sys.stderr)
        del timed["Temporal"]
    turn_ms = {name: _turn_ms(timed[name], turns, folder) for name in _shuffled(timed)}
    kill_ms = {name: _kill_ms(name, turns, folder) for name in _shuffled(_KILLED)}
    return [*_figures("turn", timed, turn_ms), *_figures("kill", _KILLED, kill_ms)]


def _shuffled(systems: dict[str, str]) -> list[str]:
    return random.sample([*systems], len(systems))


def _figures(workload: str, systems: dict[str, str], ms: dict[str, float]) -> list[Figure]:
    ours = [name for name, driver in systems.items() if driver.startswith("perdure")]
    return [
        *(Figure(f"{workload}: {name}", ms[name], "ms") for name in systems),
        *(Figure(f"{workload}: {x}, ratio", ms[_BASELINE] / ms[x], "x sooner") for x in ours),
    ]


@contextlib.contextmanager
def _open(driver: str, job: Job, folder: Path) -> Iterator[tuple[Trial, _Model]]:
    model = _Model(job)
    mock = MockAnthropic(model.answer)
    with mock, pointed_at(mock), open_trial(driver, job, folder, "agents") as trial:
        yield trial, model


def _turn_ms(driver: str, turns: int, folder: Path) -> float:
    with _open(driver, Job(steps=turns), folder) as (trial, model):
        trial.seconds()
    first, *_, last = model.times()
    return 1000 * (last - first) / turns


def _kill_ms(name: str, turns: int, folder: Path) -> float:
    job = Job(steps=turns, crash=True, warm_up=False)
    with _open(_KILLED[name], job, folder) as (trial, model):
        killed = trial.kill_when(lambda: len(model.asked) > turns, actor_only="actor" in name)
    return 1000 * (model.times()[-1] - killed)
