"""Lists of runs, the inbox and one run, each read in one short transaction."""

from __future__ import annotations

from actors._common.units import CAPS, parse_duration
from actors._journal.core import budget, details
from actors._journal.core.commands import ReadNews
from actors._journal.core.events import Run, Status
from actors._journal.core.rules import error_of
from actors._journal.handlers import approvals, streams
from actors._journal.stores.address import Address
from actors._journal.stores.filter import Filter
from actors._journal.stores.store import Store
from supervisor._dashboard import text
from supervisor._dashboard.parameters import Json, ListQuery, RunQuery
from supervisor._views import shapes
from supervisor._views.reader import Reader
from supervisor._views.repeats import effects

_RUNS = 50
_CARDS = 20
_FAILURES = 5
_FAILED_WITHIN_S = 7 * 86_400
_LOOK_BACK = 50
_EMITS = 5


def counts(address: Address, query: ListQuery) -> Json:
    return {"counts": Reader(address, "").counts(query.user)}


def runs(address: Address, query: ListQuery) -> Json:
    reader = Reader(address, "")
    after = reader.clock() - parse_duration(query.since) if query.since else None
    where = Filter(
        (query.status,) if query.status else (),
        (query.actor,) * bool(query.actor),
        created_after=after,
    )
    if not address.exists():
        return {"runs": [], "older": None}
    with reader.reading() as store:
        page, older = reader.page_of_runs(store, query.user, query.before, _RUNS, where)
        return {"runs": [_row(store, *each) for each in page], "older": older}


def inbox(address: Address, query: ListQuery) -> Json:
    if not address.exists():
        return {"parked": [], "failed": [], "older": None}
    reader = Reader(address, "")
    with reader.reading() as store:
        parked, older = reader.page_of_runs(
            store, query.user, query.before, _CARDS, Filter(("parked",))
        )
        failed, _ = reader.page_of_runs(store, query.user, 0, _FAILURES, Filter(("failed",)))
        since = reader.clock() - _FAILED_WITHIN_S
        return {
            "parked": [_card(store, *each) for each in parked],
            "failed": [_card(store, run, status) for run, status in failed if run.updated > since],
            "older": older,
        }


def run(address: Address, query: RunQuery) -> Json:
    reader = Reader(address, query.user)
    view: Json = dict(reader.show(query.id))
    with reader.reading_run(query.id) as (store, found):
        status = reader.status_of(store, found)
        card, spent = _card(store, found, status), _spent(found, status, reader.clock())
        source, live = shapes.source_of(store, found), _live(store, found)
    kept = ("why", "next", "crashes", "stalled", "target", "traceback", "output", "events", "queue")
    return {key: view[key] for key in (*kept, "blocked_by", "wake_at", "pid", "host")} | {
        "card": card,
        "children": view["children"][:_RUNS],
        "input": text.spell(view["input"], text.FULL),
        "result": text.spell(view["result"], text.FULL) if view["status"] == "completed" else None,
        "spent": spent,
        "published": [[name, text.spell(x, text.BRIEF)] for name, x in view["published"].items()],
        **live,
        "talks": bool(found.usage or found.reserves or found.forked),
        "forked_from": source,
        "crashes_since": view["crashes_since"],
    }


def _live(store: Store, run: Run) -> Json:
    """The replies that are being written, and the latest values that were emitted."""
    texts = streams.news(store, ReadNews(run.number, store.last_seq(run.number), {})).texts
    events = store.events_before(run.number, 0, _LOOK_BACK)
    emitted = [event for event in events if event.kind == "emitted"][:_EMITS]
    return {
        "writing": [text.clip(each.decode(), text.FULL) for each in texts.values()],
        "emitted": [text.stored(event.value, text.BRIEF) for event in reversed(emitted)],
    }


def repeats(address: Address, query: RunQuery) -> Json:
    found = effects(Reader(address, query.user), query.id, query.at)
    shown = [
        {**each, "arguments": text.spell(each["arguments"], text.BRIEF)} for each in found[:200]
    ]
    return {"repeats": shown, "count": len(found)}


def _row(store: Store, run: Run, status: Status) -> Json:
    return {
        "id": run.id,
        "user": run.user,
        "actor": run.actor,
        "status": status,
        "reason": run.reason,
        "attempt": run.attempt,
        "parent": shapes.parent_of(store, run) or "",
        "usage": budget.report(run),
        "budget": run.caps,
        "created": run.created,
        "updated": run.updated,
    }


def _card(store: Store, run: Run, status: Status) -> Json:
    """What a person needs to decide on a run."""
    open_calls = run.status == "parked" or run.ended
    return _row(store, run, status) | {
        "detail": error_of(store.event(run.number, run.ended)) if run.ended else run.detail,
        "in_doubt": _calls(store, run, run.unsettled) if open_calls else [],
        "approvals": _requests(store, run),
        "raise": _exhausted(store, run) if run.reason == "budget" else None,
        "fork_at": _last_success(store, run),
    }


def _calls(store: Store, run: Run, steps: dict[str, int]) -> list[Json]:
    events = [store.event(run.number, seq) for seq in steps.values()]
    return [
        {"step": e.step, "seq": e.seq, "name": e.name, "arguments": text.stored(e.value, text.FULL)}
        for e in events
    ]


def _requests(store: Store, run: Run) -> list[Json]:
    """A request with an ``Approval`` can be answered while other branches still run."""
    requests = []
    for call in _calls(store, run, approvals.still_open(store, run)):
        terms = details.ApprovalRequested.of(store.event(run.number, call["seq"]))
        if terms.waits or run.status == "parked":
            deadline = terms.deadline and shapes.moment(terms.deadline)
            requests.append(call | {"deadline": deadline, "on_timeout": terms.on_timeout})
    return requests


def _exhausted(store: Store, run: Run) -> Json | None:
    """The limit that parked the run. It may be in an ancestor's budget."""
    ancestors = filter(None, map(store.run, run.ancestors))
    owner = next((each for each in ancestors if f" of run {each.id!r} " in run.detail), run)
    cap = next((cap for cap in CAPS if cap in run.detail and cap in owner.caps), None)
    id = run.id if owner.ended else owner.id  # A finished run's budget cannot be changed.
    return {"id": id, "cap": cap, "now": owner.caps[cap]} if cap else None


def _last_success(store: Store, run: Run) -> int:
    events = store.events_before(run.number, 0, _LOOK_BACK)
    return next((e.seq for e in events if e.kind in ("step_completed", "checkpoint")), 1)


def _spent(run: Run, status: Status, now: float) -> Json:
    """The run's usage, by the name of the limit that each amount counts against."""
    usage = budget.report(run)
    live_s = now - run.running_since if status == "running" else 0
    amounts = (usage["tokens"], usage["cost_usd"], round(run.running_s + live_s, 1))
    return dict(zip(CAPS, amounts, strict=True))
