"""Checkers that ask whether a fault explains each death, doubt and repeat of a run. Pure."""

from __future__ import annotations

import bisect
import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from typing import NamedTuple

from chaos._common.history import Disturbance, LoggedEvent, Note, Resolution, TrialHistory, TrialRun

# A kill is timed just before its signal, and an actor outlives its supervisor by a moment.
_SLACK_S = 2.0
_EXPIRED = "its host's lease expired"
_LAPSES = (_EXPIRED, "its host lost its lease")
_ORPHANED = "the supervisor died"
_HOST_DEATHS = ("host_kill", "host_outage")
# A reset, a lost answer, a brief silence and a brief pause may cost a host nothing.
_LEASE_BREAKERS = (*_HOST_DEATHS, "host_freeze", "partition", "database_restart")


class _Ending(NamedTuple):
    """An attempt that did not finish, suspend or park its run."""

    began: float
    pid: int
    host: str
    event: LoggedEvent
    abandoned: list[str | None]  # Its open steps, if it ended with its host's lease.

    @property
    def lapsed(self) -> bool:
        return bool(self.abandoned) or self.event.info["cause"] in _LAPSES


def _endings(run: TrialRun) -> Iterator[_Ending]:
    began, pid, host = 0.0, 0, ""
    abandoned: list[str | None] = []
    for event in run.log:
        if event.kind == "attempt_started":
            process, abandoned = event.info["process"], []
            began, pid = event.time, process["pid"]
            host = process.get("store", "").rpartition("/")[2]
        elif event.kind == "step_abandoned":
            abandoned.append(event.step)
        elif event.kind == "attempt_ended":
            yield _Ending(began, pid, host, event, abandoned)


def lapses(run: TrialRun) -> int:
    return sum(ending.lapsed for ending in _endings(run))


class FaultIndex:
    """The faults of a history, sorted so that each question costs a binary search."""

    def __init__(self, history: TrialHistory) -> None:
        self._deaths: dict[str | None, list[float]] = defaultdict(list)  # None: of every run.
        for kill in history.kills:
            if kill.role in ("actor", "supervisor"):
                self._deaths[kill.run if kill.role == "actor" else None].append(kill.time)
        self._deaths[None] += [x.time for x in history.faults if x.kind == "power_loss"]
        for times in self._deaths.values():
            times.sort()
        jumps = [x for x in history.faults if x.kind == "clock_jump"]
        self._setbacks = sorted(x.time for x in jumps if x.amount < 0)
        self.lease_s = history.lease_s
        self._breakers = [x for x in history.faults if x.kind in _LEASE_BREAKERS]
        # A host renews its lease through its journal.
        self._journal_kills = [x for x in history.kills if x.role == "journal" and x.host]

    def explains(self, ending: _Ending) -> bool:
        """Whether a fault of the attempt's host can have ended it in that way."""
        end = ending.event.time
        if not ending.lapsed:
            fatal = ending.event.info["died"] or ending.event.info["cause"] == _ORPHANED
            return fatal and any(x.kind in _HOST_DEATHS for x in self._during(ending))
        return bool(self._during(ending)) or any(
            x.host == ending.host
            and ending.began - self.lease_s <= x.time <= end
            and end <= x.time + self.lease_s + _SLACK_S
            for x in self._journal_kills
        )

    def frozen(self, run: TrialRun) -> Iterator[tuple[_Ending, float]]:
        """Attempts whose lease expired while they were frozen, and by when each must be dead."""
        for ending in _endings(run):
            if ending.event.info["cause"] == _EXPIRED:
                ends = [x.end for x in self._during(ending) if x.kind == "host_freeze"]
                yield from ((ending, end + _SLACK_S) for end in ends[-1:])

    def outlived_lease(self, ending: _Ending) -> bool:
        return any(ending.pid in x.alive and ending.began < x.time for x in self._during(ending))

    def _during(self, ending: _Ending) -> list[Disturbance]:
        """The faults of the attempt's host that overlap the attempt.

        A lease can expire up to one lease's length after the fault that kept it from being renewed.
        """
        return [
            x
            for x in self._breakers
            if x.host in (None, ending.host)
            and x.time <= ending.event.time
            and ending.began <= x.end + (self.lease_s if ending.lapsed else 0)
        ]

    def killed(self, run: str, start: float, end: float) -> bool:
        """Whether a fault ended the run's process. A journal's or a spawner's death does not."""
        return any(_any_within(self._deaths[whose], start, end) for whose in (run, None))

    def set_back(self, start: float, end: float) -> bool:
        return _any_within(self._setbacks, start, end)


def _any_within(times: list[float], start: float, end: float) -> bool:
    place = bisect.bisect_left(times, start - _SLACK_S)
    return place < len(times) and times[place] <= end


