"""A trial that kills at each crash point of each step in turn, one kill to a run."""

from __future__ import annotations

import itertools
import queue
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from chaos._common.crash_points import Numbering, Spot, open_points, racy
from chaos._common.history import Coverage, History
from chaos._common.plan import Job
from chaos._trial.scene import Trial
from chaos._trial.trial import Progress, Settings, run_trial

_TRIES = 4  # A kill that is meant for another run can take this one round its point.
_OPERAND = 5
_POLL_S = 0.05
_FAMILY = re.compile(r"([a-z_]+-\d+)(.*)")  # A descendant's id starts with its job's.

Aim = tuple[str, Spot]  # A workload, and a spot whose run is named relative to the job.


class _Sweep:
    def __init__(self, workloads: Sequence[str]) -> None:
        self.jobs: queue.SimpleQueue[Job | None] = queue.SimpleQueue()  # One round's at most.
        self.coverage: Coverage | None = None
        self._workloads = workloads
        self._numbers = itertools.count(1)
        self._number = Numbering()
        self._reached: dict[str, list[Spot]] = defaultdict(list)
        self._aims: dict[str, Aim] = {}
        self._hit: set[Aim] = set()

    def on_visit(self, pid: int, spots: list[Spot]) -> None:
        due = []
        for spot in map(self._number, spots):
            if family := _FAMILY.match(spot.run):
                job, relative = family[1], replace(spot, run=family[2])
                self._reached[job].append(relative)
                if (aim := self._aims.get(job)) and aim[1] == relative:
                    due.append(aim)
        if due:
            role = spots[0].role
            victim = {"pid": pid, "role": role, "run": spots[0].run if role == "actor" else None}
            if self._trial.kill([victim]):
                self._hit.update(due)

    def fault_phase(self, trial: Trial) -> None:
        self._trial = trial
        try:
            survey = [self._job(workload) for workload in self._workloads]
            self._play(survey)
            aims = [(x.workload, spot) for x in survey for spot in self._reached[x.id]]
            loose = {(x.workload, spot) for x in survey for spot in racy(self._reached[x.id])}
            for _ in range(_TRIES):
                left = [aim for aim in aims if aim not in self._hit]
                # Points that kill the supervisor come last, since that disturbs every run.
                for last in (False, True):
                    self._play(
                        [self._aimed(x) for x in left if (x[1].role == "supervisor") == last]
                    )
            unhit = {x: f"{x[0]}{x[1].run}: {x[1]}" for x in aims if x not in self._hit}
            missed = [name for aim, name in unhit.items() if aim not in loose]
            self.coverage = Coverage(len(aims), missed, [unhit[x] for x in unhit if x in loose])
        finally:
            self.jobs.put(None)

    def _job(self, workload: str) -> Job:
        return Job(f"{workload}-{next(self._numbers)}", workload, _OPERAND)

    def _aimed(self, aim: Aim) -> Job:
        job = self._job(aim[0])
        self._aims[job.id] = aim
        return job

    def _play(self, jobs: list[Job]) -> None:
        runs = self._trial.driver.runs
        total = len(runs) + len(jobs)
        for job in jobs:
            self.jobs.put(job)
        while sum(run.error is None for run in runs) < total:
            if self._trial.stop.wait(_POLL_S):  # A run failed, or the trial stalled.
                return


def run_sweep(settings: Settings, folder: Path, progress: Progress) -> History:
    sweep = _Sweep(settings.workloads)
    with open_points(sweep.on_visit) as armed:
        aimed = replace(
            settings,
            fault_phase=sweep.fault_phase,
            jobs=iter(sweep.jobs.get, None),
            env={**settings.env, **armed},
            faults=("kill",),
        )
        history = run_trial(aimed, folder, progress)
    history.sweep = sweep.coverage
    return history
