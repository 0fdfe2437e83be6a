"""A real ``perdure serve`` for the benchmarks that need one."""

from __future__ import annotations

import contextlib
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import psutil

from chaos._common.processes import OwnedProcesses, open_tree, wait_until
from supervisor.api import Client, connect

_START_TIMEOUT_S = 60.0
_STOP_TIMEOUT_S = 60.0
_RUN_TIMEOUT_S = 600.0
_POLL_S = 0.01


@dataclass(frozen=True)
class Daemon:
    client: Client
    tree: OwnedProcesses
    folder: Path
    pid: int

    def processes(self) -> list[psutil.Process]:
        """The daemon and all that descends from it, whether or not ``ps`` lists it."""
        return [psutil.Process(member.pid) for member in self.tree.members()]

    def pids(self, *roles: str) -> set[int]:
        return {row["pid"] for row in self.client.ps() if row["role"] in roles}

    def pss_mib(self) -> float:
        return sum(process.memory_full_info().pss for process in self.processes()) / 2**20

    def await_exit(self, id: str) -> None:
        def gone() -> bool:
            return all(row["run"] != id for row in self.client.ps())

        expect(gone, f"{id} to exit", _RUN_TIMEOUT_S, _POLL_S)

    def await_suspension(self, id: str) -> None:
        """Until the run waits and has no process."""

        def settled() -> bool:
            return self.client.show(id)["status"] not in ("queued", "running")

        expect(settled, f"{id} to wait", _RUN_TIMEOUT_S)
        if (status := self.client.show(id)["status"]) != "waiting":
            raise RuntimeError(f"{id} is {status}, not waiting")
        self.await_exit(id)


def store_in(folder: Path) -> str:
    return str(folder / "journal.db")


@contextlib.contextmanager
def serve(folder: Path, max_actors: int = 4, url: str = "") -> Iterator[Daemon]:
    store, log = url or store_in(folder), folder / "daemon.log"
    command = [sys.executable, "-m", "supervisor", "serve", "--store", store]
    command += ["--max-actors", str(max_actors)]
    with open_tree() as tree, log.open("ab") as output, connect(store=store) as client:
        process = subprocess.Popen(command, stdout=output, stderr=output)
        try:
            expect(
                lambda: process.poll() is not None or client.ps(),
                "a daemon",
                _START_TIMEOUT_S,
                _POLL_S,
            )
            if process.poll() is not None:
                raise RuntimeError(f"the daemon did not start:\n{log.read_text()}")
            yield Daemon(client, tree, folder, process.pid)
        finally:
            client.close()
            process.terminate()
            process.wait(_STOP_TIMEOUT_S)


def expect(
    condition: Callable[[], object], what: str, timeout_s: float, poll_s: float = 0.1
) -> None:
    if not wait_until(condition, timeout_s, poll_s):
        raise TimeoutError(f"still waiting for {what} after {timeout_s:g} s")


def now() -> float:
    """A clock that every process on the machine shares."""
    return time.clock_gettime(time.CLOCK_MONOTONIC)
