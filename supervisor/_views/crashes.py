"""What each crash cut off, and which of that ran again, as far as the log proves it.

An idempotent call leaves no record until it ends, so one that a crash cut off is not counted.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field

from actors._journal.core import details
from actors._journal.core.events import OUTCOMES, Event, Kind, Run
from actors._journal.stores import queries
from actors._journal.stores.store import Store

WINDOW = 2000  # Events. No more are read, however long the log is.

_BEGINS: frozenset[Kind] = frozenset({"step_started", "model_started"})
_ENDS: frozenset[Kind] = OUTCOMES | {"step_retrying", "step_timed_out"}
_AT_TIMEOUT = "killed at a tool's timeout"


@dataclass
class Crash:
    end: Event
    interrupted: list[Event]
    repeated: list[Event] = field(default_factory=list)

    def charge(self) -> tuple[int, float | None]:
        """The tokens and dollars that its cut-off model calls had reserved.

        The budget counts them in full, since that is the most that can have been billed.
        """
        reserves = [
            details.ModelStarted.of(e).reserve
            for e in self.interrupted
            if e.kind == "model_started"
        ]
        usd = round(sum((each.get("cost_usd", 0) for each in reserves), 0.0), 10)
        priced = not any(each.get("unpriced_calls") for each in reserves)
        return int(sum(each["tokens"] for each in reserves)), usd if priced else None


def recent(store: Store, run: Run) -> tuple[list[Crash], int | None]:
    """The crashes, and the first seq that was read if there may be others before it."""
    if run.attempt == 0 or (run.attempt == 1 and run.status in ("running", "completed")):
        return [], None
    last = store.last_seq(run.number)
    after = max(last - WINDOW, 0)
    ends = queries.outline(store, run.number, after, last, ["attempt_ended"])
    found = among(queries.outline(store, run.number, after, last)) if ends else []
    return found, after + 1 if after else None


def among(events: Iterable[Event]) -> list[Crash]:
    """The crashes in a stretch of a log, oldest first."""
    crashes = []
    in_flight: dict[str, Event] = {}
    cut: dict[str, tuple[Crash, Event]] = {}  # Steps that a crash cut off, and not seen since.
    # A kill at a timeout records the calls that timed out just before it records the attempt's end.
    timed_out: list[Event] = []
    for event in events:
        if event.kind == "attempt_started":
            in_flight = {}
        elif event.kind == "attempt_ended":
            cause = details.AttemptEnded.of(event).cause
            if cause == _AT_TIMEOUT:
                in_flight |= {began.step: began for began in timed_out}
            # A drain that cut steps off counts as a crash.
            if in_flight or cause not in ("drained", details.PASSED_ON):
                crashes.append(crash := Crash(event, list(in_flight.values())))
                cut |= {step: (crash, began) for step, began in in_flight.items()}
        elif event.kind in _BEGINS or event.kind in _ENDS:
            if event.step in cut:
                crash, began = cut.pop(event.step)
                if event.kind in _BEGINS or _tried_again(began, event):
                    crash.repeated.append(began)
            began = in_flight.pop(event.step, event)
            if event.kind in _BEGINS:
                in_flight[event.step] = event
            elif event.kind == "step_timed_out":
                timed_out.append(began)
        if event.kind != "step_timed_out":
            timed_out = []
    return crashes


def _tried_again(began: Event, end: Event) -> bool:
    """Whether ``end`` proves that an idempotent call ran again after a kill at its timeout.

    A failure does not, since it may only report that same timeout.
    """
    return began.kind == "step_timed_out" and end.kind != "step_failed"
