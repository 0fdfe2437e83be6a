"""Plays the user: starts runs, waits for them, and answers those that park."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from typing import Any

from actors import RunParked
from chaos import _witness, _workloads
from chaos._history import Resolution, Run
from chaos._plan import Job
from chaos._tools import GUARANTEES
from supervisor.api import Client

_MAX_PARKS_A_RUN = 200


class Driver:
    """Call `work` from several threads. They make at least `wanted` runs, and more until `calm`."""

    def __init__(self, client: Client, witness: str, jobs: Iterator[Job], wanted: int) -> None:
        self.runs: list[Run] = []
        self.calm = threading.Event()
        self.stop = threading.Event()
        self._client = client
        self._witness = witness
        self._jobs = jobs
        self._wanted = wanted
        self._lock = threading.Lock()

    def work(self) -> None:
        while taken := self._take():
            job, run = taken
            try:
                run.result = self._finish(job, run)
                run.error = None
            except Exception as error:  # Whatever a user would have been told, the checkers judge.
                if not self.stop.is_set():
                    run.error = f"{type(error).__name__}: {error}"
                self.stop.set()

    def _take(self) -> tuple[Job, Run] | None:
        with self._lock:
            if self.stop.is_set() or (self.calm.is_set() and len(self.runs) >= self._wanted):
                return None
            job = next(self._jobs)
            self.runs.append(Run(job.id, _workloads.WORKLOADS[job.workload](job.n)))
            return job, self.runs[-1]

    def _finish(self, job: Job, run: Run) -> Any:
        target, input = _workloads.target(job.workload), _workloads.input_for(job, self._witness)
        for parks in range(_MAX_PARKS_A_RUN):
            try:
                if parks:
                    return self._client.resume(job.id)
                return self._client.run(target, input, id=job.id)
            except RunParked as parked:
                if parked.reason == "in_doubt":
                    self._resolve(run)
                elif parked.reason == "crash_loop":
                    run.crash_loops += 1
                else:
                    raise
        raise RuntimeError(f"the run parked {_MAX_PARKS_A_RUN} times")

    def _resolve(self, run: Run) -> None:
        """Do what a careful person would: look at the world, and say what happened."""
        for doubt in self._client.show(run.id)["in_doubt"]:
            key = _key_of(doubt)
            effect = _witness.effect(self._witness, run.id, key)
            if effect is None:
                self._client.resolve(run.id, retry=True, step=doubt["step"])
            else:
                self._client.resolve(run.id, done=effect.value, step=doubt["step"])
            run.resolutions.append(Resolution(key, GUARANTEES[doubt["name"]], effect is not None))


def _key_of(doubt: dict[str, Any]) -> str:
    return str(doubt["arguments"]["call"]["key"])
