"""The faults of a simulation. It strikes between any two steps of any of the simulation's tasks."""

from __future__ import annotations

import random
from collections import Counter
from collections.abc import Callable
from typing import Any

import trio

from actors import Actor
from actors._api import targets
from actors._journal.core.commands import Request
from actors._journal.core.replies import FromJournal, Refusal
from actors._journal.core.served import Handler
from actors._journal.stores.store import Store
from chaos._common import follower
from chaos._simulation.journal import Journal, Pipe
from chaos._simulation.simulation import Simulation
from chaos._simulation.world import World
from supervisor._config.settings import ALERTS
from supervisor._views.results import StreamItem

FEATURES = {
    "actor killed", "journal killed", "supervisor killed", "lost requests", "late requests",
    "lost replies", "slow journal",
}  # fmt: skip

_MOST_KILLS = 150
_MOST_STEPS = 300_000  # Of tasks. No program needs a tenth as many.
LONGEST_OUTAGE_S = 100
_OUTAGES_S = (0, 0, 0.1, 3, LONGEST_OUTAGE_S)


def kills_in(faults: Counter[str]) -> int:
    return sum(count for fault, count in faults.items() if fault.endswith("killed"))


class _MoodyJournal(Journal):
    """An actor that blocks for its reply would get it in the same step, with no fault between."""

    chance: random.Random

    def __init__(self, store: Store, faults: list[str]) -> None:
        super().__init__(store)
        self._faults = faults

    def is_prompt(self) -> bool:
        return super().is_prompt() and self.chance.random() < 0.4

    def commit(self) -> list[tuple[Pipe, FromJournal]]:
        """A handler that raises only costs its actor an attempt, which a kill would hide."""
        outgoing = super().commit()
        refusals = (each for _, each in outgoing if isinstance(each, Refusal))
        self._faults += (repr(each) for each in refusals if each.code == "malformed")
        return outgoing


class FaultySimulation(Simulation):
    def _make_journal(self, store: Store) -> Journal:
        self.journal_faults: list[str] = []
        return _MoodyJournal(store, self.journal_faults)

    def _forbids_requests(self) -> bool:
        return False  # A generated ``ctx.model_call`` makes none.

    def unleash(self, seed: int) -> Nemesis:
        async def begin() -> Nemesis:
            return Nemesis(self._world, random.Random(f"faults {seed}"))

        return self._call(begin)

    def alert_with(self, handler: Actor[Any]) -> None:
        """Restart the daemon with this as its ``on_parked`` and ``on_failed``."""

        async def restart() -> None:
            self._world.alerts = dict.fromkeys(ALERTS, Handler(*targets.locate(handler)))
            self._world.kill_supervisor(down_s=0)

        self._call(restart)

    def read_stream(self, id: str, chance: random.Random) -> list[StreamItem]:
        """The list grows as time passes."""
        items: list[StreamItem] = []

        async def begin() -> None:
            world = self._world
            world.nursery.start_soon(world.drive_in_background, follower.follow(id, items, chance))

        self._call(begin)
        return items


class Nemesis(trio.abc.Instrument):
    def __init__(self, world: World, chance: random.Random) -> None:
        self.calm = False
        self.dealt: Counter[str] = Counter()
        self.on_actor_killed: Callable[[], None] = lambda: None
        self._world, self._chance = world, chance
        self._gap = chance.choice((4, 6, 10, 16, 40))  # The mean number of steps between faults.
        self._steps = self._strike_at = 0
        self._due = trio.lowlevel.ParkingLot()
        self._late: list[tuple[Pipe, Request]] = []
        if isinstance(world.journal, _MoodyJournal):
            world.journal.chance = chance
        trio.lowlevel.add_instrument(self)
        world.nursery.start_soon(self._run)

    @property
    def spinning(self) -> bool:
        """Whether the simulation has been cut short, since it seems never to come to rest."""
        return self._steps > _MOST_STEPS

    def after_task_step(self, task: trio.lowlevel.Task) -> None:
        self._steps += 1
        if self._steps >= self._strike_at:
            self._due.unpark_all()
        if self._steps > _MOST_STEPS:
            self._world.kill_supervisor(down_s=10**9)

    async def _run(self) -> None:
        while kills_in(self.dealt) < _MOST_KILLS:
            self._strike_at = self._steps + 2 + int(self._chance.expovariate(1 / self._gap))
            await self._due.park()
            for pipe, request in self._late:
                self._world.journal.take(pipe, request)
            self._late = []
            if not self.calm and self._is_worth_it():
                self._strike()

    def _is_worth_it(self) -> bool:
        """Most steps are those of starting an attempt, where there is little to break."""
        attempts = [process.attempt for process in self._world.launcher.live]
        if any(attempt and attempt.engine for attempt in attempts):
            return True
        return bool(attempts or self._world.journal.waiting) and self._chance.random() < 0.3

    def _strike(self) -> None:
        world, chance = self._world, self._chance
        roll = chance.random()
        if roll < 0.86:
            if roll < 0.62 and world.launcher.live:
                self._kill_actor()
            if roll > 0.45:  # The two overlap, so that both often die at once.
                self._kill_journal()
        elif roll < 0.93 and world.journal.supervisor and world.journal.supervisor.open:
            world.kill_supervisor(chance.choice(_OUTAGES_S))
            self.dealt["supervisor killed"] += 1
        elif roll >= 0.96:
            world.journal.busy_until = trio.current_time() + chance.choice((0.01, 0.4, 2.5))
            self.dealt["slow journal"] += 1

    def _kill_actor(self) -> None:
        """Its last requests may never have been written, or be read long after its death."""
        journal, chance = self._world.journal, self._chance
        chance.choice(list(self._world.launcher.live)).kill()
        self.dealt["actor killed"] += 1
        self.on_actor_killed()
        if unread := [each for each in journal.waiting if not each[0].open]:
            tail = unread[chance.randint(0, len(unread)) :]
            journal.waiting = [x for x in journal.waiting if not any(x is lost for lost in tail)]
            if tail:
                self._late = tail if chance.random() < 0.3 else []
                self.dealt["late requests" if self._late else "lost requests"] += 1

    def _kill_journal(self) -> None:
        """After a commit, only some of the replies get out, and the rest are asked for again."""
        journal, chance = self._world.journal, self._chance
        if journal.waiting and chance.random() < 0.6:
            outgoing = journal.commit()
            for pipe, message in outgoing[: chance.randrange(len(outgoing))]:
                pipe.deliver(message)
            self.dealt["lost replies"] += 1
        journal.die()
        self._late = []  # They were in a pipe to that journal.
        self.dealt["journal killed"] += 1
