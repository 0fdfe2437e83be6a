"""A run as a row of a list, and as a card, which holds what a person needs to decide on it."""

from __future__ import annotations

from actors._journal.core import budget, details
from actors._journal.core.events import Run, Status
from actors._journal.core.rules import error_of
from actors._journal.handlers import approvals
from actors._journal.stores.store import Store
from supervisor._dashboard import caps, results, text
from supervisor._dashboard.parameters import Json
from supervisor._views import shapes

LOOK_BACK = 50  # Events.


def row(store: Store, run: Run, status: Status) -> Json:
    return {
        "id": run.id,
        "number": run.number,
        "user": run.user,
        "actor": run.actor,
        "status": status,
        "reason": run.reason,
        "cancelling": run.cancelling and not run.ended,
        "attempt": run.attempt,
        "parent": shapes.parent_of(store, run) or "",
        "progress": shapes.progress(run),
        "usage": budget.report(run),
        "budget": run.caps,
        "created": run.created,
        "updated": run.updated,
    }


def card(store: Store, run: Run, status: Status) -> Json:
    doubts = _doubts(store, run) if run.status == "parked" or run.ended else []
    requests, successor = _requests(store, run), shapes.successor_of(store, run)
    reached = caps.reached(store, run)
    has_failed = run.status != "completed" or any(each.failed for each in run.batches.values())
    return row(store, run, status) | {
        "detail": _detail(store, run, doubts, requests),
        "in_doubt": doubts,
        "approvals": requests,
        "raise": reached and reached._asdict(),
        "fork_at": _last_success(store, run),
        "can_retry": bool(run.ended and has_failed and not run.successor),
        "retried_as": successor and successor.id,
    }


def _detail(store: Store, run: Run, doubts: list[Json], requests: list[Json]) -> str | None:
    """The stored detail is from when the run parked, and may name a call that is now answered."""
    if run.ended:
        return error_of(store.event(run.number, run.ended))
    if run.reason not in ("approval", "in_doubt"):
        return run.detail
    questions = [
        *(f"{_named(call)} may or may not have taken effect." for call in doubts),
        *(f"{_named(call)} needs approval." for call in requests),
    ]
    return text.clip(" ".join(questions), text.BRIEF) or "Every question has been answered."


def _named(call: Json) -> str:
    return f"{call['name']} (step {call['step']})"


def _call(store: Store, run: Run, seq: int) -> Json:
    event = store.event(run.number, seq)
    arguments = text.stored(event.value, text.FULL)
    return {"step": event.step, "seq": seq, "name": event.name, "arguments": arguments}


def _doubts(store: Store, run: Run) -> list[Json]:
    doubts = []
    for seq in run.unsettled.values():
        doubt = details.InDoubt.of(store.event(run.number, seq))
        about = {"why": text.clip(doubt.why, text.BRIEF), "returns": results.kind(doubt.returns)}
        doubts.append(_call(store, run, seq) | about)
    return doubts


def _requests(store: Store, run: Run) -> list[Json]:
    """A request with an ``Approval`` can be answered while other branches still run."""
    requests = []
    for seq in approvals.still_open(store, run).values():
        terms = details.ApprovalRequested.of(store.event(run.number, seq))
        if terms.waits or run.status == "parked":
            deadline = terms.deadline and shapes.moment(terms.deadline)
            about = {"deadline": deadline, "on_timeout": terms.on_timeout, "problem": terms.problem}
            requests.append(_call(store, run, seq) | about)
    return requests


def _last_success(store: Store, run: Run) -> int:
    events = store.events_before(run.number, 0, LOOK_BACK)
    return next((e.seq for e in events if e.kind in ("step_completed", "checkpoint")), 1)
