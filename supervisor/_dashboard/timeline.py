"""A page of a run's log."""

from __future__ import annotations

from actors._journal.core.details import (
    ApprovalAnswered,
    Awaited,
    BatchEnded,
    BatchStarted,
    Spawned,
)
from actors._journal.core.events import BATCH, RESULTS, Event
from actors._journal.stores.address import Address
from supervisor._dashboard import text
from supervisor._dashboard.parameters import Json, RunQuery
from supervisor._views import notes
from supervisor._views.reader import Reader

_EVENTS = 100
_NOTE_KEYS = ("text", "type", "message", "detail", "cause", "answer", "source")


def page(address: Address, query: RunQuery) -> Json:
    """The events up to ``query.at``, oldest first."""
    with Reader(address, query.user).reading_run(query.id) as (store, run):
        total = store.last_seq(run.number)
        last = min(max(query.at, _EVENTS) if query.at else total, total)
        found = store.events_after(run.number, max(last - _EVENTS, 0), min(last, _EVENTS))
        copied = run.forked.copied if run.forked else 0
        items = [_item(event) | {"copied": 1 < event.seq <= copied} for event in found]
    return {"items": items, "total": total, "size": _EVENTS}


def _item(event: Event) -> Json:
    details = event.details()
    note = notes.note(event) or " · ".join(
        str(details[key]) for key in _NOTE_KEYS if details.get(key)
    )
    if event.kind == "approval_answered":
        answer = ApprovalAnswered.of(event)
        who = "by its timeout" if answer.timed_out else answer.by and f"by {answer.by}"
        words = ("approved" if answer.approved else "denied", who, answer.reason)
        note = " ".join(filter(None, words))
    return {
        "seq": event.seq,
        "time": event.time,
        "kind": event.kind,
        "step": notes.step_of(event),
        "name": event.name,
        "note": text.clip(note, text.BRIEF),
        "value": text.stored(event.value, text.BRIEF),
        "info": text.spell(details, text.BRIEF) if details else "",
        "attempt": details.get("attempt"),
        "died": bool(details.get("died")),
        "cancelled": notes.is_cancelled(event),
        "model": details.get("model") if notes.model_reply(event) else None,
        "usage": details.get("usage"),
    } | _of_children(event)


def _of_children(event: Event) -> Json:
    """What to say instead of a step that starts or awaits other runs. It completes if they fail."""
    if event.kind == BatchStarted.kind:
        return {"label": "began a batch", "note": _items(BatchStarted.of(event).total)}
    if event.kind != "step_completed":
        return {}
    if event.name == BATCH:
        ended = BatchEnded.of(event)
        note = f"{_items(ended.done)} done, {ended.failed:,} failed"
        return {"label": "ended its batch", "note": note, "has_failure": ended.failed > 0}
    if event.name == RESULTS:
        return {"label": "read a page of results", "note": "each with its run, status and error"}
    if event.name == "ctx.spawn":
        return {"child": Spawned.of(event).child}
    if (awaited := Awaited.of(event)).status in ("failed", "cancelled"):
        note = text.clip(awaited.error or "", text.BRIEF)
        return {"label": f"child {awaited.status}", "note": note, "has_failure": True}
    return {}


def _items(count: int) -> str:
    return f"{count:,} item{'s' * (count != 1)}"
