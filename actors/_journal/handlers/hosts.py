"""The commands and rules that only a store with many hosts needs."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator

from msgspec.structs import replace

from actors._journal.core import commands as c
from actors._journal.core.commands import Request
from actors._journal.core.events import REARM, Run
from actors._journal.core.lanes import queue_key
from actors._journal.core.replies import Changed, Renewed
from actors._journal.core.rules import Refused
from actors._journal.core.served import QueueLimits
from actors._journal.handlers import offers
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
        offers.outdate_own(store)
    return Renewed(request.op, lapsed)


def has_room(txn: Transaction, run: Run, limits: QueueLimits) -> bool:
    """Whether a run may start, counting those of its queue on every host."""
    running = shared(txn).running_in(run.queue)
    in_group = running[run.group] if run.group else 0
    is_full = in_group >= (limits.per_group or math.inf)
    return not is_full and _room(txn, run.queue, limits, running.total(), not run.attempt) > 0


def _room(txn: Transaction, queue: str, limits: QueueLimits, running: int, first: bool) -> float:
    left = (limits.concurrency or math.inf) - running
    if first and limits.rate:
        left = min(left, limits.rate - len(_recent_starts(txn, queue, limits)))
    return max(left, 0)


def narrowed(txn: Transaction, query: c.Due) -> tuple[c.Due, list[float]]:
    """The query under the queues' limits, and the times at which their rates next make room."""
    rooms, groups, times = dict(query.rooms), dict(query.groups), []
    for queue, limits in query.queues.items():
        running = shared(txn).running_in(queue)
        groups[queue] = running | Counter(groups.get(queue))
        for first in (True, False):
            key = queue_key(queue, first)
            room = _room(txn, queue, limits, running.total(), first)
            rooms[key] = int(min(rooms.get(key, 0), room))
        if limits.rate and (starts := _recent_starts(txn, queue, limits)):
            times.append(min(starts) + limits.period_s)
    return replace(query, rooms=rooms, groups=groups), times


def _recent_starts(txn: Transaction, queue: str, limits: QueueLimits) -> list[float]:
    return [at for at in txn.store.starts(queue) if at > txn.now - limits.period_s]


def leave_to_others(store: SharedStore, run: Run, command: c.Block) -> bool:
    """Whether a run whose code this host cannot load is to wait for another host."""
    store.note_lacking(run, command.detail)
    name = run.code.name
    others = offers.hosts_for(offers.live(store), name) if name else set(store.leases(daemons=True))
    if command.patient or others - store.lacking(run).keys():
        return True
    store.clear_lacking(run)  # So that it is tried at once when it is resumed.
    return False


def notices_of(txn: Transaction) -> list[Notice]:
    """What to tell other hosts: every change, except that a run has started."""
    return [
        (change.run.number, change.topics)
        for change in txn.changes()
        if change.topics != [REARM]
        and (change.topics or change.run.status != "running" or change.run.cancelling)
    ]


def changes(store: SharedStore, notices: list[Notice]) -> Iterator[Changed]:
    """What other hosts' notices mean for this host's supervisor."""
    store.begin({number for number, _ in notices})
    for number, topics in notices:
        if run := store.run(number):
            end = store.event(number, run.ended) if run.ended and not topics else None
            yield Changed(run, end, topics)
