"""Who waits for which run."""

from __future__ import annotations

import contextlib
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

import trio

from actors._journal.core.events import Run
from actors._journal.core.replies import Changed
from actors._protocol.messages import Notice
from supervisor._control.protocol import Environment

Name = tuple[str, str]


@dataclass(eq=False)
class Waiter:
    environment: Environment | None  # None: it leaves the run to a daemon.
    notify: Callable[[Notice], None] | None
    lasting: bool = False  # Only the run's end answers it.
    answer: Changed | None = None
    answered: trio.Event = field(default_factory=trio.Event)


class Waiters:
    """The clients that wait for runs, and the runs that must move for their sake."""

    def __init__(self) -> None:
        self.by_name: dict[Name, list[Waiter]] = {}
        self.holds: Counter[Name] = Counter()  # New runs that must not start until waited for.
        self.runs: dict[int, Run] = {}  # Those waited for, once the journal has been asked.
        self.awaited: dict[int, int] = {}  # Unrelated runs that those wait on, and for which.
        self._numbers: dict[Name, int] = {}

    @contextlib.contextmanager
    def waiting(self, name: Name, waiter: Waiter) -> Iterator[None]:
        waiters = self.by_name.setdefault(name, [])
        waiters.append(waiter)
        try:
            yield
        finally:
            waiters.remove(waiter)
            if not waiters:
                del self.by_name[name]
                self.runs.pop(number := self._numbers.pop(name, 0), None)
                self.awaited = {other: by for other, by in self.awaited.items() if by != number}

    def learn(self, run: Run, awaited: list[int]) -> None:
        if self.of(run):
            self.awaited |= dict.fromkeys(awaited, run.number)
            self.runs[run.number] = run
            self._numbers[run.user, run.id] = run.number

    def to_run(self) -> list[int]:
        """The numbers of the runs that a client would have this host run."""
        wanted = {
            number
            for number, run in self.runs.items()
            if any(waiter.environment is not None for waiter in self.of(run))
        }
        return [*wanted, *(other for other, by in self.awaited.items() if by in wanted)]

    def of(self, run: Run) -> list[Waiter]:
        return self.by_name.get((run.user, run.id), [])

    def above(self, run: Run) -> list[Run]:
        """The runs, nearest first, that are waited for and need this one."""
        lineage = [run.number, *run.ancestors[::-1]]
        lineage += [self.awaited[number] for number in lineage if number in self.awaited]
        return [self.runs[number] for number in lineage if number in self.runs]

    def settle(self, run: Run, change: Changed) -> None:
        """``change`` is of the run, or of a parked one that blocks it."""
        if change.run.status == "parked" or change.end:  # An end may be notified without it.
            for waiter in self.of(run):
                if change.end or not waiter.lasting:
                    waiter.answer = change
                    waiter.answered.set()

    def show(self, run: Run, notice: Notice) -> None:
        for waiter in self.of(run):
            if waiter.notify:
                waiter.notify(notice)

    def show_progress(self, run: Run) -> None:
        if self.of(run) and (progress := run.progress):
            self.show(run, Notice("progress", " ".join(map(str, progress))))
