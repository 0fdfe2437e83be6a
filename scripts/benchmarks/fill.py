"""Large stores, made by copying the logs of a few real runs through the journal's own rules."""

from __future__ import annotations

import contextlib
import secrets
from pathlib import Path

import msgspec
from msgspec.structs import replace

from actors._journal.core.events import Event
from actors._journal.handlers.transaction import Transaction
from actors._journal.stores.sqlite import SqliteStore
from scripts.benchmarks.daemon import serve, store_in
from scripts.benchmarks.steps import brief, listener
from supervisor.api import connect

_WEEK_S = 7 * 24 * 3600.0
_RUNS_A_COMMIT = 5000
_EVENTS_A_MODEL = 1000


def name(i: int) -> str:
    return f"run-{i}"


def finished(folder: Path, runs: int) -> None:
    """Runs that completed after one step."""
    with serve(folder) as daemon:
        daemon.client.run(brief, id=name(0))
        daemon.await_exit(name(0))
    _multiply(folder, 1, runs)


def waiting(folder: Path, runs: int) -> None:
    """Runs that wait for a message. Every other one also has a timer."""
    with serve(folder) as daemon:
        for i, timeout_s in enumerate((None, _WEEK_S)):
            daemon.client.start(listener, {"age": 0, "timeout_s": timeout_s}, id=name(i))
            daemon.await_suspension(name(i))
    _multiply(folder, 2, runs)


def verify(folder: Path, runs: int) -> None:
    with connect(store=store_in(folder)) as client:
        report = client.verify()
    if not report["ok"] or report["runs"] != runs:
        raise RuntimeError(
            f"expected {runs} sound runs, found {report['runs']}: {report['problems'][:3]}"
        )


def _multiply(folder: Path, models: int, runs: int) -> None:
    """Copy the first ``models`` runs in turn until there are ``runs``. No daemon may be up."""
    with contextlib.closing(SqliteStore(store_in(folder), write=True)) as store:
        logs = []
        with store.transaction(write=False):
            for i in range(models):
                if (model := store.find("", name(i))) is None:
                    raise RuntimeError(f"there is no run {name(i)} to copy")
                logs.append(list(store.events_after(model.number, 0, _EVENTS_A_MODEL)))
        for first in range(models, runs, _RUNS_A_COMMIT):
            with store.transaction(write=True):
                for i in range(first, min(first + _RUNS_A_COMMIT, runs)):
                    log = logs[i % models]
                    _copy(Transaction(store, log[0].time), log, name(i))


def _copy(txn: Transaction, log: list[Event], id: str) -> None:
    own = {"id": id, "seed": secrets.token_hex(16), "nonce": secrets.token_hex(16)}
    run = txn.begin(replace(log[0], info=msgspec.json.encode(log[0].details() | own).decode()))
    for event in log[1:]:
        txn.now = event.time
        run = txn.add(run, replace(event))
    txn.store.update(run, replace(run, process=None))  # The release, which no event records.
