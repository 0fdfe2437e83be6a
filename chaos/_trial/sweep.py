"""A trial that kills at each crash point of each step in turn, one kill to a run."""

from __future__ import annotations

import itertools
import queue
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from chaos._common.crash_points import CrashSite, VisitCounter, open_points, racy
from chaos._common.history import Coverage, TrialHistory
from chaos._common.plan import TrialJob
from chaos._trial.live import Trial
from chaos._trial.trial import Progress, TrialSettings, run_trial

# A run can miss its crash point when a kill that is meant for another run disturbs it.
_TRIES = 4
_OPERAND = 5
_POLL_S = 0.05
_FAMILY = re.compile(r"([a-z_]+-\d+)(.*)")  # A descendant's id starts with its job's.

KillTarget = tuple[str, CrashSite]  # A workload, and a site whose run is named relative to the job.


class _Sweep:
    """Runs each workload once to learn its crash points, and then once more for each of them."""

    def __init__(self, workloads: Sequence[str]) -> None:
        self.jobs: queue.SimpleQueue[TrialJob | None] = queue.SimpleQueue()  # One round's at most.
        self.coverage: Coverage | None = None
        self._workloads = workloads
        self._numbers = itertools.count(1)
        self._number = VisitCounter()
        self._reached: dict[str, list[CrashSite]] = defaultdict(list)
        self._aims: dict[str, KillTarget] = {}
        self._hit: set[KillTarget] = set()

    def on_visit(self, pid: int, sites: list[CrashSite]) -> None:
        due = []
        for site in map(self._number, sites):
            if family := _FAMILY.match(site.run):
                job, relative = family[1], replace(site, run=family[2])
                self._reached[job].append(relative)
                if (aim := self._aims.get(job)) and aim[1] == relative:
                    due.append(aim)
        if due:
            role = sites[0].role
            victim = {"pid": pid, "role": role, "run": sites[0].run if role == "actor" else None}
            if self._trial.kill([victim]):
                self._hit.update(due)

    def fault_phase(self, trial: Trial) -> None:
        self._trial = trial
        try:
            survey = [self._job(workload) for workload in self._workloads]
            self._run_jobs(survey)
            aims = [(x.workload, site) for x in survey for site in self._reached[x.id]]
            loose = {(x.workload, site) for x in survey for site in racy(self._reached[x.id])}
            for _ in range(_TRIES):
                left = [aim for aim in aims if aim not in self._hit]
                # Points that kill the supervisor come last, since that disturbs every run.
                for last in (False, True):
                    self._run_jobs(
                        [self._aimed(x) for x in left if (x[1].role == "supervisor") == last]
                    )
            unhit = {x: f"{x[0]}{x[1].run}: {x[1]}" for x in aims if x not in self._hit}
            missed = [name for aim, name in unhit.items() if aim not in loose]
            self.coverage = Coverage(len(aims), missed, [unhit[x] for x in unhit if x in loose])
        finally:
            self.jobs.put(None)

    def _job(self, workload: str) -> TrialJob:
        return TrialJob(f"{workload}-{next(self._numbers)}", workload, _OPERAND)

    def _aimed(self, aim: KillTarget) -> TrialJob:
        job = self._job(aim[0])
        self._aims[job.id] = aim
        return job

    def _run_jobs(self, jobs: list[TrialJob]) -> None:
        runs = self._trial.driver.runs
        total = len(runs) + len(jobs)
        for job in jobs:
            self.jobs.put(job)
        while sum(run.error is None for run in runs) < total:
            if self._trial.stop.wait(_POLL_S):  # A run failed, or the trial stalled.
                return


def run_sweep(settings: TrialSettings, folder: Path, progress: Progress) -> TrialHistory:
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
