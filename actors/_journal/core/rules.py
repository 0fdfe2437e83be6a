"""Which events a run may take, and what each makes of it. No I/O, clock or randomness."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import msgspec
from msgspec.structs import replace

from actors._common import limits
from actors._common.process_id import ProcessId
from actors._journal.core import budget
from actors._journal.core.events import FINISHED, OUTCOMES, Code, Event, Run, info

_SETTLING = OUTCOMES | {"step_released", "step_resolved"}
_PROGRESS = OUTCOMES | {"timer_started", "step_retrying", "step_timed_out"}
_ENDS_ATTEMPT = frozenset({"run_completed", "run_failed", "run_parked", "run_suspended"})
_UNFINISHED = ("queued", "running", "waiting", "parked")


class Refused(Exception):
    """A request that the rules do not allow. Nothing of it is stored."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(message)
        self.code = code


def backoff_s(failures: int) -> float:
    """The pause before the next start of something that has died ``failures`` times in a row."""
    return 0.0 if failures <= 1 else min(0.02 * 2.0 ** min(failures - 2, 20), 2.0)


def begin(number: int, event: Event) -> Run:
    run = msgspec.json.decode(event.info or "", type=Run)
    at = event.time
    return replace(
        run, number=number, input_digest=event.digest, wake_at=at, created=at, updated=at
    )


def advance(run: Run, event: Event) -> Run:
    """The run after one more event: the same object if nothing changes, as for most steps."""
    if run.status in FINISHED:
        raise Refused("finished", f"run {run.id!r} is already {run.status}")
    if (transition := _TRANSITIONS.get(event.kind)) is None:
        return _advance_step(run, event)
    allowed, change = transition
    if run.status not in allowed:
        raise Refused("state", f"run {run.id!r} is {run.status}, which rules out {event.kind}")
    changes = change(run, event)
    if run.status == "running" and changes.get("status", "running") != "running":
        changes |= budget.end_attempt(run, event)
    return replace(run, updated=event.time, **changes)


def _advance_step(run: Run, event: Event) -> Run:
    if run.forked and event.seq <= run.forked.copied:
        return run
    if run.deaths and event.kind in _PROGRESS:
        run = replace(run, deaths=0)
    kind, step = event.kind, event.step
    if kind in ("message", "reply") or (kind in ("step_completed", "step_failed") and event.info):
        run = _advance_mail(run, event)
    if step in run.asking:  # Whatever comes next for the step, the question is no longer open.
        run = replace(run, asking=_without(run.asking, step))
    if kind in ("step_started", "step_in_doubt"):
        return replace(run, unsettled={**run.unsettled, step: event.seq})
    if kind == "approval_requested":
        return replace(run, asking={**run.asking, step: event.seq})
    if kind == "approvals_withdrawn":
        lost = event.details()["steps"]
        return replace(run, asking={k: seq for k, seq in run.asking.items() if k not in lost})
    if kind == "model_started":
        return replace(run, reserves={**run.reserves, step: event.details()["reserve"]})
    if step in run.unsettled and kind in _SETTLING:
        return replace(run, unsettled=_without(run.unsettled, step))
    if step in run.reserves and kind in OUTCOMES:
        return budget.settle(run, event)
    return run


def _advance_mail(run: Run, event: Event) -> Run:
    details = event.details()
    if event.kind == "message":
        return replace(run, unread=run.unread + 1)
    if event.kind == "reply":
        return replace(run, asks={**run.asks, details["reply_to"]: event.seq})
    if "mail" in details:
        return replace(run, unread=run.unread - 1, mail_cursor=details["mail"])
    if "reply_to" in details:
        return replace(run, asks={**run.asks, details["reply_to"]: 0})
    if run.asks:  # The outcome of an ask closes it, and that of a race the asks of its losers.
        within = f"{event.step}."
        return replace(
            run, asks={k: v for k, v in run.asks.items() if not f"{k}.".startswith(within)}
        )
    return run


def _without(steps: dict[str, int], step: str) -> dict[str, int]:
    return {key: seq for key, seq in steps.items() if key != step}


def _status(status: str, **more: object) -> dict[str, Any]:
    return {"status": status, "reason": None, "detail": "", "wake_at": None, **more}


