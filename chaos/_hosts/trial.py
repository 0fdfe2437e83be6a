"""A trial with many hosts on one PostgreSQL database."""

from __future__ import annotations

import contextlib
import logging
import os
import time
from collections.abc import Callable
from concurrent.futures import wait
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar
from unittest.mock import patch

import msgspec

from actors import PerdureError, StoreError
from chaos._common import plan
from chaos._common.history import TrialHistory
from chaos._common.processes import describe, wait_until
from chaos._common.witness import LineCounter, read_notes
from chaos._faults.proxy import open_proxy
from chaos._hosts.host import TrialHost
from chaos._hosts.nemesis import LEASE_S, HostNemesis
from chaos._trial.driver import Driver, in_thread
from chaos._trial.logs import read_logs
from chaos._trial.trial import Progress, TrialSettings, watch
from chaos._workloads.model import Model, pointed_at
from supervisor._views.results import OpenCall
from supervisor.api import Client, connect

if TYPE_CHECKING:
    from chaos._hosts.database import Database

T = TypeVar("T")

_PARALLEL_RUNS = 6
_EXIT_TIMEOUT_S = 15.0
_PATIENCE_S = 150.0
_POLL_S = 0.05


def run_hosts(
    settings: TrialSettings, folder: Path, progress: Progress, database: Database
) -> TrialHistory:
    started = time.monotonic()
    (witness := folder / "witness.jsonl").touch()
    history = TrialHistory(settings.seed, 0, [], [], [], command=settings.command)
    history.faults_wanted, history.lease_s = settings.fault_count, LEASE_S
    model = Model()
    ours = {"XDG_STATE_HOME": str(folder / "state"), "PERDURE_LEASE": str(LEASE_S)}
    with model.mock, pointed_at(model.mock), patch.dict(os.environ, ours):
        with contextlib.ExitStack() as stack:
            # Otherwise the client would log a warning at every broken connection.
            stack.enter_context(patch.object(logging.getLogger("perdure"), "disabled", True))
            hosts = _start_hosts(settings.hosts, database, folder, stack)
            reader = stack.enter_context(connect(database.url()))
            jobs = plan.jobs(settings.seed, settings.workloads)
            clients = [host.client for host in hosts]
            look = partial(_doubts, reader, hosts)

            def read(query: Callable[[Client], T]) -> T:
                return _patiently(lambda: query(reader))

            driver = Driver(clients, str(witness), jobs, settings.runs, started, look, read)
            nemesis = HostNemesis(history, hosts, database, str(witness), driver.stop, started)

            def fault_phase() -> None:
                nemesis.run(plan.host_faults(settings.seed, restarts=database.restartable))
                history.calm_at = time.monotonic() - started
                driver.calm.set()

            def tick() -> None:
                progress(history.landed, sum(run.error is None for run in driver.runs))

            faults = in_thread(fault_phase)
            try:
                workers = [
                    in_thread(driver.work) for _ in range(min(settings.runs, _PARALLEL_RUNS))
                ]
                watch([faults, *workers], LineCounter(str(witness)), tick)
            finally:
                driver.stop.set()
                wait([faults], _PATIENCE_S)  # So that no host or server is started after the end.
            history.runs = [*driver.runs, *driver.children]
            _stop_hosts(hosts, history)
        notes = read_notes(str(witness))
        history.witness = [msgspec.structs.replace(x, time=x.time - started) for x in notes]
        history.requests = model.requests()
        history.store_problems = _store_problems(database.url())
        spent_s = time.monotonic() - started
        read_logs(history, database.url(), time.time() - spent_s, spent_s)
    history.duration_s = time.monotonic() - started
    return history


def _start_hosts(
    count: int, database: Database, folder: Path, stack: contextlib.ExitStack
) -> list[TrialHost]:
    hosts = []
    for number in range(1, count + 1):
        proxy = stack.enter_context(open_proxy(database.upstream))
        hosts.append(host := TrialHost(f"host{number}", database.url(proxy.port), proxy, folder))
        stack.callback(host.kill)
    starts = [in_thread(host.start) for host in hosts]
    stack.callback(wait, starts, _PATIENCE_S)
    for host, start in zip(hosts, starts, strict=True):
        start.result()
        if host.exit_code is not None:
            raise StoreError(f"the daemon of {host.name} did not start: {host.last_words()}")
        # A client checks only once that the store exists. Do it now, before a fault can fail it.
        wait_until(host.client.address.exists, _EXIT_TIMEOUT_S, _POLL_S)
    return hosts


def _stop_hosts(hosts: list[TrialHost], history: TrialHistory) -> None:
    history.exits = [
        f"the daemon of {host.name} exited with {host.exit_code}: {host.last_words()}"
        for host in hosts
        if host.exit_code is not None
    ]
    wait([in_thread(host.client.close) for host in hosts], _EXIT_TIMEOUT_S)
    for host in hosts:
        host.stop()
    wait_until(lambda: not any(host.tree.members() for host in hosts), _EXIT_TIMEOUT_S, _POLL_S)
    history.leftovers = [describe(member) for host in hosts for member in host.tree.members()]


def _doubts(reader: Client, hosts: list[TrialHost], id: str) -> list[OpenCall]:
    """An actor that was frozen past its lease may yet have its effect, so wait until it is dead.

    Nothing is waited for after a partition: that host must have killed its actors by itself.
    """
    doubts: list[OpenCall] = _patiently(lambda: reader.show(id))["in_doubt"]
    log = _patiently(lambda: reader.log(id))
    pids = {x["info"]["process"]["pid"] for x in log if x["kind"] == "attempt_started"}
    old = [(host.tree, x) for host in hosts for x in host.frozen if x.pid in pids]
    if not wait_until(lambda: all(t.member(x.pid) != x for t, x in old), _PATIENCE_S, _POLL_S):
        raise RuntimeError("its old actor is still alive, long after its host thawed")
    return doubts


def _patiently(read: Callable[[], T]) -> T:
    """Retry a read, since it fails while the database restarts."""
    deadline = time.monotonic() + _PATIENCE_S
    while time.monotonic() < deadline:
        with contextlib.suppress(StoreError):
            return read()
        time.sleep(_POLL_S)
    return read()


def _store_problems(url: str) -> list[str]:
    try:
        with connect(url) as client:
            return [str(problem) for problem in client.verify()["problems"]]
    except PerdureError as error:
        return [f"the store cannot be verified: {error}"]
