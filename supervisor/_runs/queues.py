"""Named queues: how many runs of each may start now. No I/O or clock."""

from __future__ import annotations

import math
from collections import Counter, defaultdict, deque
from collections.abc import Iterable

from actors._journal.core.events import Run
from actors._journal.core.lanes import queue_key, turn_key
from actors._journal.core.served import QueueLimits

_TURNS = 100  # Of the queues and priorities that groups have used, so many are remembered.


class Queues:
    """Counts each queue's live attempts and recent first starts on this host.

    An attempt is counted from ``enter``, before it is claimed, so that two starts cannot both take
    the last place. Only a run's first attempt counts against a rate.
    """

    def __init__(self) -> None:
        self.limits: dict[str, QueueLimits] = {}
        self.groups: dict[str, Counter[str]] = {}  # By queue, the live attempts of each group.
        self.last_groups: dict[str, str] = {}  # By `turn_key`, the group that had the last turn.
        self._live: Counter[str] = Counter()
        self._unclaimed: Counter[str] = Counter()
        self._starts: defaultdict[str, deque[float]] = defaultdict(deque)

    def remember(self, queue: str, starts: Iterable[float]) -> None:
        """Take over the recent starts that an earlier supervisor made."""
        self._starts[queue] = deque(sorted(starts))

    def period_s(self, run: Run) -> float:
        """For how long this start counts against a rate; 0 if it does not."""
        limits = self.limits.get(run.queue)
        return limits.period_s if limits and limits.rate and not run.attempt else 0.0

    def room(self, queue: str, first: bool, now: float) -> float:
        limits = self.limits.get(queue, QueueLimits())
        room = (limits.concurrency or math.inf) - self._live[queue]
        if first and limits.rate:
            starts = self._starts[queue]
            while starts and not now - limits.period_s < starts[0] < now + limits.period_s:
                starts.popleft()
            room = min(room, limits.rate - len(starts) - self._unclaimed[queue])
        return max(room, 0)

    def admits(self, run: Run, now: float) -> bool:
        most = self.limits.get(run.queue, QueueLimits()).per_group or math.inf
        is_group_full = run.group and self.groups.get(run.queue, Counter())[run.group] >= most
        return not is_group_full and self.room(run.queue, not run.attempt, now) > 0

    def rooms(self, most: int, now: float) -> dict[str, int]:
        return {
            queue_key(queue, first): int(min(self.room(queue, first, now), most))
            for queue in self.limits
            for first in (True, False)
        }

    def next_at(self) -> float | None:
        """When a start next stops counting against its rate."""
        ends = (
            self._starts[queue][0] + limits.period_s
            for queue, limits in self.limits.items()
            if limits.rate and self._starts[queue]
        )
        return min(ends, default=None)

    def enter(self, run: Run) -> None:
        self._live[run.queue] += 1
        self.last_groups.pop(turn := turn_key(run.queue, run.priority), None)
        if run.group:
            self.last_groups[turn] = run.group
            if len(self.last_groups) > _TURNS:
                del self.last_groups[next(iter(self.last_groups))]
            self.groups.setdefault(run.queue, Counter())[run.group] += 1
        self._unclaimed[run.queue] += not run.attempt

    def claimed(self, run: Run, at: float | None) -> None:
        """``run`` is as it entered; ``at`` is None if the claim came to nothing."""
        self._unclaimed[run.queue] -= not run.attempt
        if at is not None and self.period_s(run):
            self._starts[run.queue].append(at)

    def leave(self, run: Run) -> None:
        self._live[run.queue] -= 1
        if run.group:
            self.groups[run.queue] -= Counter([run.group])  # This drops a group that has none left.
