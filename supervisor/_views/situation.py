"""One sentence on why a run has its status. No I/O."""

from __future__ import annotations

from typing import NamedTuple

from actors._common.text import one_line
from actors._journal.core import details
from actors._journal.core.events import GATED, Event, Run, Status
from actors._journal.core.rules import error_of
from supervisor._views.shapes import moment

_NAMED = 3


class Situation(NamedTuple):
    run: Run
    status: Status  # As users see it.
    last: Event  # The newest of its log.
    daemon: bool  # Whether one serves the store.
    awaited: list[Run]  # The runs whose end or reply it waits for.
    blocker: Run | None  # A parked run that it cannot go on without.
    silent: Run | None = None  # A parked descendant, from which the mail that it wants might come.
    unserved: bool = False  # It needs a daemon that serves its actor, and none is up.
    detail: str = ""  # Why it is parked, if that is no longer what was recorded.
    lines: tuple[str, ...] = ()  # The queues in which its calls wait for a place.
    unknown_queues: tuple[str, ...] = ()


def why(now: Situation) -> str:
    names = () if now.run.ended else now.unknown_queues
    unknown = (f" No daemon has a queue named {name!r}, so that limits nothing." for name in names)
    return _by_status(now) + "".join(unknown)


def _by_status(now: Situation) -> str:
    run = now.run
    doubt = "".join(f" Step {step} may or may not have taken effect." for step in run.unsettled)
    match now.status:
        case "queued":
            return _queued(now)
        case "running":
            return _running(now)
        case "waiting":
            return _waiting(now)
        case "parked":
            return f"It is parked ({run.reason}): {now.detail or run.detail}"
        case "failed":
            return f"It failed with {one_line(error_of(now.last) or '', 300).rstrip('.')}.{doubt}"
        case "cancelled":
            return f"It was cancelled at {_time(run.updated)}.{doubt}"
    _, failed, total = run.progress or (0, 0, 0)
    items = f" Of its {total:,} items, {failed:,} failed." * bool(failed)
    return f"It completed at {_time(run.updated)}, in attempt {run.attempt}.{items}"


def _queued(now: Situation) -> str:
    run = now.run
    if run.status == "running":
        past = f"The process of attempt {run.attempt} is gone, and no supervisor has recorded why"
    elif now.last.kind == "attempt_ended":
        past = f"Attempt {run.attempt} ended ({details.AttemptEnded.of(now.last).cause})"
    else:
        past = "It is ready to go on" if run.attempt else "It has not started yet"
    if now.unserved:
        return f"{past}; it waits for a daemon that serves the actor {run.code.name!r}."
    if not now.daemon:
        return f"{past}; no daemon is up, so it runs only while a client waits for it."
    if run.queue.startswith(GATED):
        return f"{past}; its supervision tree decides when it starts."
    room = f" and the queue {run.queue!r} has room" if run.queue else ""
    room += f" for the group {run.group!r}" if room and run.group else ""
    return f"{past}; the daemon starts it when a slot is free{room}."


def _running(now: Situation) -> str:
    run, last = now.run, now.last
    if run.cancelling:
        return "It is being cancelled, and first lets the calls that it began settle."
    doing = f"its last event is {last.kind}, at {_time(last.time)}"
    if now.lines:
        doing = f"it waits for {_place(now)}"
    elif run.reserves:
        doing = f"it has called the model (step {_some(list(run.reserves))})"
    elif last.kind == "step_keyed":
        doing = f"it was in {last.name} (step {last.step}) at {_time(last.time)}"
    elif last.kind == "step_started":
        doing = f"it called {last.name} (step {last.step}) at {_time(last.time)}"
    return f"Attempt {run.attempt} has been running since {_time(run.running_since)}; {doing}."


def _waiting(now: Situation) -> str:
    run = now.run
    if now.blocker:
        return f"It waits for run {now.blocker.id!r}, which is parked ({now.blocker.reason})."
    causes = ["a message"] if run.wants_mail else []
    if now.lines:
        causes.append(_place(now))
    if left := sum(x.total - x.done - x.failed for x in run.batches.values() if x.limit):
        causes.append(f"the {left:,} unfinished item{'s' * (left != 1)} of its batch")
    if now.awaited:
        word = "a reply from, or the end of," if run.asks else "the end of"
        causes.append(f"{word} {_some([repr(other.id) for other in now.awaited])}")
    if run.wake_at:
        causes.append(
            f"{'its timer, set for' if run.attempt else 'its delayed start, at'} {_time(run.wake_at)}"
        )
    alone = "" if now.daemon else "; no daemon is up, so it wakes only while a client waits for it"
    if now.unserved:
        alone = f"; then it needs a daemon that serves the actor {run.code.name!r}"
    waits = f"It waits, with no process, for {' or '.join(causes) or 'another run'}{alone}."
    if now.silent:
        return f"{waits} Its descendant {now.silent.id!r} is parked ({now.silent.reason})."
    return waits


def _place(now: Situation) -> str:
    return f"a place in the queue {_some([*map(repr, now.lines)])}"


def _some(names: list[str]) -> str:
    more = f" and {len(names) - _NAMED:,} more" if len(names) > _NAMED else ""
    return ", ".join(names[:_NAMED]) + more


def _time(seconds: float) -> str:
    return f"{moment(seconds)[:19].replace('T', ' ')} UTC"
