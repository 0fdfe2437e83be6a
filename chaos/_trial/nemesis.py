"""Carries out the faults of a plan."""

from __future__ import annotations

import random
import signal
import time
from collections.abc import Callable, Iterable
from concurrent.futures import Future
from functools import partial

from actors._journal.stores.address import Address
from chaos._common import witness
from chaos._common.history import Disturbance, DisturbanceKind
from chaos._common.plan import LETHAL, ROLES, Goal, PlannedFault
from chaos._common.processes import describe, wait_until
from chaos._faults.machine import DiskState
from chaos._trial.driver import in_thread
from chaos._trial.live import Row, Trial
from supervisor._control.connect import survey

_PROGRESS_TIMEOUT_S = 1.0
_VICTIM_TIMEOUT_S = 3.0
_VICTIM_POLL_S = 0.02
_MAX_MISSES_IN_A_ROW = 20
_SHARE_OF_SLOW_SPAWNERS = 0.1
_HOUR_S = 3600
_DISK_FAULTS: tuple[tuple[DiskState, DisturbanceKind], ...] = (
    ("full", "disk_full"),
    ("write_error", "write_error"),
    ("sync_error", "sync_error"),
)


class Nemesis:
    """Faults that last a while run in the background, one at a time, so that kills fall in them."""

    def __init__(self, trial: Trial, goal: Goal) -> None:
        self._trial = trial
        self._goal = goal
        self._lines = witness.LineCounter(str(trial.witness)).lines
        self._lasting: Future[object] | None = None
        self._disk_was_felt = False

    def run(self, faults: Iterable[PlannedFault]) -> None:
        """Go on until the goal is met, or there is plainly nobody left to hit. Leaves all healed."""
        trial, misses = self._trial, 0
        for fault in faults:
            met = self._goal.is_met(len(trial.kills), len(trial.faults), trial.now())
            if met or misses >= _MAX_MISSES_IN_A_ROW or trial.stop.is_set():
                break
            self._wait_until_due(fault)
            before = len(trial.kills) + len(trial.faults)
            self._inflict(fault)
            misses = 0 if len(trial.kills) + len(trial.faults) > before else misses + 1
        self._wait_healed()

    def _wait_until_due(self, fault: PlannedFault) -> None:
        """Wait until the witness has grown enough. Before the first kill, allow time for start-up."""
        goal = self._lines() + fault.lines
        timeout_s = _PROGRESS_TIMEOUT_S * (1 if self._trial.kills else 10)
        wait_until(lambda: self._trial.stop.is_set() or self._lines() >= goal, timeout_s)
        time.sleep(fault.delay_s)

    def _inflict(self, fault: PlannedFault) -> None:
        chance = random.Random(fault.pick)
        if fault.kind in LETHAL:
            self._keep_trying(partial(self._strike, fault, chance))
            return
        self._wait_healed()
        lasting = {"pause": self._pause, "disk": self._break_disk, "clock": self._jump_clock}
        self._lasting = in_thread(partial(lasting[fault.kind], fault, chance))

    def _keep_trying(self, attempt: Callable[[], object]) -> bool:
        stop = self._trial.stop
        wait_until(lambda: stop.is_set() or attempt(), _VICTIM_TIMEOUT_S, _VICTIM_POLL_S)
        return not stop.is_set()

    def _wait_healed(self) -> None:
        if self._lasting:
            self._lasting.result()

    def _strike(self, fault: PlannedFault, chance: random.Random) -> bool:
        trial = self._trial
        room = self._goal.room(len(trial.kills), trial.now())
        if fault.kind in ("kill", "multi") or room < len(ROLES):
            return bool(trial.kill(self._choose(fault.roles[:room], chance)))
        if not trial.roster("actor"):
            return False
        if fault.kind == "power":
            trial.cut_power(chance)
        else:
            trial.kill_tree()
        return True

    def _choose(self, roles: Iterable[str], chance: random.Random) -> list[Row]:
        """A different process for each role, as far as there are any."""
        rows = self._trial.roster()
        chance.shuffle(rows)
        if "spawner" in roles and chance.random() > _SHARE_OF_SLOW_SPAWNERS:
            rows.sort(key=self._is_slow_to_start)
        chosen = []
        for role in roles:
            if row := next((row for row in rows if row["role"] == role), None):
                rows.remove(row)
                chosen.append(row)
        return chosen

    def _is_slow_to_start(self, row: Row) -> bool:
        member = self._trial.tree.member(row["pid"]) if row["role"] == "spawner" else None
        return member is not None and "chaos._workloads.agent" in describe(member)

    def _pause(self, fault: PlannedFault, chance: random.Random) -> None:
        trial = self._trial

        def attempt() -> bool:
            for row in self._choose(fault.roles, chance):
                member, began = trial.tree.member(row["pid"]), trial.now()
                if member and trial.tree.signal(member, signal.SIGSTOP):
                    trial.stop.wait(fault.hold_s)
                    trial.tree.signal(member, signal.SIGCONT)
                    pause = Disturbance(began, trial.now(), "pause", row["role"], row["run"])
                    trial.faults.append(pause)
                    return True
            return False

        self._keep_trying(attempt)

    def _break_disk(self, fault: PlannedFault, chance: random.Random) -> None:
        """It counts only if the supervisor reports that the journal ran into it."""
        trial, (state, kind) = self._trial, chance.choice(_DISK_FAULTS)

        def felt() -> bool:
            answer = survey(Address(str(trial.store)), timeout_s=1)
            return bool(answer and answer.text)

        # The first one follows a kill of every role, so nothing may write for a long while.
        timeout_s = _VICTIM_TIMEOUT_S * (1 if self._disk_was_felt else 10)
        began = trial.now()
        trial.machine.set_disk(state)
        if landed := wait_until(felt, timeout_s, _VICTIM_POLL_S):
            self._disk_was_felt = True
            trial.stop.wait(fault.hold_s)
        trial.machine.set_disk("well")
        if landed:
            trial.faults.append(Disturbance(began, trial.now(), kind))

    def _jump_clock(self, fault: PlannedFault, chance: random.Random) -> None:
        """Back, and then further forward: a clock that stayed back would hold up every timer."""
        trial = self._trial
        back_s, ahead_s = (chance.uniform(_HOUR_S, 24 * _HOUR_S) for _ in range(2))
        for by_s, hold_s in ((-back_s, fault.hold_s), (back_s + ahead_s, 0.0)):
            began = trial.now()
            trial.machine.jump_clock(by_s)
            trial.faults.append(Disturbance(began, trial.now(), "clock_jump", amount=by_s))
            trial.stop.wait(hold_s)
