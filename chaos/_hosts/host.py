"""One host of a trial: a real daemon, its processes, its proxy to the database, and its client."""

from __future__ import annotations

import contextlib
import os
import random
import secrets
import signal
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from unittest.mock import patch

from actors import StoreError
from actors._common import passwords
from chaos._common.processes import OwnedProcess, OwnedProcesses, wait_until
from chaos._faults.proxy import Proxy
from chaos._trial.live import Row
from supervisor._client.session import Session
from supervisor._control.connect import Connector, survey
from supervisor.api import Client

_START_S = 60.0
_STOP_S = 15.0
_POLL_S = 0.03
_SURVEY_S = 0.5
_ROOT = str(Path(__file__).parents[2])


class _DaemonOnlyClient(Client):
    """A client that waits for its host's daemon, and never starts a supervisor in its place."""

    def __init__(self, store: str) -> None:
        super().__init__(store)
        self.address = self._address
        connector = Connector(self._address, temporary=False)
        connector.hosting = True
        self._session = Session(connector)


class TrialHost:
    def __init__(self, name: str, url: str, proxy: Proxy, folder: Path) -> None:
        self.name, self.proxy = name, proxy
        self.tree = OwnedProcesses(secrets.token_hex(16))
        self.frozen: set[OwnedProcess] = set()  # Every process that has been frozen past the lease.
        self._url, self._folder = url, folder
        self._daemon: subprocess.Popen[bytes] | None = None
        with patch.dict(os.environ, PERDURE_HOST=name):
            self.client = _DaemonOnlyClient(url)

    @property
    def exit_code(self) -> int | None:
        return self._daemon.poll() if self._daemon else None

    def start(self) -> None:
        """Returns when the daemon and its journal are up, or it has exited."""
        env = {**(passwords.environment() or os.environ), **self.tree.environment()}
        path = os.pathsep.join(filter(None, [env.get("PYTHONPATH"), _ROOT]))
        with open(self._folder / f"{self.name}.log", "ab") as log:
            self._daemon = subprocess.Popen(
                [sys.executable, "-m", "supervisor", "serve", "--store", self._url],
                env=env | {"PERDURE_HOST": self.name, "PYTHONPATH": path}, cwd=self._folder,
                stdin=subprocess.DEVNULL, stdout=log, stderr=log, start_new_session=True,
            )  # fmt: skip
        if not wait_until(lambda: self.exit_code is not None or self.roster(), _START_S, _POLL_S):
            raise StoreError(f"the daemon of {self.name} did not start in {_START_S:g} s")

    def last_words(self) -> str:
        return (self._folder / f"{self.name}.log").read_text(errors="replace").strip()[-300:]

    def roster(self) -> list[Row]:
        answer = survey(self.client.address, _SURVEY_S)
        rows = answer.processes if answer else []
        return [{"role": role, "pid": pid, "run": run} for role, pid, run in rows]

    def kill(self) -> bool:
        """Stop everything first, so that no process sees another die."""
        alive = self._daemon is not None and self.exit_code is None
        self.tree.kill_together(self._stop_all())
        self.tree.kill_all()
        if self._daemon:
            self._daemon.wait(_STOP_S)
        self._daemon = None
        return alive

    @contextlib.contextmanager
    def paused(self, *, past_lease: bool) -> Iterator[bool]:
        """Processes wake in any order, so an actor may act before its supervisor can kill it."""
        stopped = self._stop_all()
        if past_lease:
            self.frozen = self.frozen | set(stopped)
        try:
            yield bool(stopped)
        finally:
            for member in random.sample(stopped, len(stopped)):
                self.tree.signal(member, signal.SIGCONT)

    def stop(self) -> None:
        """Stop the daemon as an operator would. A process that stays is reported as a leftover."""
        if self._daemon:
            self._daemon.terminate()

    def _stop_all(self) -> list[OwnedProcess]:
        stopped: list[OwnedProcess] = []

        def found_nobody() -> bool:
            new = [x for x in self.tree.members() if x not in stopped]
            stopped.extend(x for x in new if self.tree.signal(x, signal.SIGSTOP))
            return not new

        wait_until(found_nobody, _STOP_S, poll_s=0)
        return stopped
