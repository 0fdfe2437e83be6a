"""One host of a trial: a real daemon, its processes, its proxy to the database, and its client."""

from __future__ import annotations

import contextlib
import os
import random
import secrets
import signal
import subprocess
from collections.abc import Iterator
from pathlib import Path
from unittest.mock import patch

from actors import StoreError
from actors._common import passwords
from chaos._common import daemon
from chaos._common.processes import OwnedProcess, OwnedProcesses, wait_until
from chaos._faults.proxy import Proxy
from chaos._trial.live import Row
from supervisor._client.session import Session
from supervisor._control.connect import Connector
from supervisor.api import Client

_START_S = 60.0
_STOP_S = 15.0
_POLL_S = 0.03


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
        self._url, self._log = url, folder / f"{name}.log"
        self._daemon: subprocess.Popen[bytes] | None = None
        with patch.dict(os.environ, PERDURE_HOST=name):
            self.client = _DaemonOnlyClient(url)

    @property
    def exit_code(self) -> int | None:
        return self._daemon.poll() if self._daemon else None

    def start(self) -> None:
        """Returns when the daemon and its journal are up, or it has exited."""
        env = {**(passwords.environment() or os.environ), **self.tree.environment()}
        self._daemon = daemon.serve(self._url, self._log, env | {"PERDURE_HOST": self.name})
        if not wait_until(lambda: self.exit_code is not None or self.roster(), _START_S, _POLL_S):
            raise StoreError(f"the daemon of {self.name} did not start in {_START_S:g} s")

    def last_words(self) -> str:
        return daemon.last_words(self._log)

    def roster(self) -> list[Row]:
        return daemon.roster(self.client.address)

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
