"""A trial in progress: what its fault phase can see, and how it kills processes."""

from __future__ import annotations

import contextlib
import os
import random
import threading
import time
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from actors._journal.stores.address import Address
from chaos._common.history import Disturbance, Kill
from chaos._common.processes import OwnedProcesses, wait_until
from chaos._faults.machine import Machine
from chaos._trial.driver import Driver
from supervisor.api import Client

Row = Mapping[str, Any]  # Of ``perdure ps``.

_LOCK_TIMEOUT_S = 20.0


@dataclass
class Trial:
    """A fault phase adds what it lands to `kills` and `faults`, and returns once `stop` is set."""

    folder: Path
    store: Path
    witness: Path
    tree: OwnedProcesses
    client: Client
    driver: Driver
    machine: Machine
    started: float  # By `time.monotonic`.
    kills: list[Kill] = field(default_factory=list)
    faults: list[Disturbance] = field(default_factory=list)

    @property
    def stop(self) -> threading.Event:
        return self.driver.stop

    def now(self) -> float:
        return time.monotonic() - self.started

    def roster(self, role: str | None = None) -> list[Row]:
        """The rows of ``perdure ps``, or those of one role."""
        with self.driver.reading:
            return [row for row in self.client.ps() if role in (None, row["role"])]

    def kill(self, rows: Iterable[Row]) -> int:
        """SIGKILL these at once, record the kills that landed, and return their number."""
        victims = {member: row for row in rows if (member := self.tree.member(row["pid"]))}
        when = self.now()
        dead = self.tree.kill_together(victims)
        for member in dead:  # A reused process counts as an actor, even between two attempts.
            row = victims[member]
            role = "actor" if row["role"] == "idle" else row["role"]
            self.kills.append(Kill(when, role, member.pid, row["run"]))
        return len(dead)

    def kill_tree(self) -> None:
        self.kill(self.roster())

    def cut_power(self, chance: random.Random) -> None:
        """Kill everything and lose what was not synced. The trial's faults must include power."""
        with self.driver.reading:
            rows, when = self.roster(), self.now()
            self.kill(rows)
            with self._no_supervisor():
                self.tree.kill_all()
                pages = self.machine.lose_unsynced(chance)
                self.faults.append(Disturbance(when, self.now(), "power_loss", amount=pages))

    @contextlib.contextmanager
    def _no_supervisor(self) -> Iterator[None]:
        """Keep any supervisor from starting, by holding the daemon's lock and the supervisor's.

        A client that has no supervisor starts one, unless the daemon's lock is taken.
        """
        address = Address(str(self.store))
        with contextlib.ExitStack() as held:

            def seize(role: str) -> bool:
                if (lock := address.try_lock(role)) is not None:
                    held.callback(os.close, lock)
                elif role == "supervisor":
                    self.tree.kill_all()
                return lock is not None

            for role in ("daemon", "supervisor"):
                if not wait_until(partial(seize, role), _LOCK_TIMEOUT_S):
                    raise RuntimeError(
                        f"the {role}'s lock stayed taken, so the power cannot be cut"
                    )
            yield
