"""Runs one generated program in real processes, with the operator and oracle of ``--simulate``."""

from __future__ import annotations

import contextlib
import random
import threading
import zlib
from collections.abc import Callable
from typing import Any, Protocol, TypeVar

from actors import RunCancelled, RunFailed, RunParked
from chaos._common.history import TrialRun
from chaos._common.plan import TrialJob
from chaos._programs import oracle
from chaos._programs.generate import generate
from chaos._programs.operator import Operator
from chaos._workloads.generated import WitnessedLedger, write
from supervisor._views.results import RunReport
from supervisor.api import Client

T = TypeVar("T")

_MEDDLING_ROUNDS = 20
_MOST_ROUNDS = 300
_LONGEST_WAIT_S = 1.0  # The operator has to come back to a run that waits for a letter.


class Read(Protocol):
    """Reads the store at a time when no fault is in the way."""

    def __call__(self, query: Callable[[Client], T], /) -> T: ...


class FamilyClient:
    """What the operator needs of a client, for the run ``root`` and its descendants.

    Each command goes to the client that `any_client` gives. `doubts` returns once the ledger can be
    trusted about a run's calls in doubt.
    """

    def __init__(
        self,
        root: str,
        any_client: Callable[[], Client],
        read: Read,
        doubts: Callable[[str], object],
    ) -> None:
        self._root, self._any_client, self._read, self._doubts = root, any_client, read, doubts

    def __getattr__(self, name: str) -> Any:
        return getattr(self._any_client(), name)

    def list(self) -> Any:
        """From parent to child, since a long trial's store holds thousands of other runs."""
        family = [self.show(self._root)]
        for run in family:
            family += self._children(run["id"])
        return family

    def _children(self, id: str) -> Any:
        return self._read(lambda client: client.list(parent=id))

    def show(self, id: str) -> RunReport:
        report = self._read(lambda client: client.show(id))
        if report["in_doubt"]:
            self._doubts(id)
        return report

    def log(self, id: str) -> Any:
        return self._read(lambda client: client.log(id))


def play(
    job: TrialJob, run: TrialRun, client: Client, witness: str, stop: threading.Event
) -> list[TrialRun]:
    """Look after the job until its runs end, give `run` the findings, and return its descendants."""
    seed = zlib.crc32(f"{job.id} {job.n}".encode())
    program, ledger = generate(seed, real=True), WitnessedLedger(witness, job.id)

    def pass_time(id: str, span_s: float) -> None:
        with contextlib.suppress(TimeoutError, RunParked, RunFailed, RunCancelled):
            client.wait(id, timeout=min(span_s, _LONGEST_WAIT_S))

    client.start(f"{write(program, witness, job.id)}:main", id=job.id)
    operator = Operator(client, program, ledger, random.Random(f"operator {seed}"), pass_time)
    for count in range(_MOST_ROUNDS):
        operator.meddles = count < _MEDDLING_ROUNDS
        if stop.is_set():
            raise RuntimeError("the trial was stopped")
        if not operator.tend(job.id):
            break
    else:
        raise RuntimeError(f"it, or a descendant, had not ended after {_MOST_ROUNDS} rounds")
    run.findings = oracle.judge(program, ledger.facts(), [*operator.finished.values()], timed=False)
    return [
        TrialRun(id, run.expected, error=None, parent=job.id, workload=job.workload)
        for id in operator.finished
        if id != job.id
    ]
