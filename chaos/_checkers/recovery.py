"""The attempts in a history, and how long work took to go on after each kill. Pure."""

from __future__ import annotations

import bisect
import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from chaos._common.history import LoggedEvent, TrialHistory, TrialRun
from chaos._common.plan import ROLES

MEASURES = {
    "actor": "until its run's next attempt",
    "journal": "until the next event is written",
    "spawner": "until the next attempt of any run",
    "supervisor": "until the next attempt of any run",
}
PERCENTILES = (50, 90, 99)

# No interpreter starts this fast, so an event so soon after a kill is the victim's last.
_LAST_BREATH_S = 0.02
_ENDINGS = {
    "attempt_ended": "died",
    "run_suspended": "suspended",
    "run_parked": "parked",
    "run_completed": "completed",
    "run_failed": "failed",
    "run_cancelled": "cancelled",
}


class AttemptSpan(NamedTuple):
    number: int
    pid: int | None
    start: float
    end: float
    ending: str


def attempts(run: TrialRun, until: float) -> list[AttemptSpan]:
    """An attempt whose end is not in the log lasts `until` then."""
    found: list[AttemptSpan] = []
    for event in run.log:
        if event.kind == "attempt_started":
            found.append(AttemptSpan(len(found) + 1, _pid(event), event.time, until, "unfinished"))
        elif event.kind in _ENDINGS and found and found[-1].ending == "unfinished":
            found[-1] = found[-1]._replace(end=event.time, ending=_ENDINGS[event.kind])
    return found


def _pid(event: LoggedEvent) -> int | None:
    try:
        return int(event.info["process"]["pid"])
    except (LookupError, TypeError, ValueError):
        return None


def times(history: TrialHistory) -> dict[str, list[float]]:
    """Seconds by role, in ascending order. A kill that no work followed has no time."""
    by_run = {run.id: attempts(run, history.duration_s) for run in history.runs}
    starts = sorted(attempt.start for each in by_run.values() for attempt in each)
    writes = sorted(event.time for run in history.runs for event in run.log)
    found: dict[str, list[float]] = {role: [] for role in ROLES}
    for kill in history.kills:
        if kill.role == "actor":
            back = _successor(by_run.get(kill.run or "", []), kill.pid)
        else:
            moments = writes if kill.role == "journal" else starts
            place = bisect.bisect(moments, kill.time + _LAST_BREATH_S)
            back = moments[place] if place < len(moments) else None
        if kill.role in found and back is not None and back >= kill.time:
            found[kill.role].append(back - kill.time)
    return {role: sorted(seconds) for role, seconds in found.items()}


def _successor(series: list[AttemptSpan], pid: int) -> float | None:
    """A process that had already suspended or parked its run left nothing to recover."""
    for attempt, following in itertools.pairwise(series):
        if attempt.pid == pid and attempt.ending == "died":
            return following.start
    return None


def figures(ascending: Sequence[float]) -> dict[str, Any]:
    """Nearest-rank percentiles, so each is a time that was measured."""
    ranks = {f"p{share}_ms": share for share in PERCENTILES} | {"max_ms": 100}
    count = len(ascending)
    return {"count": count} | {
        name: round(1000 * ascending[math.ceil(share * count / 100) - 1], 1) if count else None
        for name, share in ranks.items()
    }
