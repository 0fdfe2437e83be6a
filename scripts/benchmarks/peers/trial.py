"""One job on one system, in new processes and on an empty store."""

from __future__ import annotations

import contextlib
import json
import os
import sqlite3
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from chaos._common.processes import OwnedProcess, OwnedProcesses, open_tree
from scripts.benchmarks.daemon import expect, now
from scripts.benchmarks.peers.environment import NO_TELEMETRY, ROOT, peers_python
from scripts.benchmarks.peers.job import PATIENCE_S, VARIABLE, Job
from supervisor.api import connect

# The floor needs no package, and runs beside the peers so that it shares their SQLite.
_OURS = ("perdure", "perdure_agent")
_POLL_S = 0.02


@dataclass
class Trial:
    driver: str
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
        self._start()
        self._wait_for_tries(1)
        # Oldest first, so that no parent lives to replace a child.
        everyone = sorted(self.tree.members(), key=lambda member: (member.started, member.pid))
        victims = self._actors(everyone) if actor_only else everyone
        killed = now()
        self.tree.kill_together(victims)
        if not actor_only:
            self._start()
        self._finish()
        return (self._tries()[1] - killed) * 1000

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

    def _wait_for_tries(self, count: int) -> None:
        def arrived() -> bool:
            if self.workers[-1].poll() is not None:
                self._finish()
                raise RuntimeError(f"{self.driver} ended before it could be killed")
            return len(self._tries()) >= count

        expect(arrived, f"the last step on {self.driver}", PATIENCE_S, _POLL_S)

    def _tries(self) -> list[float]:
        stamps = Path(self.job.stamps)
        return [*map(float, stamps.read_text().split())] if stamps.exists() else []

    def _file(self, name: str) -> Path:
        return Path(self.job.folder, name)


@contextlib.contextmanager
def open_trial(driver: str, job: Job, parent: Path) -> Iterator[Trial]:
    python = sys.executable if driver in _OURS else peers_python()
    with tempfile.TemporaryDirectory(dir=parent) as folder, open_tree() as tree:
        trial = Trial(driver, job._replace(folder=folder), python, tree)
        try:
            yield trial
        finally:
            for worker in trial.workers:
                worker.kill()
                worker.wait()
