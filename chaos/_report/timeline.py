"""Lays a history out in rows for the page's timeline. Pure."""

from __future__ import annotations

import heapq
from typing import Any, NamedTuple

from chaos._checkers import recovery
from chaos._common.history import Disturbance, TrialHistory
from chaos._common.plan import ROLES

_COLORS = {"completed": "finished", "parked": "parked", "suspended": "suspended"}


class TimelineMark(NamedTuple):
    row: int
    start: float
    end: float
    color: str
    run: str
    text: str


def timeline(history: TrialHistory) -> dict[str, Any]:
    """A row for each role and each other kind of fault, then lanes that the runs share."""
    roles = dict.fromkeys([*ROLES, *(kill.role for kill in history.kills)])
    kinds = sorted({fault.kind for fault in history.faults})
    rows = [*roles, *kinds]
    marks = _attempts(history, len(rows))
    lane_labels = ["" if lane else "attempts" for lane in range(len({x.row for x in marks}))]
    for kill in history.kills:
        text = f"SIGKILL of the {kill.role}, pid {kill.pid}"
        marks.append(
            TimelineMark(rows.index(kill.role), kill.time, kill.time, "kill", kill.run or "", text)
        )
    for x in history.faults:
        marks.append(
            TimelineMark(rows.index(x.kind), x.time, x.end, "fault", x.run or "", _describe(x))
        )
    return {
        "rows": [*(row.replace("_", " ") for row in rows), *lane_labels],
        "marks": [x._replace(start=round(x.start, 3), end=round(x.end, 3)) for x in marks],
        "duration_s": history.duration_s,
        "calm_at": history.calm_at or None,
    }


def _attempts(history: TrialHistory, first_row: int) -> list[TimelineMark]:
    by_run = {run.id: recovery.attempts(run, history.duration_s) for run in history.runs}
    lane_of = lanes({id: (x[0].start, x[-1].end) for id, x in by_run.items() if x})
    return [
        TimelineMark(
            first_row + lane,
            attempt.start,
            attempt.end,
            _COLORS.get(attempt.ending, "died"),
            id,
            f"attempt {attempt.number}, pid {attempt.pid}: {attempt.ending}",
        )
        for id, lane in lane_of.items()
        for attempt in by_run[id]
    ]


def lanes(spans: dict[str, tuple[float, float]]) -> dict[str, int]:
    """Each span takes the first lane that is free, so there are only as many as ever overlap."""
    busy: list[tuple[float, int]] = []
    free: list[int] = []
    lane_of = {}
    for id, (start, end) in sorted(spans.items(), key=lambda item: item[1]):
        while busy and busy[0][0] < start:
            heapq.heappush(free, heapq.heappop(busy)[1])
        lane_of[id] = heapq.heappop(free) if free else len(busy)
        heapq.heappush(busy, (end, lane_of[id]))
    return lane_of


def _describe(fault: Disturbance) -> str:
    if fault.kind == "clock_jump":
        return f"the clock jumped by {fault.amount:+,.1f} s"
    if fault.kind == "power_loss":
        return f"power loss, which took {fault.amount:,.0f} unsynced pages"
    if fault.host:
        return f"{fault.kind.replace('_', ' ')} of {fault.host}"
    return fault.kind.replace("_", " ") + (f" of the {fault.role}" if fault.role else "")
