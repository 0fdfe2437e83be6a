"""The part of a trial in which a daemon keeps a supervision tree and a schedule going.

It has a store, a witness and a mark of its own, so the faults of the rest do not reach it. The
harness plays its init system, and starts it again after each kill.
"""

from __future__ import annotations

import contextlib
import os
import secrets
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import Future, wait
from pathlib import Path

from msgspec.structs import replace

from actors._journal.core.events import FINISHED
from actors._journal.stores.address import Address
from chaos._checkers.tree import child_of, silent_since
from chaos._common import daemon
from chaos._common.history import Kill, TrialHistory, TrialRun
from chaos._common.plan import DaemonKill
from chaos._common.processes import OwnedProcesses, describe, wait_until
from chaos._common.witness import read_notes
from chaos._trial.driver import in_thread
from chaos._trial.live import Row
from chaos._trial.logs import read_logs, store_problems
from chaos._workloads import supervised
from supervisor.api import connect

_PATIENCE_S = 60.0
_EXIT_TIMEOUT_S = 15.0
_OUTAGE_S = 1.2  # Long enough to miss a tick.
_POLL_S = 0.05


class DaemonTrial:
    """Starts the daemon in `folder`, which it makes. Call `run` once, and then `close`."""

    def __init__(self, folder: Path, env: Mapping[str, str], started: float) -> None:
        self.patience_s = _PATIENCE_S  # For the tree to be at work again after a kill.
        self.stop = threading.Event()
        self._started = started
        self._history = TrialHistory(0, 0, [], [], [])
        self._store, self._log = folder / "journal.db", folder / "daemon.log"
        self._witness = folder / "witness.jsonl"
        self._read_bytes = 0  # Of the witness, when the latest kill was dealt.
        self._processes = OwnedProcesses(secrets.token_hex(16))
        self._env = {**env, **self._processes.environment()}
        folder.mkdir()
        self._witness.touch()
        (folder / "perdure.toml").write_text(supervised.configuration(str(self._witness)), "utf-8")
        self._daemon = daemon.serve(str(self._store), self._log, self._env)

    def run(self, kills: Iterable[DaemonKill], wanted: int, calm: threading.Event) -> TrialHistory:
        """Deal at least `wanted` kills, and more until `calm`, unless one is not recovered from."""
        history = self._history
        history.kills_wanted = wanted
        if self._deal(kills, wanted, calm) and self._wait_recovered():
            history.calm_at = self._now()
            self._wait_for_runs()
        self._shut_down()
        return self._gather()

    def close(self) -> None:
        self._processes.kill_all()
        self._daemon.kill()  # One that has only just started may not show its mark yet.
        self._daemon.wait()

    def _deal(self, kills: Iterable[DaemonKill], wanted: int, calm: threading.Event) -> bool:
        for dealt, kill in enumerate(kills):
            if dealt >= wanted and calm.is_set():
                break
            if not (kill.hasty or self._wait_recovered()):
                return False
            self.stop.wait(kill.delay_s)
            if not self._strike(kill.victim):
                return False
        return True

    def _now(self) -> float:
        return time.monotonic() - self._started

    def _wait_until(self, condition: Callable[[], object]) -> bool:
        """False if patience runs out, the trial is cut short, or the daemon exits by itself."""
        deadline = time.monotonic() + self.patience_s
        while self._daemon.poll() is None and time.monotonic() < deadline:
            if condition():
                return True
            if self.stop.wait(_POLL_S):
                break
        return False

    def _wait_recovered(self) -> bool:
        kills = self._history.kills
        since = self._started + (kills[-1].time if kills else 0.0)
        return self._wait_until(
            lambda: not silent_since(since, read_notes(str(self._witness), start=self._read_bytes))
        )

    def _strike(self, victim: str) -> bool:
        """Wait until there is such a process, and kill it."""
        if not self._wait_until(lambda: self._kill(self._rows(victim))):
            return False
        if victim in ("supervisor", "outage"):
            self._daemon.wait()
            self.stop.wait(_OUTAGE_S if victim == "outage" else 0)
            self._daemon = daemon.serve(str(self._store), self._log, self._env)
        return True

    def _rows(self, victim: str) -> list[Row]:
        if victim == "supervisor":  # It need not be ready to answer.
            return [{"role": victim, "pid": self._daemon.pid, "run": None}]
        rows = daemon.roster(Address(str(self._store)))
        if victim == "outage":
            return rows
        return [x for x in rows if victim in (x["role"], child_of(x["run"] or ""))][:1]

    def _kill(self, rows: list[Row]) -> bool:
        victims = {member: row for row in rows if (member := self._processes.member(row["pid"]))}
        size, when = self._witness.stat().st_size, self._now()
        if dead := self._processes.kill_together(victims):
            self._read_bytes = size
            self._history.kills += [
                Kill(when, victims[x]["role"], x.pid, victims[x]["run"]) for x in dead
            ]
        return bool(dead)

    def _wait_for_runs(self) -> None:
        """Let the runs end that have begun, and the one that must follow the flaky child's first."""
        with connect(store=self._store) as client:
            due = {row["id"] for row in client.list()} - {"follower"} | {"once", "flaky~2"}
            self._wait_until(lambda: due <= {x["id"] for x in client.list(status=FINISHED)})

    def _shut_down(self) -> None:
        """Stop the daemon as an operator would."""
        history, by_itself = self._history, self._daemon.poll() is not None
        self._daemon.terminate()
        wait_until(
            lambda: self._daemon.poll() is not None and not self._processes.members(),
            min(self.patience_s, _EXIT_TIMEOUT_S),
            _POLL_S,
        )
        history.leftovers = [describe(member) for member in self._processes.members()]
        if (code := self._daemon.poll()) or by_itself:
            history.exits = [f"the daemon exited with {code}: {daemon.last_words(self._log)}"]
        self.close()

    def _gather(self) -> TrialHistory:
        history = self._history
        notes = read_notes(str(self._witness))
        history.witness = [replace(x, time=x.time - self._started) for x in notes]
        with connect(store=self._store) as client:
            for row in client.list():
                error = None if row["status"] == "completed" else f"it is {row['status']}"
                history.runs.append(TrialRun(row["id"], supervised.EXPECTED, row["result"], error))
        history.store_problems = store_problems(self._store)
        history.duration_s = self._now()
        read_logs(history, self._store, time.time() - history.duration_s, history.duration_s)
        return history


@contextlib.contextmanager
def open_daemon_trial(
    folder: Path, env: Mapping[str, str], started: float,
    kills: Iterable[DaemonKill], wanted: int, calm: threading.Event,
) -> Iterator[Future[TrialHistory]]:  # fmt: skip
    """Run that part in the background. Leaving the block cuts it short, and kills its processes."""
    trial = DaemonTrial(folder, {**os.environ, **env}, started)
    try:
        history = in_thread(lambda: trial.run(kills, wanted, calm))
        try:
            yield history
        finally:
            trial.stop.set()
            wait([history], _PATIENCE_S)  # So that no daemon is started after the end.
    finally:
        trial.close()
