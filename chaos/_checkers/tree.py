"""Checkers of a daemon's history: its supervision tree and its schedule. Pure.

The tree is the one in `chaos._workloads.supervised`:

    root (one_for_one)
        steady      a permanent actor that completes
        once        a transient actor that completes
        flaky       a transient actor whose first run fails
        group (rest_for_one)
            server      a permanent program
            follower    a permanent actor that never ends
    tick            a schedule that ticks every second
"""

from __future__ import annotations

import itertools
import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from datetime import datetime

from chaos._common.history import Note, TrialHistory, TrialRun

_ALWAYS_UP = ("steady", "server", "follower", "tick")
_ENDINGS = {"run_completed": "completed", "run_failed": "failed", "run_cancelled": "cancelled"}
_LAST_BREATH_S = 0.2  # A note so soon after a kill may be from a process that is dying of it.


def child_of(run: str) -> str:
    """The child, or the schedule, that a run belongs to."""
    return re.split("[~@]", run)[0]


def silent_since(time: float, notes: Iterable[Note]) -> list[str]:
    """Those that should always be up, and have not been at work since `time`."""
    heard = {child_of(x.run) for x in notes if x.time > time + _LAST_BREATH_S}
    return [name for name in _ALWAYS_UP if name not in heard]


def must_complete(run: TrialRun, calm_at: float) -> bool:
    """The daemon is stopped once the runs that began before the calm have had time to end."""
    began = run.log[0].time if run.log else 0.0
    return _ending(run) == "completed" or (run.id not in ("follower", "flaky") and began < calm_at)


def children_come_back(history: TrialHistory) -> Iterator[str]:
    """Kills stop when one is not recovered from, so the last is the one to ask about."""
    last = max(history.kills, key=lambda x: x.time, default=None)
    since = f"the kill of the {last.role} at {last.time:.1f} s" if last else "the daemon's start"
    for name in silent_since(last.time if last else 0.0, history.witness):
        yield f"{name} did no work after {since}"


def one_run_a_child(history: TrialHistory) -> Iterator[str]:
    for name, runs in _series(history).items():
        for number, (old, new) in enumerate(itertools.pairwise(runs), 2):
            ended = next((x.time for x in old.log if x.kind in _ENDINGS), math.inf)
            if new.id != f"{name}~{number}":
                yield f"run {number} of {name} has the id {new.id}"
            elif new.log and new.log[0].time < ended:
                yield f"{new.id} began before {old.id} had ended"


def restarts_follow_type(history: TrialHistory) -> Iterator[str]:
    """A kill resumes the same run. Only a run's own end begins another, and only if it should."""
    series = _series(history)
    wanted = {"once": ["completed"], "flaky": ["failed", "completed"], "follower": ["unfinished"]}
    for name, endings in wanted.items():
        if (found := [_ending(run) for run in series[name]]) != endings:
            yield f"the runs of {name} should be {endings}, and are {found}"
    for run in series["steady"]:
        if _ending(run) in ("failed", "cancelled"):
            yield f"{run.id} is {_ending(run)}, where a kill should only have resumed it"


def restarts_follow_strategy(history: TrialHistory) -> Iterator[str]:
    """The server's death stops the follower, and no sibling's death stops the server."""
    servers, followers = _spans(history, "server"), _spans(history, "follower")
    kills = [x for x in history.kills if x.role in ("child", "supervisor")]
    if len(servers) > 1 + len({x.time for x in kills}):
        yield f"the server started {len(servers)} times, for {len(kills)} kills that could end it"
    for kill in kills:
        starts = [a for pid, (a, _) in servers.items() if a > kill.time and pid != kill.pid]
        back = min(starts, default=math.inf)
        for pid, (first, last) in followers.items():
            if kill.role == "child" and first < kill.time and back < last:
                yield f"the follower's process {pid} worked on through a restart of the server"


def program_never_twice(history: TrialHistory) -> Iterator[str]:
    for note in history.witness:
        if note.kind == "outlived":
            yield f"{note.run} started as process {note.pid} while an earlier one was partly alive"


def no_repeated_tick(history: TrialHistory) -> Iterator[str]:
    for tick, count in Counter(_ticks(history)).items():
        if count > 1:
            yield f"the tick at {tick:%H:%M:%S} has {count} runs"


def no_lost_tick(history: TrialHistory) -> Iterator[str]:
    """The schedule catches up on all that it misses."""
    for old, new in itertools.pairwise(sorted(_ticks(history))):
        if (new - old).total_seconds() > 1:
            yield f"the ticks between {old:%H:%M:%S} and {new:%H:%M:%S} never ran"


def _ending(run: TrialRun) -> str:
    return next((_ENDINGS[x.kind] for x in run.log if x.kind in _ENDINGS), "unfinished")


def _series(history: TrialHistory) -> dict[str, list[TrialRun]]:
    """The runs of each actor in the tree, oldest first."""
    series = defaultdict(list)
    for run in history.runs:
        if "@" not in run.id:
            series[child_of(run.id)].append(run)
    return series


def _spans(history: TrialHistory, run: str) -> dict[int, tuple[float, float]]:
    """The times of the first and the last note of each process."""
    spans: dict[int, tuple[float, float]] = {}
    for note in (x for x in history.witness if x.run == run):
        spans[note.pid] = (spans.get(note.pid, (note.time,))[0], note.time)
    return spans


def _ticks(history: TrialHistory) -> list[datetime]:
    times = (re.search(r"@(.*Z)", run.id) for run in history.runs)
    return [datetime.fromisoformat(x[1]) for x in times if x]


CHECKERS = (
    children_come_back,
    one_run_a_child,
    restarts_follow_type,
    restarts_follow_strategy,
    program_never_twice,
    no_repeated_tick,
    no_lost_tick,
)
