"""An attempt's side of its budget: declaring caps, reserving, and counting running time.

Every budget counts all that the run has spent, so the run's caps are the tightest of those of its
open conversations. They are declared only once replay is over: conversations that replay passes
through change nothing. A stored cap that no conversation of the replay has must have been edited.
"""

from __future__ import annotations

import contextlib
import time
from collections.abc import Iterator
from typing import TYPE_CHECKING

import trio
from msgspec.structs import replace

from actors._common.units import CAPS
from actors._journal.core import budget
from actors._journal.core.budget import Quote
from actors._journal.core.commands import Get, Reserve, Tick
from actors._journal.core.events import Event, Meter, Run, info

if TYPE_CHECKING:
    from actors._engine.branches import Branch
    from actors._engine.engine import Engine

_TICK_S = 1.0
_BUSY_S = 0.1


class Allowance:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._run = engine.run
        self._began = time.monotonic()
        self._ticking = self._replayed = False
        self._open: list[Meter] = []
        self._seen: set[tuple[str, float | None]] = set()  # Each cap of each budget so far.
        self._wanted: Meter | None = None  # None until the first conversation.

    @contextlib.contextmanager
    def under(self, budget: Meter) -> Iterator[None]:
        """Hold the run to a budget, beside any others, for as long as a conversation lasts."""
        self._open.append(budget)
        self._seen.update((name, budget.get(name)) for name in CAPS)
        self._reconsider()
        try:
            yield
        finally:
            self._open.remove(budget)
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
        if self._engine.turns.shut:
            return
        if self._wanted is not None and self._wanted != self._run.declared:
            self._run = replace(self._run, **budget.redeclared(self._run, self._wanted, edited))
            self._engine.note(Event("budget_set", info=info(declared=self._wanted, edited=edited)))
        if "max_wall_clock" in self._run.caps and self._in_time() and not self._ticking:
            self._ticking = True
            self._engine.nursery.start_soon(self._tick)

    def _in_time(self) -> bool:
        if why := budget.out_of_time(self._run, time.monotonic() - self._began):
            self._engine.park("budget", why)
        return not why

    async def _tick(self) -> None:
        """Time is recorded a tick ahead, so that no crash gives any back."""
        run = self._run
        while True:
            ran_s = time.monotonic() - self._began
            self._engine.send(Tick(run.number, run.attempt, ran_s + _TICK_S), lambda reply: None)
            left_s = self._run.caps.get("max_wall_clock", 0) - run.running_s - ran_s
            await trio.sleep(min(left_s, _TICK_S) if left_s > 0 else _TICK_S)
            self._in_time()

    async def reserve(
        self, branch: Branch, key: str, name: str, quote: Quote, unless_mail: bool
    ) -> int | str:
        """The output tokens that a call may ask for, or the code of the journal's refusal."""
        engine, run = self._engine, self._run
        reply = await engine.ask(
            branch, Reserve(run.number, run.attempt, key, name, quote, unless_mail)
        )
        if reply.refusal is None:
            return int(reply.events[0].details()["max_tokens"])
        code, why = reply.refusal
        if code == "budget":
            engine.park("budget", why)
        elif code == "busy":
            await trio.sleep(_BUSY_S)
        return code

    async def current(self, branch: Branch) -> Run:
        with self._engine.flight(protected=True):
            reply = await self._engine.ask(branch, Get(self._run.user, self._run.id))
        return reply.run or self._run
