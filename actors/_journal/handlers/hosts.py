"""The commands and rules that only a store with many hosts needs."""

from __future__ import annotations

import math
from collections.abc import Iterator

from msgspec.structs import replace

from actors._journal.core import commands as c
from actors._journal.core.commands import QueueLimits, Request
from actors._journal.core.events import Run
from actors._journal.core.lanes import queue_key
from actors._journal.core.replies import Changed, Renewed
from actors._journal.core.rules import Refused
from actors._journal.handlers import apps
from actors._journal.handlers.transaction import Transaction
from actors._journal.stores.shared import Notice, SharedStore


def shared(txn: Transaction) -> SharedStore:
    if not isinstance(txn.store, SharedStore):
        raise Refused("state", "this store has one host, and no leases")
    return txn.store


def renew(txn: Transaction, command: c.Renew, request: Request) -> Renewed:
    store = shared(txn)
    lapsed = command.first and (request.resent or store.host not in store.leases())
    store.renew(command.lease_s, command.daemon)
    if command.first:
        store.tidy()
        apps.forget_offers(store)
    return Renewed(request.op, lapsed)


def room(txn: Transaction, queue: str, limits: QueueLimits, first: bool) -> float:
    """How many more of a queue's runs may start, counting those on every host."""
    running = shared(txn).running_in(queue)
    left = (limits.concurrency or math.inf) - running
    if first and limits.rate:
        left = min(left, limits.rate - len(_recent_starts(txn, queue, limits)))
    return max(left, 0)


def narrowed(txn: Transaction, query: c.Due) -> tuple[c.Due, list[float]]:
    """The query under the queues' limits, and the times at which their rates next make room."""
    rooms, times = dict(query.rooms), []
    for queue, limits in query.queues.items():
        for first in (True, False):
            key = queue_key(queue, first)
            rooms[key] = int(min(rooms.get(key, 0), room(txn, queue, limits, first)))
        if limits.rate and (starts := _recent_starts(txn, queue, limits)):
            times.append(min(starts) + limits.period_s)
    return replace(query, rooms=rooms), times


def _recent_starts(txn: Transaction, queue: str, limits: QueueLimits) -> list[float]:
    return [at for at in txn.store.starts(queue) if at > txn.now - limits.period_s]


def leave_to_others(store: SharedStore, run: Run, command: c.Block) -> bool:
    """Whether a run whose code this host cannot load is to wait for another host."""
    store.note_lacking(run, command.detail)
    name = run.code.name
    others = apps.hosts_for(apps.offers(store), name) if name else set(store.leases(daemons=True))
    if command.patient or others - store.lacking(run).keys():
        return True
    store.clear_lacking(run)  # So that it is tried at once when it is resumed.
    return False


def notices_of(txn: Transaction) -> list[Notice]:
    """What to tell other hosts: every change, except that a run has started."""
    return [
        (change.run.number, change.topics)
        for change in txn.changes()
        if change.topics or change.run.status != "running" or change.run.cancelling
    ]


def changes(store: SharedStore, notices: list[Notice]) -> Iterator[Changed]:
    """What other hosts' notices mean for this host's supervisor."""
    store.begin({number for number, _ in notices})
    for number, topics in notices:
        if run := store.run(number):
            end = store.event(number, run.ended) if run.ended and not topics else None
            yield Changed(run, end, topics)
