"""Who waits for which run."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field

import trio

from actors._journal.commands import Changed
from actors._journal.records import FINISHED, Run
from actors._wire.messages import Notice
from supervisor._protocol import Environment


@dataclass(eq=False)
class Waiter:
    environment: Environment
    notify: Callable[[Notice], None] | None
    number: int = 0
    answer: Changed | None = None
    answered: trio.Event = field(default_factory=trio.Event)


class Demand:
    def __init__(self) -> None:
        self.waiters: dict[tuple[str, str], list[Waiter]] = {}
        self.holds: Counter[tuple[str, str]] = Counter()

    def of(self, run: Run) -> list[Waiter]:
        return self.waiters.get((run.user, run.id), [])

    def numbers(self) -> list[int]:
        return list({waiter.number for waiters in self.waiters.values() for waiter in waiters})

    def settle(self, change: Changed) -> None:
        if change.run.status == "parked" or change.run.status in FINISHED:
            for waiter in self.of(change.run):
                waiter.answer = change
                waiter.answered.set()

    def notify(self, run: Run, notice: Notice) -> None:
        for waiter in self.of(run):
            if waiter.notify:
                waiter.notify(notice)
