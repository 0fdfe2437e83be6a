"""Lists of runs, their counts and the inbox, each read in one short transaction."""

from __future__ import annotations

from collections import Counter

from actors._common.units import parse_duration
from actors._journal.core.events import Status
from actors._journal.stores import queries
from actors._journal.stores.address import Address
from actors._journal.stores.filter import Filter
from actors._journal.stores.store import Store
from supervisor._dashboard import cards
from supervisor._dashboard.parameters import ChildQuery, InboxQuery, Json, ListQuery
from supervisor._views.reader import Reader, children_of

_RUNS = 50
_CARDS = 20
_FAILURES = 5
_FAILED_WITHIN_S = 7 * 86_400


def counts(address: Address, query: ListQuery) -> Json:
    """Of the runs that the query chooses, whatever their status."""
    reader = Reader(address, "")
    where = _filter(reader, query)
    if not address.exists():
        return {"counts": {}, "daemon": False}
    with reader.reading() as store:
        found = _count(reader, store, query.user, where)
        return {"counts": found, "daemon": reader.daemon_is_up(store)}


def runs(address: Address, query: ListQuery) -> Json:
    reader = Reader(address, "")
    where = _filter(reader, query)
    if not address.exists():
        return {"runs": [], "older": None}
    with reader.reading() as store:
        return _page(reader, store, query.user, query.before, where)


def children(address: Address, query: ChildQuery) -> Json:
    reader = Reader(address, query.user)
    with reader.reading_run(query.id) as (store, parent):
        where = Filter(
            (query.status,) if query.status else (),
            children_of=children_of(store, parent),
            search=query.search.strip(),
        )
        page = _page(reader, store, parent.user, query.before, where)
        return page | {"counts": _count(reader, store, parent.user, where)}


def inbox(address: Address, query: InboxQuery) -> Json:
    """``others`` are the runs of ``query.shown`` that the page would no longer hold."""
    if not address.exists():
        return {"parked": [], "failed": [], "others": [], "older": None}
    reader = Reader(address, "")
    with reader.reading() as store:
        page, older = reader.page_of_runs(
            store, query.user, query.before, _CARDS, Filter(("parked",))
        )
        since = reader.clock() - _FAILED_WITHIN_S
        failed = [x for x in queries.last_failed(store, query.user, _FAILURES) if x.updated > since]
        parked = [run for run, _ in page]
        numbers = {int(number) for number in query.shown.split(",") if number}
        gone = filter(None, map(store.run, numbers - {run.number for run in parked + failed}))
        others = [run for run in gone if query.user in (None, run.user)]
        return {"older": older} | {
            name: [cards.card(store, run, reader.status_of(store, run)) for run in found]
            for name, found in (("parked", parked), ("failed", failed), ("others", others))
        }


def _filter(reader: Reader, query: ListQuery) -> Filter:
    actor = query.actor.strip()
    return Filter(
        (query.status,) if query.status else (),
        (actor,) if actor else (),
        created_after=reader.clock() - parse_duration(query.since) if query.since else None,
        search=query.search.strip(),
    )


def _page(reader: Reader, store: Store, user: str | None, before: int, where: Filter) -> Json:
    page, older = reader.page_of_runs(store, user, before, _RUNS, where)
    return {"runs": [cards.row(store, *each) for each in page], "older": older}


def _count(reader: Reader, store: Store, user: str | None, where: Filter) -> dict[Status, int]:
    """By the status that users see, which for an orphan is not the stored one."""
    found = Counter(queries.count_by_status(store, user, where))
    for run in queries.possible_orphans(store):
        shown = reader.status_of(store, run)
        if shown != run.status and queries.is_chosen(store, run, user, where):
            found.update({run.status: -1, shown: 1})
    return dict(+found)
