"""The page of one run."""

from __future__ import annotations

from actors._common.units import CAPS
from actors._journal.core import budget, details
from actors._journal.core.commands import ReadNews
from actors._journal.core.events import OUTCOMES, Event, Run, Status
from actors._journal.handlers import streams
from actors._journal.stores.address import Address
from actors._journal.stores.store import Store
from actors.agent._conversation import COMPACT, TURN
from supervisor._dashboard import cards, text
from supervisor._dashboard.parameters import Json, RunQuery
from supervisor._views import notes, shapes
from supervisor._views.reader import Reader, children_of

_CHILDREN = 50
_EMITS = 5
_FROM_SHOW = (
    "why", "next", "crashes", "crashes_since", "stalled", "target", "traceback", "output", "events",
    "queue", "blocked_by", "wake_at", "pid", "host", "retry_of", "priority", "group",
    "unknown_queues",
)  # fmt: skip


def page(address: Address, query: RunQuery) -> Json:
    reader = Reader(address, query.user)
    view: Json = dict(reader.show(query.id))
    with reader.reading_run(query.id) as (store, run):
        status = reader.status_of(store, run)
        card, live = cards.card(store, run, status), _live(store, run)
        source = None if run.is_successor else shapes.source_of(store, run)
        has_children = children_of(store, run)[1] > 0
    return {key: view[key] for key in _FROM_SHOW} | {
        "card": card,
        "children": view["children"][:_CHILDREN],
        "has_children": has_children,
        "input": text.spell(view["input"], text.FULL),
        "result": text.spell(view["result"], text.FULL) if view["status"] == "completed" else None,
        "spent": _spent(run, status, reader.clock()),
        "published": [[name, text.spell(x, text.BRIEF)] for name, x in view["published"].items()],
        **live,
        "talks": bool(run.usage or run.reserves or run.forked or live["outage"]),
        "forked_from": source,
    }


def _live(store: Store, run: Run) -> Json:
    """The replies that are being written, the latest emitted values, and a model's outage."""
    texts = streams.news(store, ReadNews(run.number, store.last_seq(run.number), {})).texts
    events = list(store.events_before(run.number, 0, cards.LOOK_BACK))
    emitted = [event for event in events if event.kind == "emitted"][:_EMITS]
    return {
        "writing": [text.clip(each.decode(), text.FULL) for each in texts.values()],
        "emitted": [text.stored(event.value, text.BRIEF) for event in reversed(emitted)],
        "outage": _outage(events),
    }


def _outage(newest_first: list[Event]) -> str | None:
    """Why the last model call failed, if that is a failure that the run waits out."""
    calls = (TURN, COMPACT, notes.MODEL_CALL)
    last = next((e for e in newest_first if e.name in calls and e.kind in OUTCOMES), None)
    if last is None or last.kind != details.ModelFailed.kind:
        return None
    failure = details.ModelFailed.of(last)
    return text.clip(failure.message, text.BRIEF) if failure.remedy == "wait" else None


def _spent(run: Run, status: Status, now: float) -> Json:
    """The run's usage, by the name of the limit that each amount counts against."""
    usage = budget.report(run)
    live_s = now - run.running_since if status == "running" else 0
    amounts = (usage["tokens"], usage["cost_usd"], round(run.running_s + live_s, 1))
    return dict(zip(CAPS, amounts, strict=True))
