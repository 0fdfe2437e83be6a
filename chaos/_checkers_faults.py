"""The checkers that set what befell a run against the faults that were dealt. Pure."""

from __future__ import annotations

import bisect
import math
from collections import defaultdict
from collections.abc import Iterator

from chaos._history import History, Note, Resolution, Run

# A kill is timed just before its signal, and an actor outlives its supervisor by a moment.
_SLACK_S = 2.0


class Timeline:
    """The faults of a history, sorted so that each question costs a binary search."""

    def __init__(self, history: History) -> None:
        self._deaths: dict[str | None, list[float]] = defaultdict(list)  # None: of every run.
        for kill in history.kills:
            if kill.role in ("actor", "supervisor"):
                self._deaths[kill.run if kill.role == "actor" else None].append(kill.time)
        self._deaths[None] += [x.time for x in history.faults if x.kind == "power_loss"]
        for times in self._deaths.values():
            times.sort()
        jumps = [x for x in history.faults if x.kind == "clock_jump"]
        self._setbacks = sorted(x.time for x in jumps if x.amount < 0)

    def killed(self, run: str, start: float, end: float) -> bool:
        """Whether a fault ended the run's process. A journal's or a spawner's death does not."""
        return any(_any_within(self._deaths[whose], start, end) for whose in (run, None))

    def set_back(self, start: float, end: float) -> bool:
        return _any_within(self._setbacks, start, end)


def _any_within(times: list[float], start: float, end: float) -> bool:
    place = bisect.bisect_left(times, start - _SLACK_S)
    return place < len(times) and times[place] <= end


def doubt_matches_a_fault(run: Run, notes: list[Note], faults: Timeline) -> Iterator[str]:
    for doubt in run.resolutions:
        own = [note for note in notes if note.key == doubt.key and note.time < doubt.time]
        if any(note.kind == "seen" for note in own):
            yield f"{doubt.key} was in doubt after the actor had been given its result"
            continue
        opened = max([_attempt_began(run, doubt), *(x.time for x in own if x.kind == "began")])
        if not faults.killed(run.id, opened, doubt.time + _SLACK_S):
            yield f"{doubt.key} was in doubt, though no fault ended its process during that step"


def _attempt_began(run: Run, doubt: Resolution) -> float:
    """When the attempt began that last set out on the step. Its tool may not have been entered."""
    latest = found = 0.0
    for event in run.log:
        if event.kind == "attempt_started":
            latest = event.time
        elif event.kind == "step_started" and event.step == doubt.step and event.time < doubt.time:
            found = latest
    return found


def no_collateral_death(run: Run, notes: list[Note], faults: Timeline) -> Iterator[str]:
    """An attempt dies only of a fault aimed at it, or by its own hand."""
    crashed = {note.pid for note in notes if note.kind == "crashed"}
    began, pid = 0.0, None
    for event in run.log if notes else ():
        if event.kind == "attempt_started":
            began, pid = event.time, event.info["process"]["pid"]
        died = event.kind == "attempt_ended" and event.info["died"] and pid not in crashed
        if died and not faults.killed(run.id, began, event.time + _SLACK_S):
            yield f"process {pid} died ({event.info['cause']}), though no fault was aimed at it"


def no_early_timer(run: Run, notes: list[Note], faults: Timeline) -> Iterator[str]:
    """A replay arms a timer again, so only its earliest due time and its first firing bind."""
    armed = defaultdict(list)
    fired: dict[str, Note] = {}
    for note in notes:
        if note.kind == "armed":
            armed[note.key].append(note)
        elif note.kind == "fired":
            fired.setdefault(note.key, note)
    for key, firing in fired.items():
        due = min((float(note.value) for note in armed[key]), default=math.inf)
        if not armed[key]:
            yield f"{key} timed out, though it had no timeout"
        elif due > float(firing.value) and not faults.set_back(armed[key][0].time, firing.time):
            yield f"the timer {key} fired {due - float(firing.value):.3g} s early"
