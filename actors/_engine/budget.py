"""An attempt's side of its budget: declaring caps, and counting running time.

Every budget counts all that the run has spent, so the run's caps are the tightest of those of its
open conversations. They are declared only once replay is over: conversations that replay passes
through change nothing. A stored cap that no conversation of the replay has must have been edited.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

import trio

from actors._common.units import CAPS
from actors._engine.ending import Ending, Why
from actors._engine.recorder import Recorder
from actors._journal.core import budget, details, rules
from actors._journal.core.commands import Tick
from actors._journal.core.events import Meter, Run

_TICK_S = 1.0


class Budgets:
    """The budgets that an attempt's code has declared."""

    def __init__(self, run: Run, recorder: Recorder, ending: Ending, nursery: trio.Nursery) -> None:
        self._run, self._recorder, self._ending, self._nursery = run, recorder, ending, nursery
        self._began = trio.current_time()
        self._ticking = self._replayed = False
        self._open: list[Meter] = []
        self._seen: set[tuple[str, float | None]] = set()  # Each cap of each budget so far.
        self._wanted: Meter | None = None  # None until the first conversation.

    @property
    def caps(self) -> Meter:
        """The run's own caps, with those that this attempt has declared."""
        return self._run.caps

    @contextlib.contextmanager
    def under(self, caps: Meter) -> Iterator[None]:
        """Hold the run to a budget, beside any others, for as long as a conversation lasts."""
        self._open.append(caps)
        self._seen.update((name, caps.get(name)) for name in CAPS)
        self._reconsider()
        try:
            yield
        finally:
            self._open.remove(caps)
            self._reconsider()

    def _reconsider(self) -> None:
        if self._open:  # The last budget stays, for the children that the run may spawn.
            self._wanted = budget.tightest(self._open)
        if self._replayed:
            self._declare(edited=[])

    def start(self) -> None:
        """Called when replay is over, by which time the code has declared its caps."""
        self._replayed = True
        stored = self._run.declared
        self._declare(edited=[name for name in CAPS if (name, stored.get(name)) not in self._seen])

    def _declare(self, edited: list[str]) -> None:
        if self._ending.why:
            return
        if self._wanted is not None and self._wanted != self._run.declared:
            self._run = rules.with_budget(
                self._run, budget.redeclared(self._run, self._wanted, edited)
            )
            self._recorder.note(details.BudgetSet(declared=self._wanted, edited=edited).event())
        if "max_wall_clock" in self._run.caps and self._in_time() and not self._ticking:
            self._ticking = True
            self._nursery.start_soon(self._tick)

    def _in_time(self) -> bool:
        if why := budget.out_of_time(self._run, trio.current_time() - self._began):
            self._ending.begin(Why.PARK, details.Parked("budget", why).event())
        return not why

    async def _tick(self) -> None:
        """Time is recorded a tick ahead, so that no crash gives any back."""
        run = self._run
        while True:
            ran_s = trio.current_time() - self._began
            self._recorder.send(Tick(run.number, run.attempt, ran_s + _TICK_S), lambda reply: None)
            left_s = self._run.caps.get("max_wall_clock", 0) - run.running_s - ran_s
            await trio.sleep(min(left_s, _TICK_S) if left_s > 0 else _TICK_S)
            self._in_time()