def _attempt_started(run: Run, event: Event) -> dict[str, Any]:
    process = msgspec.convert(event.details()["process"], ProcessId)
    return _status(
        "running",
        attempt=run.attempt + 1,
        process=process,
        deadline_at=run.deadline_at or (event.time + run.deadline_s if run.deadline_s else None),
        running_since=event.time,
        ticked_s=0.0,
    )


def _attempt_ended(run: Run, event: Event) -> dict[str, Any]:
    deaths = run.deaths + bool(event.details().get("died"))
    return _status("queued", deaths=deaths, wake_at=event.time)


def _suspended(run: Run, event: Event) -> dict[str, Any]:
    details = event.details()
    return _status(
        "waiting", deaths=0, wake_at=details["wake_at"], wants_mail=bool(details.get("mail"))
    )


def _parked(run: Run, event: Event) -> dict[str, Any]:
    details = event.details()
    return _status("parked", reason=details["reason"], detail=details["detail"])


def _ended(status: str) -> Callable[[Run, Event], dict[str, Any]]:
    return lambda run, event: _status(status, ended=event.seq, cancelling=False, asking={})


_TRANSITIONS: dict[str, tuple[tuple[str, ...], Callable[[Run, Event], dict[str, Any]]]] = {
    "run_started": ((), lambda run, event: {}),
    "attempt_started": (("queued", "waiting"), _attempt_started),
    "attempt_ended": (("running",), _attempt_ended),
    "run_suspended": (("running",), _suspended),
    "run_parked": (("queued", "running", "waiting"), _parked),
    "run_resumed": (
        ("parked", "waiting"),
        lambda run, event: _status("queued", deaths=0, wake_at=event.time),
    ),
    "code_moved": (
        _UNFINISHED,
        lambda run, event: {"code": msgspec.convert(event.details()["code"], Code)},
    ),
    "budget_set": (_UNFINISHED, lambda run, event: event.details()),
    "cancel_requested": (("running",), lambda run, event: {"cancelling": True}),
    "run_completed": (("running",), _ended("completed")),
    "run_failed": (_UNFINISHED, _ended("failed")),
    "run_cancelled": (_UNFINISHED, _ended("cancelled")),
}


def check_epoch(run: Run, attempt: int) -> None:
    if run.attempt != attempt or run.status != "running":
        raise Refused("stale", f"attempt {attempt} of run {run.id!r} is over")


def admit(run: Run, attempt: int, event: Event) -> Event:
    """What to store for an event from the actor of ``attempt``."""
    check_epoch(run, attempt)
    if run.cancelling:
        if event.kind in ("step_started", "model_started"):
            raise Refused("cancelled", f"run {run.id!r} is being cancelled")
        if event.kind in _ENDS_ATTEMPT:  # The cancel was acknowledged first, so it wins.
            return Event("run_cancelled")
    if event.kind == "budget_set" and "edited" in (details := event.details()):
        # Only the journal knows what a person has set since the attempt began.
        event.info = info(**budget.redeclared(run, details["declared"], details["edited"]))
    return event


def due_at(run: Run) -> float | None:
    """When the run may be claimed. A queued one keeps its turn, and is due whatever the clock does."""
    if run.process or run.status not in ("queued", "waiting"):
        return None
    if run.status == "queued":
        return (run.wake_at or 0) - (1 << 32)
    return run.wake_at


def lane_of(queue: str, first: bool) -> str:
    """A queue's new runs stand apart from the rest, since only they count against its rate."""
    return f"{queue}\tnew" if queue and first else queue


def is_due(run: Run, now: float) -> bool:
    return (at := due_at(run)) is not None and at <= now


def after_death(run: Run, cause: str) -> Event | None:
    """What follows the ``attempt_ended`` that led to ``run``."""
    if run.cancelling:
        return Event("run_cancelled")
    if run.deaths >= limits.DEATHS:
        detail = f"its process died {run.deaths} times in a row with no progress (last: {cause})."
        return parking("crash_loop", detail)
    return None


def parking(reason: str, detail: str) -> Event:
    return Event("run_parked", info=info(reason=reason, detail=detail))


def failing(type: str, message: str) -> Event:
    return Event("run_failed", info=info(type=type, message=message, traceback=""))


def past_deadline(run: Run) -> Event:
    return failing("TimeoutError", f"the run passed its deadline of {run.deadline_s:g} s")


def error_of(end: Event | None) -> str | None:
    if end is None or end.kind != "run_failed":
        return None
    failure = end.details()
    return f"{failure['type']}: {failure['message']}".removesuffix(": ")
