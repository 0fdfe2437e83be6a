"""One trial: work under fire, then calm until every run has ended, then gather the history."""

from __future__ import annotations

import contextlib
import sqlite3
import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from dataclasses import dataclass
from pathlib import Path

from actors import PerdureError
from chaos import _plan, _witness
from chaos._driver import Driver, in_thread
from chaos._history import Event, History
from chaos._model import Model, pointed_at
from chaos._nemesis import Nemesis
from chaos._tree import Tree, describe, open_tree, wait_until
from chaos._workloads import WORKLOADS
from supervisor.api import connect

_PARALLEL_RUNS = 6
_STALL_TIMEOUT_S = 90.0
_EXIT_TIMEOUT_S = 15.0
_TICK_S = 0.25

Progress = Callable[[int, int], None]  # Given the kills landed and the runs completed so far.


@dataclass(frozen=True)
class Settings:
    seed: int
    runs: int
    kills: int


def run_trial(settings: Settings, folder: Path, progress: Progress) -> History:
    """The store and the witness are made in `folder`, which must be empty."""
    started = time.monotonic()
    store, witness = folder / "journal.db", folder / "witness.jsonl"
    witness.touch()
    model = Model()
    with model.mock, pointed_at(model.mock), open_tree() as tree:
        history = _work_under_fire(settings, tree, str(store), str(witness), progress)
        wait_until(lambda: not tree.members(), _EXIT_TIMEOUT_S, poll_s=0.05)
        history.leftovers = [describe(member) for member in tree.members()]
    history.witness = _witness.read(str(witness))
    history.requests = model.requests()
    history.store_problems = store_problems(store)
    _read_logs(history, str(store))
    history.duration_s = time.monotonic() - started
    return history


def _work_under_fire(
    settings: Settings, tree: Tree, store: str, witness: str, progress: Progress
) -> History:
    client = connect(store=store)
    driver = Driver(client, witness, _plan.jobs(settings.seed, list(WORKLOADS)), settings.runs)
    nemesis = Nemesis(tree, client.ps, _witness.Counter(witness).lines)

    def fault_phase() -> None:
        nemesis.run(_plan.faults(settings.seed), settings.kills)
        driver.calm.set()

    def tick() -> None:
        progress(len(nemesis.kills), sum(run.error is None for run in driver.runs))
        if driver.stop.is_set():
            nemesis.stop.set()

    try:
        workers = [driver.work] * min(settings.runs, _PARALLEL_RUNS)
        _watch([in_thread(x) for x in (fault_phase, *workers)], _witness.Counter(witness), tick)
    finally:
        driver.stop.set()
        nemesis.stop.set()
        # A supervisor that hangs must not hang us; it will be reported as a leftover.
        wait([in_thread(client.close)], _EXIT_TIMEOUT_S)
    runs = [*driver.runs, *driver.children]
    return History(settings.seed, settings.kills, nemesis.kills, runs, witness=[])


def _watch(tasks: list[Future[None]], witness: _witness.Counter, tick: Callable[[], None]) -> None:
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


def _read_logs(history: History, store: str) -> None:
    with connect(store=store) as client:
        try:
            history.stored_ids = [row["id"] for row in client.list()]
        except PerdureError as error:
            history.store_problems.append(f"the runs cannot be listed: {error}")
        for run in history.runs:
            try:
                run.log = [Event(x["seq"], x["kind"], x["value"]) for x in client.log(run.id)]
                run.counted_tokens = client.show(run.id)["usage"]["tokens"]
            except PerdureError as error:
                history.store_problems.append(f"the log of {run.id} cannot be read: {error}")


def store_problems(store: Path) -> list[str]:
    """What SQLite itself finds wrong with the file."""
    try:
        with contextlib.closing(sqlite3.connect(f"{store.as_uri()}?mode=ro", uri=True)) as db:
            return [text for (text,) in db.execute("PRAGMA integrity_check") if text != "ok"]
    except sqlite3.Error as error:
        return [f"SQLite cannot read the store: {error}"]
