"""Why an attempt ends, and what it waits for before it does."""

from __future__ import annotations

import enum
import math
from typing import Any

import trio

from actors._common import limits
from actors._engine.branches import Branches
from actors._journal.core.commands import Suspend
from actors._journal.core.events import Event

Last = Event | Suspend | None
"""What an attempt records as it ends. A drain records nothing."""


class Why(enum.IntEnum):
    """Of two reasons to end, the higher holds."""

    NONE = 0
    DRAIN = 1
    SUSPEND = 2
    PARK = 3
    FINISH = 4
    CANCEL = 5


# How long work that may be repeated gets to finish. Protected work is always waited for.
_GRACE_S = {Why.DRAIN: math.inf, Why.SUSPEND: limits.IDLE_S, Why.PARK: limits.IDLE_S}


class _Flight:
    """Counts the tasks that are inside it."""

    count = 0

    def __enter__(self) -> None:
        self.count += 1

    def __exit__(self, *_: object) -> None:
        self.count -= 1


class _ShieldedFlight:
    def __init__(self, flight: _Flight) -> None:
        self._flight, self._scope = flight, trio.CancelScope(shield=True)

    def __enter__(self) -> None:
        self._scope.__enter__()
        self._flight.count += 1

    def __exit__(self, *error: Any) -> None:
        self._flight.count -= 1
        self._scope.__exit__(*error)


class Ending:
    """Once a reason is given no new step starts, and the work in flight is waited for."""

    def __init__(self, branches: Branches) -> None:
        self.why = Why.NONE
        self._last: Last = None
        self._branches = branches
        self._begun = trio.Event()
        self._began_at = 0.0
        self._grace = trio.CancelScope()
        self._protected, self._repeatable = _Flight(), _Flight()

    @property
    def in_flight(self) -> bool:
        return bool(self._protected.count or self._repeatable.count)

    def begin(self, why: Why, last: Last = None) -> None:
        if not self.why:
            self._began_at = trio.current_time()
        if why > self.why:
            self.why, self._last = why, last
            self._grace.deadline = self._began_at + _GRACE_S.get(why, 0)
        self._branches.ending = True
        self._begun.set()

    def cancel(self) -> None:
        self.begin(Why.CANCEL, Event("run_cancelled"))

    def flight(self, *, protected: bool) -> _Flight | _ShieldedFlight:
        """Wrap work that an ending waits for. A lost race does not cut ``protected`` work short."""
        return _ShieldedFlight(self._protected) if protected else self._repeatable

    async def wait(self) -> Last:
        """Wait until the attempt may end."""
        await self._begun.wait()
        with self._grace:
            await self._branches.observe(lambda: self._is_safe() and not self._repeatable.count)
        await self._branches.observe(self._is_safe)
        return self._last

    def _is_safe(self) -> bool:
        return not self._protected.count and self._branches.quiet
