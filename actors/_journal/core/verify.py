"""Checks a run's log against the rules, and its row against its log. No I/O."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

import msgspec

from actors._common import codec
from actors._journal.core import rules
from actors._journal.core.events import Event, Run


def check(stored: Run, events: Iterable[Event]) -> Iterator[str]:
    run: Run | None = None
    concluded: set[str] = set()
    seq = 0
    for event in events:
        if event.seq != seq + 1:
            yield f"event {seq + 1} is missing"
        seq = event.seq
        if event.kind in ("step_completed", "step_failed"):
            if event.step in concluded:
                yield f"step {event.step} has two outcomes"
            concluded.add(event.step)
        try:
            if event.value is not None:
                codec.decode(event.value)
            run = rules.advance(run, event) if run else rules.begin(stored.number, event)
        except (rules.Refused, msgspec.DecodeError, ValueError, LookupError, TypeError) as error:
            yield f"event {seq} ({event.kind}) is not valid: {error}"
    if run is None:
        yield "its log has no start"
    elif run.as_logged() != stored.as_logged():
        yield "its state does not match its log"
