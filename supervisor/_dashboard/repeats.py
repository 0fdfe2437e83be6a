"""The at-most-once calls that a fork or a retry may make again, which a person sees first."""

from __future__ import annotations

import hashlib

from actors._common.errors import UsageError
from actors._journal.stores.address import Address
from supervisor._dashboard import text
from supervisor._dashboard.parameters import Json, RunQuery
from supervisor._views.reader import Reader
from supervisor._views.repeats import MOST_REPEATS, effects, effects_of_retry
from supervisor._views.results import RepeatedEffect

_SHOWN = 200


def of_fork(address: Address, query: RunQuery) -> Json:
    reader = Reader(address, query.user)
    check_fork_point(reader, query.id, query.at)
    return _page(effects(reader, query.id, query.at))


def of_retry(address: Address, query: RunQuery) -> Json:
    return _page(effects_of_retry(Reader(address, query.user), query.id))


def check_fork_point(reader: Reader, id: str, at: int) -> None:
    with reader.reading_run(id) as (store, run):
        last = store.last_seq(run.number)
    if not 1 <= at <= last:
        raise UsageError(f"give the number of an event of run {id!r}, from 1 to {last}")


def digest(found: list[RepeatedEffect]) -> str:
    """An action carries it back, to say which calls the person saw."""
    calls = [(each.get("run"), each["step"], each["name"]) for each in found]
    return hashlib.sha256(ascii(calls).encode()).hexdigest()


def _page(found: list[RepeatedEffect]) -> Json:
    return {
        "repeats": [
            {**each, "arguments": text.spell(each["arguments"], text.BRIEF)}
            for each in found[:_SHOWN]
        ],
        "count": len(found),
        "is_cut": len(found) >= MOST_REPEATS,
        "digest": digest(found),
    }
