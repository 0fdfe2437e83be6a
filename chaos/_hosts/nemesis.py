"""Carries out the faults of a trial with many hosts."""

from __future__ import annotations

import random
import threading
import time
from collections.abc import Iterable
from concurrent.futures import Future, wait
from functools import partial
from typing import TYPE_CHECKING

from chaos._common.history import Disturbance, Kill, TrialHistory
from chaos._common.plan import HostFault
from chaos._common.processes import wait_until
from chaos._common.witness import LineCounter
from chaos._hosts.host import TrialHost
from chaos._trial.driver import in_thread

if TYPE_CHECKING:
    from chaos._hosts.database import Database

LEASE_S = 3.0

_PROGRESS_TIMEOUT_S = 0.4
_FIRST_PROGRESS_S = 30.0
_VICTIM_TIMEOUT_S = 1.5
_TURN_TIMEOUT_S = 120.0
_POLL_S = 0.02
_MAX_MISSES_IN_A_ROW = 30
_LONG = ("host_outage", "host_freeze", "partition")


class HostNemesis:
    """A host takes one fault at a time, in the background, so faults of several hosts overlap."""

    def __init__(
        self,
        history: TrialHistory,
        hosts: list[TrialHost],
        database: Database,
        witness: str,
        stop: threading.Event,
        started: float,
    ) -> None:
        self._history, self._hosts, self._database = history, hosts, database
        self._stop, self._started = stop, started
        self._lines = LineCounter(witness).lines
        self._pending: dict[TrialHost, tuple[str, Future[None]]] = {}
        self._misses = 0

    def run(self, faults: Iterable[HostFault]) -> None:
        """Cause faults until enough have landed, or none lands any more. Then undo them all."""
        wait_until(lambda: self._stop.is_set() or self._lines(), _FIRST_PROGRESS_S, _POLL_S)
        try:
            for fault in faults:
                if self._is_done():
                    break
                self._wait_for_work(fault)
                self._deal(fault)
        finally:
            wait([future for _, future in self._pending.values()], _TURN_TIMEOUT_S)
        self._free()

    def _now(self) -> float:
        return time.monotonic() - self._started

    def _is_done(self) -> bool:
        """A fault in progress may yet land, so the last ones are waited for."""

        def room() -> int:
            return self._history.faults_wanted - self._history.landed

        wait_until(lambda: (self._free() and room() > len(self._pending)) or room() <= 0,
                   _TURN_TIMEOUT_S, _POLL_S)  # fmt: skip
        return room() <= 0 or self._misses >= _MAX_MISSES_IN_A_ROW or self._stop.is_set()

    def _free(self) -> list[TrialHost]:
        """The hosts with no fault in progress. One whose daemon has exited ends the trial."""
        for host, (_, future) in list(self._pending.items()):
            if future.done():
                del self._pending[host]
                future.result()
        free = [host for host in self._hosts if host not in self._pending]
        if any(host.exit_code is not None for host in free):
            self._stop.set()
        return free

    def _wait_for_work(self, fault: HostFault) -> None:
        goal = self._lines() + fault.lines
        wait_until(lambda: self._lines() >= goal, _PROGRESS_TIMEOUT_S, _POLL_S)
        time.sleep(fault.delay_s)

    def _deal(self, fault: HostFault) -> None:
        chance = random.Random(fault.pick)
        if fault.kind == "database_restart":
            # A daemon that cannot reach its store as it starts exits, and rightly so.
            lasting = ("host_freeze", "partition")
            wait([x for kind, x in self._pending.values() if kind not in lasting], _TURN_TIMEOUT_S)
            began = self._now()
            if self._count(self._database.restart()):
                self._history.faults.append(Disturbance(began, self._now(), fault.kind))
        elif fault.kind in ("actor", "journal"):
            strike = partial(self._kill_one, fault.kind, chance)
            self._count(wait_until(strike, _VICTIM_TIMEOUT_S, _POLL_S))
        elif free := self._free():
            chance.shuffle(free)
            if fault.kind in (*_LONG, "host_kill"):  # Rare, so aim them at a busy host.
                free.sort(key=lambda host: not any(x["role"] == "actor" for x in host.roster()))
            self._pending[free[0]] = fault.kind, in_thread(partial(self._afflict, free[0], fault))

    def _count(self, landed: bool) -> bool:
        self._misses = 0 if landed else self._misses + 1
        return landed

    def _kill_one(self, role: str, chance: random.Random) -> bool:
        free = self._free()
        for host in chance.sample(free, len(free)):
            if rows := [row for row in host.roster() if row["role"] == role]:
                row, when = chance.choice(rows), self._now()
                if (member := host.tree.member(row["pid"])) and host.tree.kill(member):
                    self._history.kills.append(Kill(when, role, member.pid, row["run"], host.name))
                    return True
        return False

    def _afflict(self, host: TrialHost, fault: HostFault) -> None:
        kind, began = fault.kind, self._now()
        hold_s = fault.hold_s + (LEASE_S + fault.hold_s if kind in _LONG else 0)
        alive: tuple[int, ...] = ()
        match kind:
            case "host_kill" | "host_outage":
                landed = host.kill()
                self._stop.wait(hold_s if kind in _LONG else 0)
                host.start()
            case "host_pause" | "host_freeze":
                with host.paused(past_lease=kind in _LONG) as landed:
                    self._stop.wait(hold_s)
            case "silence" | "partition":
                with host.proxy.silent(_VICTIM_TIMEOUT_S) as landed:
                    if landed and not self._stop.wait(hold_s) and kind in _LONG:
                        alive = tuple(member.pid for member in host.tree.members())
            case "lost_commit":
                landed = host.proxy.lose_commit(_VICTIM_TIMEOUT_S)
            case "reset":
                landed = wait_until(host.proxy.reset, _VICTIM_TIMEOUT_S, _POLL_S)
            case _:
                raise ValueError(f"{kind} is not a fault of one host")
        if self._count(landed):
            done = Disturbance(began, self._now(), kind, host=host.name, alive=alive)
            self._history.faults.append(done)
