"""Lists of runs, the inbox and one run, each read in one short transaction."""

from __future__ import annotations

import time

from actors._common.units import CAPS, parse_duration
from actors._journal.core import budget
from actors._journal.core.events import Run
from actors._journal.core.rules import error_of
from actors._journal.handlers import approvals
from actors._journal.stores.address import Address
from actors._journal.stores.shared import SharedStore
from actors._journal.stores.store import Filter, Store
from supervisor._client import fork
from supervisor._dashboard import text
from supervisor._dashboard.queries import Listing, Place
from supervisor._views import shapes
from supervisor._views.reader import Reader
from supervisor._views.shapes import View

_RUNS = 50
_CARDS = 20
_FAILURES = 5
_FAILED_WITHIN_S = 7 * 86_400
_LOOK_BACK = 50


def counts(address: Address, query: Listing) -> View:
    found: dict[str, int] = {}
    if address.exists():
        with Reader(address, "").reading() as store:
            where, given = ("WHERE tenant = ?", [query.user]) if query.user else ("", [])
            sql = f"SELECT status, count(*) FROM runs {where} GROUP BY status"
            found = dict(iter(store.execute(sql, given)))
            for user in _users_of_orphans(store):
                if query.user in (None, user):
                    found["running"] -= 1
                    found["queued"] = found.get("queued", 0) + 1
    return {"counts": found}


def _users_of_orphans(store: Store) -> list[str]:
    """One for each run that is stored as running, and whose supervisor or host is gone."""
    users = [
        run.user
        for run in store.held()
        if Reader(Address(store.path), "").status_of(store, run) != run.status
    ]
    if isinstance(store, SharedStore):
        sql = "SELECT tenant FROM runs WHERE status = 'running' AND holder <> ALL(?)"
        users += [user for (user,) in store.execute(sql, [[store.host, *store.leases()]])]
    return users


def runs(address: Address, query: Listing) -> View:
    # A run whose supervisor died is stored as running, and shown as queued.
    stored: tuple[str, ...] = (query.status,) if query.status else ()
    stored += ("running",) * (query.status == "queued")
    after = time.time() - parse_duration(query.since) if query.since else None
    where = Filter(statuses=stored, actor=query.actor, created_after=after)
    if not address.exists():
        return {"runs": [], "older": None}
    with Reader(address, "").reading() as store:
        page, older = _page(store, query, where, _RUNS)
        rows = [_row(store, run) for run in page]
    return {"runs": [row for row in rows if query.status in (None, row["status"])], "older": older}


def inbox(address: Address, query: Listing) -> View:
    if not address.exists():
        return {"parked": [], "failed": [], "older": None}
    with Reader(address, "").reading() as store:
        parked, older = _page(store, query, Filter(statuses=("parked",)), _CARDS)
        failed = store.runs(query.user, 0, _FAILURES, Filter(statuses=("failed",)))
        lately = [each for each in failed if each.updated > time.time() - _FAILED_WITHIN_S]
        return {
            "parked": [_card(store, each) for each in parked],
            "failed": [_card(store, each) for each in lately],
            "older": older,
        }


def run(address: Address, place: Place) -> View:
    reader = Reader(address, place.user)
    view = reader.show(place.id)
    with reader.reading_run(place.id) as (store, found):
        card, spent = _card(store, found), _spent(store, found)
        source = shapes.source_of(store, found)
    kept = ("why", "next", "crashes", "stalled", "target", "traceback", "output", "events", "queue")
    return {key: view[key] for key in (*kept, "blocked_by", "wake_at", "pid", "host")} | {
        "card": card,
        "children": view["children"][:_RUNS],
        "input": text.spell(view["input"], text.FULL),
        "result": text.spell(view["result"], text.FULL) if view["status"] == "completed" else None,
        "spent": spent,
        "talks": bool(found.usage or found.reserves or found.forked),
        "forked_from": source,
        "crashes_since": view["crashes_since"],
    }


def repeats(address: Address, place: Place) -> View:
    found = fork.repeats(Reader(address, place.user), place.id, place.at)
    shown = [
        each | {"arguments": text.spell(each["arguments"], text.BRIEF)} for each in found[:200]
    ]
    return {"repeats": shown, "count": len(found)}


def _page(store: Store, query: Listing, where: Filter, size: int) -> tuple[list[Run], int | None]:
    found = store.runs(query.user, query.before, size + 1, where)
    return found[:size], found[size - 1].number if len(found) > size else None


def _row(store: Store, run: Run) -> View:
    return {
        "id": run.id,
        "user": run.user,
        "actor": run.actor,
        "status": Reader(Address(store.path), "").status_of(store, run),
        "reason": run.reason,
        "attempt": run.attempt,
        "parent": shapes.parent_of(store, run) or "",
        "usage": budget.report(run),
        "budget": run.caps,
        "created": run.created,
        "updated": run.updated,
    }


def _card(store: Store, run: Run) -> View:
    """What a person needs to decide on a run."""
    open_calls = run.status == "parked" or run.ended
    return _row(store, run) | {
        "detail": error_of(store.event(run.number, run.ended)) if run.ended else run.detail,
        "in_doubt": _calls(store, run, run.unsettled) if open_calls else [],
        "approvals": _calls(store, run, approvals.still_open(store, run)) if open_calls else [],
        "raise": _exhausted(store, run) if run.reason == "budget" else None,
        "fork_at": _last_success(store, run),
    }


def _calls(store: Store, run: Run, steps: dict[str, int]) -> list[View]:
    events = [store.event(run.number, seq) for seq in steps.values()]
    return [
        {"step": e.step, "seq": e.seq, "name": e.name, "arguments": text.stored(e.value, text.FULL)}
        for e in events
    ]


def _exhausted(store: Store, run: Run) -> View | None:
    """The cap that parked the run, which may be an ancestor's."""
    ancestors = filter(None, map(store.run, run.ancestors))
    owner = next((each for each in ancestors if f" of run {each.id!r} " in run.detail), run)
    cap = next((cap for cap in CAPS if cap in run.detail and cap in owner.caps), None)
    id = run.id if owner.ended else owner.id  # A finished run's caps cannot be changed.
    return {"id": id, "cap": cap, "now": owner.caps[cap]} if cap else None


def _last_success(store: Store, run: Run) -> int:
    events = store.events_before(run.number, 0, _LOOK_BACK)
    return next((e.seq for e in events if e.kind in ("step_completed", "checkpoint")), 1)


def _spent(store: Store, run: Run) -> View:
    """By the name of the cap that each amount counts against."""
    usage = budget.report(run)
    live_s = (
        time.time() - run.running_since
        if Reader(Address(store.path), "").status_of(store, run) == "running"
        else 0
    )
    amounts = (usage["tokens"], usage["cost_usd"], round(run.running_s + live_s, 1))
    return dict(zip(CAPS, amounts, strict=True))
