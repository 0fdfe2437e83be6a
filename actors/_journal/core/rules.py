"""Which events a run may take, and what each makes of it. No I/O, clock or randomness."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Iterable
from typing import Any

import msgspec
from msgspec.structs import replace

from actors._common import limits
from actors._journal.core import budget, details
from actors._journal.core.events import (
    FINISHED,
    LISTEN,
    OUTCOMES,
    Event,
    Kind,
    ParkReason,
    Run,
    Status,
)
from actors._journal.core.replies import Refusal, RefusalCode

_SETTLING: frozenset[Kind] = frozenset({*OUTCOMES, "step_released", "step_resolved"})
_PROGRESS: frozenset[Kind] = frozenset(
    {*OUTCOMES, "timer_started", "step_retrying", "step_timed_out"}
)
_ENDS_ATTEMPT: frozenset[Kind] = frozenset(
    {"run_completed", "run_failed", "run_parked", "run_suspended"}
)
_UNFINISHED: tuple[Status, ...] = ("queued", "running", "waiting", "parked")


class Refused(Exception):
    """A request that the rules do not allow. Nothing of it is stored."""

    def __init__(self, code: RefusalCode, message: str) -> None:
        super().__init__(message)
        self.code = code

    def reply(self, op: int) -> Refusal:
        return Refusal(op, self.code, str(self))


def begin(number: int, event: Event) -> Run:
    run = msgspec.json.decode(event.info or "", type=Run)
    at, ran_s = event.time, run.forked.ran_s if run.forked else 0.0
    times: dict[str, Any] = {"wake_at": at, "created": at, "updated": at, "running_s": ran_s}
    return replace(run, number=number, input_digest=event.digest, **times)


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
    if kind == "published":
        return replace(run, published={**run.published, event.name: event.seq})
    if kind == "interrupt_requested":
        return replace(run, interrupt=event.seq)
    if run.interrupt and _ends_interrupt(run, event):
        run = replace(run, interrupt=0)
    if kind == "outcome_unseen" and (seq := details.Unseen.of(event).mail):
        return replace(run, unread=run.unread + 1, returned=tuple(sorted((*run.returned, seq))))
    if step in run.asking:  # Whatever comes next for the step, its request for approval is closed.
        run = replace(run, asking=_without(run.asking, step))
    if kind in ("step_started", "step_in_doubt"):
        return replace(run, unsettled={**run.unsettled, step: event.seq})
    if kind == "approval_requested":
        return replace(run, asking={**run.asking, step: event.seq})
    if kind == "approvals_withdrawn":
        lost = details.ApprovalsWithdrawn.of(event).steps
        return replace(run, asking={k: seq for k, seq in run.asking.items() if k not in lost})
    if kind == "model_started":
        return replace(run, reserves={**run.reserves, step: details.ModelStarted.of(event).reserve})
    if step in run.unsettled and kind in _SETTLING:
        return replace(run, unsettled=_without(run.unsettled, step))
    if step in run.reserves and kind in OUTCOMES:
        return budget.settle(run, event)
    return run


def _ends_interrupt(run: Run, event: Event) -> bool:
    """It stops one reply, and none to a message that came after it."""
    if event.kind == "step_failed":
        return details.Interrupted.of(event).interrupted
    return event.kind == "step_completed" and details.Received.of(event).mail > run.interrupt


def _advance_mail(run: Run, event: Event) -> Run:
    if event.kind == "message":
        return replace(run, unread=run.unread + 1)
    if (event.kind, event.name) == ("step_failed", LISTEN):
        return replace(run, takes_mail=False)
    mail = details.Received.of(event)  # A reply and the sending of an ask have its `reply_to` too.
    if event.kind == "reply":
        return replace(run, asks={**run.asks, mail.reply_to: event.seq})
    if mail.mail in run.returned:
        return replace(run, unread=run.unread - 1, returned=run.returned[1:])
    if mail.mail:
        return replace(run, unread=run.unread - 1, mail_cursor=mail.mail)
    if mail.reply_to:
        return replace(run, asks={**run.asks, mail.reply_to: 0})
    if run.asks:  # The outcome of an ask closes it, and that of a race the asks of its losers.
        within = f"{event.step}."
        return replace(
            run, asks={k: v for k, v in run.asks.items() if not f"{k}.".startswith(within)}
        )
    return run


def _without(steps: dict[str, int], step: str) -> dict[str, int]:
    return {key: seq for key, seq in steps.items() if key != step}


def _status(status: Status, **more: object) -> dict[str, Any]:
    return {"status": status, "reason": None, "detail": "", "wake_at": None, "wakes": False, **more}


def _attempt_started(run: Run, event: Event) -> dict[str, Any]:
    process = details.AttemptStarted.of(event).process
    return _status(
        "running",
        attempt=run.attempt + 1,
        process=process,
        deadline_at=run.deadline_at or (event.time + run.deadline_s if run.deadline_s else None),
        running_since=event.time,
        ticked_s=0.0,
    )


def _attempt_ended(run: Run, event: Event) -> dict[str, Any]:
    deaths = run.deaths + details.AttemptEnded.of(event).died
    return _status("queued", deaths=deaths, wake_at=event.time)


def _suspended(run: Run, event: Event) -> dict[str, Any]:
    until = details.Suspended.of(event)
    return _status("waiting", deaths=0, wake_at=until.wake_at, wants_mail=until.mail)


def _parked(run: Run, event: Event) -> dict[str, Any]:
    parked = details.ParkedWaiting.of(event)
    fields = _status("parked", reason=parked.reason, detail=parked.detail)
    if parked.wakes:
        fields |= {"wakes": True, "deaths": 0, "wake_at": parked.wake_at, "wants_mail": parked.mail}
    return fields


def with_budget(run: Run, change: details.BudgetSet) -> Run:
    return replace(run, **_budget_fields(change))


def _budget_fields(change: details.BudgetSet) -> dict[str, Any]:
    fields = msgspec.structs.asdict(change)
    return {name: meter for name, meter in fields.items() if meter is not msgspec.UNSET}


def _ended(status: Status) -> Callable[[Run, Event], dict[str, Any]]:
    return lambda run, event: _status(status, ended=event.seq, cancelling=False, asking={})


_TRANSITIONS: dict[Kind, tuple[tuple[Status, ...], Callable[[Run, Event], dict[str, Any]]]] = {
    "run_started": ((), lambda run, event: {}),
    "attempt_started": (("queued", "waiting"), _attempt_started),
    "attempt_ended": (("running",), _attempt_ended),
    "run_suspended": (("queued", "running"), _suspended),  # A queued run, for its delay.
    "run_parked": (("queued", "running", "waiting"), _parked),
    "run_resumed": (
        ("parked", "waiting"),
        lambda run, event: _status("queued", deaths=0, wake_at=event.time),
    ),
    "code_moved": (
        _UNFINISHED,
        lambda run, event: {"code": details.CodeMoved.of(event).code},
    ),
    "budget_set": (_UNFINISHED, lambda run, event: _budget_fields(details.BudgetSet.of(event))),
    "cancel_requested": (("running",), lambda run, event: {"cancelling": True}),
    "run_completed": (("running",), _ended("completed")),
    "run_failed": (_UNFINISHED, _ended("failed")),
    "run_cancelled": (_UNFINISHED, _ended("cancelled")),
}


def check_attempt(run: Run, attempt: int) -> None:
    if run.attempt != attempt or run.status != "running":
        raise Refused("stale", f"attempt {attempt} of run {run.id!r} is over")


def admit(run: Run, attempt: int, event: Event) -> Event:
    """What to store for an event from the actor of ``attempt``."""
    check_attempt(run, attempt)
    if run.cancelling:
        if event.kind in ("step_started", "model_started"):
            raise Refused("cancelled", f"run {run.id!r} is being cancelled")
        if event.kind in _ENDS_ATTEMPT:  # The cancel was acknowledged first, so it wins.
            return Event("run_cancelled")
    if event.kind == "budget_set":
        wanted = details.BudgetSet.of(event)
        if isinstance(wanted.edited, list) and isinstance(wanted.declared, dict):
            # Only the journal knows what a person has set since the attempt began.
            event.info = budget.redeclared(run, wanted.declared, wanted.edited).json()
    return event


def due_at(run: Run) -> float | None:
    """When the run may be claimed, or None if it may not.

    A queued run's time is shifted below zero. So it is due even if the clock is set back, and queued
    runs still sort in the order in which they were queued.
    """
    if run.process or not (run.status == "queued" or run.is_suspended):
        return None
    if run.status == "queued":
        return (run.wake_at or 0) - (1 << 32)
    return None if run.is_ranked else run.wake_at


def expires_at(run: Run) -> float | None:
    """When the journal must act on a run that has no process.

    That is at its deadline. A ranked run is also queued when its timer is over, so that it takes its
    turn by its rank.
    """
    if run.ended or run.process:
        return None
    timer = run.wake_at if run.is_ranked and run.is_suspended else None
    return min((at for at in (run.deadline_at, timer) if at is not None), default=None)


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


def parking(reason: ParkReason, detail: str) -> Event:
    return details.Parked(reason, detail).event()


def failing(type: str, message: str) -> Event:
    return details.RunFailure(type, message).event()


def past_deadline(run: Run) -> Event:
    return failing("TimeoutError", f"the run passed its deadline of {run.deadline_s:g} s")


def error_of(end: Event | None) -> str | None:
    if end is None or end.kind != "run_failed":
        return None
    failure = details.RunFailure.of(end)
    return f"{failure.type}: {failure.message}".removesuffix(": ")


def default_child_id(parent: str, key: str) -> str:
    """The id of the child that a run starts at the step ``key``, unless it names one."""
    id = f"{parent}/{key}"
    if len(id) > limits.NAME_CHARS:
        id = f"{id[:200]}/{hashlib.sha256(id.encode()).hexdigest()[:32]}"
    return id


def idempotency_key(run: Run, step: str, events: Iterable[Event]) -> str:
    """``events`` are the step's own."""
    inherited = (details.Keyed.of(x).key for x in events if x.kind == "step_keyed" and x.info)
    return next(inherited, "") or hashlib.sha256(f"{run.nonce}/{step}".encode()).hexdigest()[:32]
