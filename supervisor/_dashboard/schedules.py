"""The daemons' schedules, each with its next tick and its latest runs."""

from __future__ import annotations

import zoneinfo

import msgspec

from actors._journal.core.served import Timetable
from actors._journal.handlers import offers
from actors._journal.stores import queries
from actors._journal.stores.address import Address
from supervisor._config import ticks
from supervisor._dashboard import cards
from supervisor._dashboard.parameters import Json, ListQuery
from supervisor._views import shapes
from supervisor._views.reader import Reader

_LATEST = 5


def page(address: Address, query: ListQuery) -> Json:
    if not address.exists():
        return {"schedules": [], "daemon": False}
    reader, rows = Reader(address, ""), []
    with reader.reading() as store:
        found = {name: x for offer in offers.in_force(store) for name, x in offer.schedules.items()}
        for name, timetable in sorted(found.items()):
            if query.user in (None, timetable.user):
                length = len(ticks.run_id(name, 0))  # The ids of a tick's children are longer.
                runs = queries.last_by_id(store, timetable.user, f"{name}@", length, _LATEST)
                latest = [cards.row(store, run, reader.status_of(store, run)) for run in runs]
                about = {"name": name, "next": _next(timetable, reader.clock()), "latest": latest}
                rows.append(msgspec.to_builtins(timetable) | about)
        return {"schedules": rows, "daemon": reader.daemon_is_up(store)}


def _next(timetable: Timetable, now: float) -> str | None:
    try:
        tick = ticks.following(timetable.cron, timetable.timezone, now)
    except zoneinfo.ZoneInfoNotFoundError:  # The daemon's host may know zones that this one lacks.
        return None
    return None if tick is None else shapes.moment(tick)
