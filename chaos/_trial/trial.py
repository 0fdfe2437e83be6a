"""One trial: make runs during faults, stop the faults, let every run end, gather the history."""

from __future__ import annotations

import os
import threading
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import Future, wait
from dataclasses import dataclass, field
from pathlib import Path
from unittest.mock import patch

import msgspec

from chaos._common import plan
from chaos._common.history import TrialHistory
from chaos._common.processes import describe, open_tree, wait_until
from chaos._common.witness import LineCounter, read_notes
from chaos._faults.machine import open_machine
from chaos._trial.daemon import open_daemon_trial
from chaos._trial.driver import Driver, in_thread
from chaos._trial.live import Trial
from chaos._trial.logs import read_logs, store_problems
from chaos._trial.nemesis import Nemesis
from chaos._workloads.catalog import WORKLOADS
from chaos._workloads.model import Model, pointed_at
from supervisor.api import connect

_PARALLEL_RUNS = 6
_STALL_TIMEOUT_S = 90.0
_EXIT_TIMEOUT_S = 15.0
_TICK_S = 0.25

Progress = Callable[[int, int], None]  # Given the kills landed and the runs completed so far.


@dataclass(frozen=True)
class TrialSettings:
    """`fault_phase` takes the place of the nemesis, and `jobs` of the seed's jobs.

    Runs are made until the fault phase has returned and `runs` are made, or `jobs` are used up.
    `env` is added to the environment of every process.
    """

    seed: int
    runs: int
    kills: int | None
    fault_phase: Callable[[Trial], None] | None = None
    jobs: Iterable[plan.TrialJob] | None = None
    env: Mapping[str, str] = field(default_factory=dict)
    command: str = ""
    faults: Sequence[str] = ("kill",)
    workloads: Sequence[str] = tuple(WORKLOADS)
    duration_s: float | None = None
    hosts: int = 0
    fault_count: int = 0  # With `hosts`, in place of `kills`.
    daemon_kills: int = 0  # If any, a daemon with a supervision tree runs beside the workloads.


def run_trial(settings: TrialSettings, folder: Path, progress: Progress) -> TrialHistory:
    """The store and the witness are made in `folder`, which must be empty."""
    started, calm = time.monotonic(), threading.Event()
    if not settings.daemon_kills:
        return _run_workloads(settings, folder, progress, started, calm)
    kills = plan.daemon_kills(settings.seed)
    with open_daemon_trial(
        folder / "daemon", settings.env, started, kills, settings.daemon_kills, calm
    ) as daemon:
        history = _run_workloads(settings, folder, progress, started, calm)
        calm.set()  # A run that failed has ended the faults without it.
        history.daemon = daemon.result()
    history.duration_s = time.monotonic() - started
    return history


def _run_workloads(
    settings: TrialSettings, folder: Path, progress: Progress, started: float, calm: threading.Event
) -> TrialHistory:
    store, witness = folder / "journal.db", folder / "witness.jsonl"
    witness.touch()
    model = Model()
    with (
        model.mock,
        pointed_at(model.mock),
        patch.dict(os.environ, settings.env),
        open_machine(folder / "machine", store, power_loss="power" in settings.faults) as machine,
        open_tree() as tree,
    ):
        client = connect(store=str(store))
        jobs = (
            plan.jobs(settings.seed, settings.workloads) if settings.jobs is None else settings.jobs
        )
        driver = Driver([client], str(witness), iter(jobs), settings.runs, started)
        driver.calm = calm
        trial = Trial(folder, store, witness, tree, client, driver, machine, started)
        history = _run_with_faults(settings, trial, progress)
        wait_until(lambda: not tree.members(), _EXIT_TIMEOUT_S, poll_s=0.05)
        history.leftovers = [describe(member) for member in tree.members()]
    notes = read_notes(str(witness))
    history.witness = [msgspec.structs.replace(x, time=x.time - started) for x in notes]
    history.requests = model.requests()
    history.store_problems = store_problems(store)
    read_logs(history, store, time.time() - trial.now(), trial.now())
    history.duration_s = trial.now()
    return history


def _run_with_faults(settings: TrialSettings, trial: Trial, progress: Progress) -> TrialHistory:
    driver = trial.driver
    history = TrialHistory(settings.seed, 0, trial.kills, [], [], faults=trial.faults)
    history.command = settings.command

    def fault_phase() -> None:
        if settings.fault_phase:
            settings.fault_phase(trial)
        else:
            lethal = any(kind in plan.LETHAL for kind in settings.faults)
            goal = plan.Goal(settings.kills, settings.duration_s, lethal)
            history.kills_wanted = (settings.kills or 0) if lethal and not goal.duration_s else 0
            Nemesis(trial, goal).run(plan.faults(settings.seed, settings.faults))
        history.calm_at = trial.now()
        driver.calm.set()

    def tick() -> None:
        progress(len(trial.kills), sum(run.error is None for run in driver.runs))

    try:
        workers = [driver.work] * min(settings.runs, _PARALLEL_RUNS)
        tasks = [in_thread(x) for x in (fault_phase, *workers)]
        watch(tasks, LineCounter(str(trial.witness)), tick)
    finally:
        trial.stop.set()
        # A supervisor that hangs must not hang us; it will be reported as a leftover.
        wait([in_thread(trial.client.close)], _EXIT_TIMEOUT_S)
    history.runs = [*driver.runs, *driver.children]
    return history


def watch(tasks: list[Future[None]], witness: LineCounter, tick: Callable[[], None]) -> None:
    """Wait for the tasks, for as long as the witness keeps growing."""
    lines, deadline = 0, time.monotonic() + _STALL_TIMEOUT_S
    while time.monotonic() < deadline:
        done, pending = wait(tasks, timeout=_TICK_S)
        for task in done:
            task.result()
        tick()
        if not pending:
            return
        if witness.lines() > lines:
            lines, deadline = witness.lines(), time.monotonic() + _STALL_TIMEOUT_S
