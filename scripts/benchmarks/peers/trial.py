"""One job on one system, in new processes and on an empty store."""

from __future__ import annotations

import contextlib
import json
import os
import sqlite3
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from chaos._common.processes import OwnedProcess, OwnedProcesses, open_tree
from scripts.benchmarks.daemon import expect, now
from scripts.benchmarks.peers.environment import NO_TELEMETRY, ROOT, peers_python
from scripts.benchmarks.peers.job import PATIENCE_S, VARIABLE, Job
from supervisor.api import connect

_POLL_S = 0.02


@dataclass
class Trial:
    driver: str  # A module with a function `drive`.
    job: Job
    python: str
    tree: OwnedProcesses
    workers: list[subprocess.Popen[bytes]] = field(default_factory=list)

    def seconds(self) -> float:
        self._start()
        return self._finish()

    def megabytes(self) -> float:
        """Pages that are still in the WAL count, once."""
        self.seconds()
        with contextlib.closing(sqlite3.connect(self.job.store)) as db:
            query = "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size"
            return float(db.execute(query).fetchone()[0]) / 1e6

    def recovery_ms(self, *, actor_only: bool = False) -> float:
        """From SIGKILL inside the last step until that step is entered again."""
        killed = self.kill_when(lambda: bool(self._tries()), actor_only=actor_only)
        return (self._tries()[1] - killed) * 1000

    def kill_when(self, is_due: Callable[[], bool], *, actor_only: bool) -> float:
        """Start the job, kill it and see it finish. Returns the time of the kill."""
        self._start()
        self._wait_until(is_due)
        # Oldest first, so that no parent lives to replace a child.
        everyone = sorted(self.tree.members(), key=lambda member: (member.started, member.pid))
        victims = self._actors(everyone) if actor_only else everyone
        killed = now()
        self.tree.kill_together(victims)
        if not actor_only:
            self._start()
        self._finish()
        return killed

    def _actors(self, members: list[OwnedProcess]) -> list[OwnedProcess]:
        with connect(store=self.job.store) as client:
            (pid,) = [row["pid"] for row in client.ps() if row["role"] == "actor"]
        return [member for member in members if member.pid == pid]

    def _start(self) -> None:
        env = {**os.environ, **NO_TELEMETRY, VARIABLE: json.dumps(self.job._asdict())}
        command = [self.python, "-m", "scripts.benchmarks.peers.worker", self.driver]
        with self._file("out").open("wb") as out, self._file("err").open("ab") as err:
            self.workers.append(
                subprocess.Popen(command, cwd=ROOT, env=env, stdout=out, stderr=err)
            )

    def _finish(self) -> float:
        if self.workers[-1].wait(PATIENCE_S):
            raise RuntimeError(f"{self.driver} failed:\n{self._file('err').read_text()}")
        return float(self._file("out").read_text().split()[-1])

    def _wait_until(self, is_due: Callable[[], bool]) -> None:
        def arrived() -> bool:
            if self.workers[-1].poll() is not None:
                self._finish()
                raise RuntimeError(f"{self.driver} ended before it could be killed")
            return is_due()

        expect(arrived, f"the last step on {self.driver}", PATIENCE_S, _POLL_S)

    def _tries(self) -> list[float]:
        stamps = Path(self.job.stamps)
        return [*map(float, stamps.read_text().split())] if stamps.exists() else []

    def _file(self, name: str) -> Path:
        return Path(self.job.folder, name)


@contextlib.contextmanager
def open_trial(driver: str, job: Job, parent: Path, package: str = "peers") -> Iterator[Trial]:
    # The floor runs beside the peers, so that it shares their SQLite.
    python = sys.executable if driver.startswith("perdure") else peers_python()
    module = f"scripts.benchmarks.{package}.on_{driver}"
    with tempfile.TemporaryDirectory(dir=parent) as folder, open_tree() as tree:
        trial = Trial(module, job._replace(folder=folder), python, tree)
        try:
            yield trial
        finally:
            for worker in trial.workers:
                worker.kill()
                worker.wait()
