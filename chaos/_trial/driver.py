"""Plays the user: starts runs, writes to them, waits for them, and answers those that park."""

from __future__ import annotations

import random
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, wait
from functools import partial
from typing import Any, TypeVar, cast

from actors import RunParked
from actors._journal.core.commands import Get
from chaos._common import follower, witness
from chaos._common.history import GENERATED, Resolution, TrialRun
from chaos._common.plan import TrialJob
from chaos._trial import generated
from chaos._workloads import catalog, hazards
from chaos._workloads.multi_run import CLIENT
from chaos._workloads.probe import Letter, Probe
from chaos._workloads.tools import GUARANTEES
from supervisor._views.results import OpenCall
from supervisor.api import Client

T = TypeVar("T")

_MAX_PARKS_A_RUN = 200
_MAX_PAUSE_S = 0.1
_LOOK_AT_CHILDREN_S = 2.0


class Driver:
    """Call `work` from several threads. They make at least `wanted` runs, and more until `calm`.

    Each call goes to any of the `clients`. `doubts` gives a run's steps in doubt, once the witness
    can be trusted about them. `read` takes the place of reading the store under `reading`.
    """

    def __init__(
        self,
        clients: Sequence[Client],
        witness: str,
        jobs: Iterator[TrialJob],
        wanted: int,
        started: float,
        doubts: Callable[[str], list[OpenCall]] | None = None,
        read: generated.Read | None = None,
    ) -> None:
        self._started = started
        self.runs: list[TrialRun] = []
        self.children: list[TrialRun] = []
        self.calm = threading.Event()
        self.stop = threading.Event()
        self.reading = threading.RLock()  # Held to read the store, which a power cut rewrites.
        self._clients = clients
        self._doubts = doubts or self._shown_doubts
        self._read = read or self._read_locked
        self._witness = witness
        self._jobs = jobs
        self._wanted = wanted
        self._lock = threading.Lock()
        self._resolutions: dict[str, list[Resolution]] = defaultdict(list)

    def work(self) -> None:
        while taken := self._take():
            job, run = taken
            try:
                # Half are read, since the journal treats a run differently once it has a reader.
                reader = in_thread(partial(self._read_stream, run)) if job.n % 2 else None
                if job.workload == GENERATED:
                    self._play_generated(job, run)
                else:
                    run.result = self._play(job, run)
                    self._collect(run)
                if reader:
                    reader.result()
                run.error = None
            except Exception as error:  # Whatever a user would have been told, the checkers judge.
                if not self.stop.is_set():
                    run.error = f"{type(error).__name__}: {error}"
                self.stop.set()

    @property
    def _client(self) -> Client:
        return random.choice(self._clients)

    def _read_locked(self, query: Callable[[Client], T]) -> T:
        with self.reading:
            return query(self._client)

    def _shown_doubts(self, id: str) -> list[OpenCall]:
        return self._read(lambda client: client.show(id)["in_doubt"])

    def _take(self) -> tuple[TrialJob, TrialRun] | None:
        with self._lock:
            if self.stop.is_set() or (self.calm.is_set() and len(self.runs) >= self._wanted):
                return None
            if (job := next(self._jobs, None)) is None:
                return None
            expected = job.expected or catalog.WORKLOADS[job.workload](job.n)
            resolutions = self._resolutions[job.id]
            self.runs.append(
                TrialRun(job.id, expected, resolutions=resolutions, workload=job.workload)
            )
            return job, self.runs[-1]

    def _play(self, job: TrialJob, run: TrialRun) -> Any:
        target = job.target or catalog.target(job, self._witness)
        input = catalog.input_for(job, self._witness)
        if not (run.expected.client_letters or run.expected.awaits_children_mail):
            return self._finish(run, target, input)
        self._client.start(target, input, id=run.id)
        finished = in_thread(lambda: self._finish(run, target, input))
        self._write_to(run)
        if run.expected.awaits_children_mail:
            while wait([finished], _LOOK_AT_CHILDREN_S).not_done and not self.stop.is_set():
                self._resume_children(run)
        return finished.result()

    def _resume_children(self, run: TrialRun) -> None:
        for child in self._read(lambda client: client.list(parent=run.id, status="parked")):
            if child["reason"] == "crash_loop":
                run.crash_loops += 1
                self._client.resume(child["id"], wait=False)

    def _play_generated(self, job: TrialJob, run: TrialRun) -> None:
        family = generated.FamilyClient(job.id, lambda: self._client, self._read, self._doubts)
        descendants = generated.play(job, run, cast(Client, family), self._witness, self.stop)
        self.children.extend(descendants)

    def _read_stream(self, run: TrialRun) -> None:
        items: list[Any] = []
        run.stream, client = items, self._client
        while not (self.stop.is_set() or client._ask(Get("", run.id)).result().run):
            time.sleep(_MAX_PAUSE_S / 5)  # It has yet to be started.
        client._drive(follower.follow(run.id, items, random.Random(run.id)))

    def _write_to(self, run: TrialRun) -> None:
        """Send each letter again under its key, as a client that missed the answer would."""
        for number in range(run.expected.client_letters):
            letter = Letter(CLIENT, number)
            for _ in range(2):
                time.sleep(random.uniform(0, _MAX_PAUSE_S))
                self._client.send(run.id, letter, key=f"letter-{number}")
                Probe(self._witness, CLIENT).sent(run.id, letter)

    def _collect(self, run: TrialRun) -> None:
        """Add the descendants of a finished run to the history, to be judged like any other."""
        notes = witness.read_notes(self._witness, run.id) if run.expected.children else []
        for id, key in {x.peer: x.key for x in notes if x.kind == "spawned"}.items():
            child = TrialRun(id, run.expected.children[key], parent=run.id, workload=run.workload)
            child.resolutions = self._resolutions[id]
            self.children.append(child)
            child.result, child.error = self._client.wait(id), None
            self._collect(child)

    def _finish(self, run: TrialRun, target: str, input: dict[str, Any]) -> Any:
        for parks in range(_MAX_PARKS_A_RUN):
            try:
                if parks:
                    return self._client.resume(run.id)
                return self._client.run(target, input, id=run.id)
            except RunParked as parked:
                if parked.reason == "in_doubt":
                    self._resolve(parked.id)
                elif parked.reason == "crash_loop":
                    run.crash_loops += 1
                elif parked.reason == "diverged" and run.expected.diverges_at:
                    Probe(self._witness, CLIENT).note("diverged", parks, parked, peer=run.id)
                    hazards.write_original(self._witness, run.id)
                else:
                    raise
        raise RuntimeError(f"the run parked {_MAX_PARKS_A_RUN} times")

    def _resolve(self, id: str) -> None:
        """Resolve a step in doubt as a person would: by whether the witness has its effect."""
        for doubt in self._doubts(id):
            key, when = _key_of(doubt), time.monotonic() - self._started
            effect = witness.effect(self._witness, id, key)
            if effect is None:
                self._client.resolve(id, retry=True, step=doubt["step"])
            else:
                self._client.resolve(id, done=effect.value, step=doubt["step"])
            resolution = Resolution(
                key, GUARANTEES[doubt["name"]], effect is not None, doubt["step"], when
            )
            self._resolutions[id].append(resolution)


def in_thread(task: Callable[[], T]) -> Future[T]:
    """Call it in a daemon thread, so that we can report and exit even if the call hangs."""
    future: Future[T] = Future()

    def body() -> None:
        try:
            future.set_result(task())
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=body, daemon=True).start()
    return future


def _key_of(doubt: OpenCall) -> str:
    return str(doubt["arguments"]["call"]["key"])
