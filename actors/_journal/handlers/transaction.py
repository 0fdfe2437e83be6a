"""One transaction's view of a store: each event goes through the rules on its way in."""

from __future__ import annotations

import itertools
from collections import deque
from collections.abc import Iterator

from msgspec.structs import replace

from actors._journal.core import budget, rules
from actors._journal.core.commands import Named, Request
from actors._journal.core.events import ANYTHING, GROWN, TERMINAL, Event, Run
from actors._journal.core.replies import Changed, Reply
from actors._journal.core.rules import Refused
from actors._journal.stores.store import Store

_PAGE = 100


class Transaction:
    """Handlers add events through this, and take the time from ``now`` and from nowhere else."""

    def __init__(self, store: Store, now: float, ahead_s: float = 0.0) -> None:
        self.store = store
        self.now = now
        self._ahead_s = ahead_s  # How far the store's clock is ahead of this host's.
        self.written: list[tuple[Run, Event]] = []
        self.changed: dict[int, Changed] = {}  # The latest change of status, by run number.
        self.notifications: list[Changed] = []  # For actors that are running.
        self.grown: dict[int, Changed] = {}  # For the readers of streams, by run number.
        self.progress: dict[int, Changed] = {}  # Likewise, for those who watch a batch.
        self.moved: deque[tuple[Run, Event]] = deque()  # Changes of status, for ``sequels``.

    def changes(self) -> list[Changed]:
        """All that the supervisor is to be told."""
        progress, grown = self.progress.values(), self.grown.values()
        return [*progress, *self.changed.values(), *self.notifications, *grown]

    def local(self, at: float | None) -> float | None:
        """A time on the store's clock, as this host's clock will show it."""
        return None if at is None else at - self._ahead_s

    def numbered(self, number: int) -> Run:
        if (run := self.store.run(number)) is None:
            raise Refused("stale", f"run number {number} no longer exists")
        return run

    def named(self, name: Named[Reply]) -> Run:
        if (run := self.store.find(name.user, name.id)) is None:
            raise Refused("unknown", no_such_run(name.user, name.id))
        return run

    def begin(self, event: Event) -> Run:
        """Make a run from its ``run_started`` event."""
        event.seq, event.time = 1, self.now
        run = self.store.insert(rules.begin(0, event))
        self.store.append(run.number, event, 0)
        self.written.append((run, event))
        self.changed[run.number] = Changed(run)
        if parent := run.parent and self.store.run(run.ancestors[-1]):
            self.store.update(parent, replace(parent, last_child=run.number))
        return run

    def add(self, run: Run, event: Event, op: int = 0) -> Run:
        """Append an event, and return the run after it. Give ``op`` if a resend must find it."""
        event.seq, event.time = self.store.last_seq(run.number) + 1, self.now
        after = rules.advance(run, event)
        self.store.append(run.number, event, op)
        self.written.append((after, event))
        self.grow(run)
        if after is not run:
            self.store.update(run, after)
            for step in run.reserves:
                if step not in after.reserves:
                    self.store.drop_pieces(run.number, step)
            if run.ancestors and (after.usage, after.reserves) != (run.usage, run.reserves):
                self._charge_ancestors(run, after)
            if after.status != run.status or after.cancelling != run.cancelling:
                self.changed[run.number] = Changed(after, event if event.kind in TERMINAL else None)
            if after.status != run.status:
                self.moved.append((after, event))
            if after.ended:
                for watcher in self.store.watchers_of(run.number):
                    # A successor may know it by the id of an earlier try.
                    self.notify(watcher, ANYTHING if watcher.is_successor else run.id)
                    if run.wanted_id and watcher.status == "running":
                        self.notify(watcher, run.wanted_id)
        return after

    def grow(self, run: Run) -> None:
        """Note that the run's stream has more."""
        if run.followed:
            self.grown[run.number] = Changed(run, topics=[GROWN])

    def notify(self, run: Run, topic: str) -> None:
        """Tell a run that something it may wait for has happened, or wake it if it is suspended.

        ``topic`` is the id of a run that ended, the step that got its reply, or "" for a message.
        """
        if run.status == "running":
            self.notifications.append(Changed(run, topics=[topic]))
        elif run.is_suspended and (topic or run.wants_mail):
            self.add(run, Event("run_resumed"))

    def ancestors(self, run: Run) -> list[Run]:
        """One that was retried has passed its budget to its successor."""
        return [self.latest(found) for number in run.ancestors if (found := self.store.run(number))]

    def latest(self, run: Run) -> Run:
        """The last of its successors, or else the run itself."""
        while successor := run.successor and self.store.run(run.successor):
            run = successor
        return run

    def _charge_ancestors(self, before: Run, after: Run) -> None:
        more = budget.plus(budget.own(after), budget.own(before), -1)
        for run in self.ancestors(after):
            self.store.update(run, replace(run, descendants=budget.plus(run.descendants, more)))


def events_since(store: Store, run: Run, seq: int) -> Iterator[Event]:
    """The events after ``seq``, newest first, read a page at a time."""
    before = store.last_seq(run.number) + 1
    seq = min(seq, before - 1)
    while page := list(store.events_before(run.number, before, min(_PAGE, before - seq - 1))):
        yield from page
        before = page[-1].seq


def blocking_steps(store: Store, run: Run) -> dict[str, int]:
    """The steps at which the latest attempt was blocked, and the seq of each ``step_blocked``."""
    events = events_since(store, run, 0)
    attempt = itertools.takewhile(lambda event: event.kind != "attempt_started", events)
    return {event.step: event.seq for event in attempt if event.kind == "step_blocked"}


def is_repeat(txn: Transaction, run: Run, request: Request) -> bool:
    return request.resent and txn.store.written_by(run.number, request.op, 0) is not None


def pick(run: Run, steps: dict[str, int], step: str | None, state: str) -> int:
    if step is None and len(steps) == 1:
        return next(iter(steps.values()))
    if step not in steps:
        choices = ", ".join(steps)
        raise Refused("state", f"run {run.id!r} has these steps {state}: {choices}; give --step")
    return steps[step]


def no_such_run(user: str, id: str) -> str:
    owner = f" for user {user!r}" if user else ""
    return f"there is no run {id!r}{owner} in this store; 'perdure list' shows what is there"