def doubt_matches_a_fault(run: TrialRun, notes: list[Note], faults: FaultIndex) -> Iterator[str]:
    for doubt in run.resolutions:
        own = [note for note in notes if note.key == doubt.key and note.time < doubt.time]
        if any(note.kind == "seen" for note in own):
            yield f"{doubt.key} was in doubt after the actor had been given its result"
            continue
        began = _attempt_began(run, doubt)
        if any(x.began == began and faults.explains(x) for x in _endings(run)):
            continue
        opened = max([began, *(x.time for x in own if x.kind == "began")])
        if not faults.killed(run.id, opened, doubt.time + _SLACK_S):
            yield f"{doubt.key} was in doubt, though no fault ended its process during that step"


def _attempt_began(run: TrialRun, doubt: Resolution) -> float:
    """The start time of the last attempt that recorded the start of the step in doubt."""
    latest = found = 0.0
    for event in run.log:
        if event.kind == "attempt_started":
            latest = event.time
        elif event.kind == "step_started" and event.step == doubt.step and event.time < doubt.time:
            found = latest
    return found


def no_collateral_death(run: TrialRun, notes: list[Note], faults: FaultIndex) -> Iterator[str]:
    """An attempt dies only of a fault aimed at it or its host, or by its own hand."""
    crashed = {note.pid for note in notes if note.kind == "crashed"}
    for ending in _endings(run) if notes else ():
        pid, info = ending.pid, ending.event.info
        if faults.explains(ending):
            continue
        if ending.lapsed or (faults.lease_s and info["cause"] == _ORPHANED):
            yield f"process {pid} was ended ({info['cause']}), though {ending.host} had no such fault"
        elif (
            info["died"]
            and pid not in crashed
            and not faults.killed(run.id, ending.began, ending.event.time + _SLACK_S)
        ):
            yield f"process {pid} died ({info['cause']}), though no fault was aimed at it"


def no_needless_doubt(run: TrialRun, notes: list[Note], faults: FaultIndex) -> Iterator[str]:
    """Only an at-most-once call may need a person to resolve it.

    The exception is a call with a `reconcile` hook, which parks once for each lost lease that cut
    it off.
    """
    abandoned = Counter(step for ending in _endings(run) for step in ending.abandoned)
    for doubt in run.resolutions:
        if doubt.guarantee == "reconciled" and abandoned[doubt.step]:
            abandoned[doubt.step] -= 1
        elif doubt.guarantee != "at_most_once":
            yield f"{doubt.key} is {doubt.guarantee}, yet a person had to resolve it"


def one_live_process(run: TrialRun, notes: list[Note], faults: FaultIndex) -> Iterator[str]:
    for ending in filter(faults.outlived_lease, _endings(run)):
        yield f"process {ending.pid} outlived the lease of {ending.host}, which was cut off"
    late = _late(run, faults)
    order: list[int] = []
    for note in (x for x in notes if not late(x)):
        if note.pid not in order:
            order.append(note.pid)
        elif note.pid != order[-1]:
            yield f"process {note.pid} was still at work after process {order[-1]} took over"
            return


def recorded_step_never_reruns(
    run: TrialRun, notes: list[Note], faults: FaultIndex
) -> Iterator[str]:
    """A step whose result was recorded never runs again.

    The exception is an actor that wakes from a freeze after its lease expired. An idempotent call
    writes nothing to the journal before it starts, so that actor may still make one.
    """
    late, seen = _late(run, faults), set()
    for note in notes:
        if note.kind == "seen":
            seen.add(note.key)
        elif note.guarantee == "idempotent" and late(note):
            continue
        elif note.kind == "began" and note.key in seen:
            yield f"{note.key} ran again after the actor had been given its result"


def no_surviving_descendant(run: TrialRun, notes: list[Note], faults: FaultIndex) -> Iterator[str]:
    spans = [(ending.event.time, dead_by) for ending, dead_by in faults.frozen(run)]
    for note in notes:
        if note.kind == "outlived" and not any(a <= note.time <= b for a, b in spans):
            yield f"process {note.pid} began while a descendant of an earlier attempt was alive"


def _late(run: TrialRun, faults: FaultIndex) -> Callable[[Note], bool]:
    """A test for the notes that an actor wrote as it woke from a freeze that outlasted its lease."""
    spans = [(x.pid, x.event.time, dead_by) for x, dead_by in faults.frozen(run)]
    return lambda note: any(note.pid == pid and a <= note.time <= b for pid, a, b in spans)


def no_early_timer(run: TrialRun, notes: list[Note], faults: FaultIndex) -> Iterator[str]:
    """No timer fires early. Replay sets it again, so its first due time and firing are compared."""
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
