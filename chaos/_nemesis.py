"""Carries out the faults of a plan."""

from __future__ import annotations

import time
from collections.abc import Iterable

from chaos import _witness
from chaos._history import Kill
from chaos._plan import Fault
from chaos._scene import Trial
from chaos._tree import wait_until

_PROGRESS_TIMEOUT_S = 3.0
_VICTIM_TIMEOUT_S = 3.0
_VICTIM_POLL_S = 0.02
_MAX_MISSES_IN_A_ROW = 20


class Nemesis:
    def __init__(self, trial: Trial) -> None:
        self.kills, self.stop, self._now = trial.kills, trial.stop, trial.now
        self._tree, self._roster = trial.tree, trial.client.ps
        self._progress = _witness.Counter(str(trial.witness)).lines

    def run(self, faults: Iterable[Fault], wanted: int) -> None:
        """Go on until `wanted` kills have landed, or there is plainly nobody left to kill."""
        misses = 0
        for fault in faults:
            if len(self.kills) >= wanted or misses >= _MAX_MISSES_IN_A_ROW or self.stop.is_set():
                return
            misses = 0 if self._inflict(fault) else misses + 1

    def _inflict(self, fault: Fault) -> bool:
        goal = self._progress() + fault.lines
        wait_until(lambda: self.stop.is_set() or self._progress() >= goal, _PROGRESS_TIMEOUT_S)
        time.sleep(fault.delay_s)
        return wait_until(
            lambda: self.stop.is_set() or self._strike(fault), _VICTIM_TIMEOUT_S, _VICTIM_POLL_S
        )

    def _strike(self, fault: Fault) -> bool:
        rows = [row for row in self._roster() if row["role"] == fault.role]
        if not rows:
            return False
        row = rows[int(fault.pick * len(rows))]
        victim = self._tree.member(row["pid"])
        when = self._now()
        if victim is None or not self._tree.kill(victim):
            return False
        self.kills.append(Kill(when, fault.role, victim.pid, row["run"]))
        return True
