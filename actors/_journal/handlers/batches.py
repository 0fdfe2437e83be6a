"""Batches: ``ctx.map`` over an actor, with a child run for each item.

The parent hands over its items a page at a time, and then only waits. The journal starts the next child
in the transaction in which one ends, and wakes the parent once, when all have. So a child costs the
same however large its batch is, and a batch has no more unfinished runs than its limit.
"""

from __future__ import annotations

from hashlib import sha256
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from actors._common import codec, limits
from actors._journal.core import commands as c
from actors._journal.core import details, retry_plan, rules
from actors._journal.core.commands import Request
from actors._journal.core.events import PROGRESS, Batch, Event, Run
from actors._journal.core.replies import Changed, ItemCount, Outcome
from actors._journal.core.rules import Refused
from actors._journal.handlers import messages, retry
from actors._journal.handlers.transaction import Transaction
from actors._journal.stores import items, pruning, spares
from actors._journal.stores.items import Item, State

_PAGE = 500
_PAGE_BYTES = 4 * limits.MIB


class ItemEnd(NamedTuple):
    id: str
    status: str
    error: str
    value: bytes | None


def add_items(txn: Transaction, command: c.AddItems, request: Request) -> ItemCount:
    step, store = command.step, txn.store
    run = txn.numbered(step.number)
    rules.admit(run, step.attempt, Event("step_started"))
    if (batch := run.batches.get(step.key)) is None:
        batch = command.batch
        run = txn.add(
            run, details.BatchStarted(batch.total).event(step.key, step.name, step.digest)
        )
        # A loop may run batches for ever, so those that are closed are forgotten.
        unfinished = {key: each for key, each in run.batches.items() if each.is_open}
        store.update(run, replace(run, batches=unfinished))
        store.set_mark(
            f"batch:{run.number}:{step.key}", batch.origin.actor, run.number
        )  # For retry.
    if command.first == batch.added:  # Otherwise it is a repeat.
        new = [
            _as_new(txn, run, batch, Item(at, digest, input))
            for at, (digest, input) in enumerate(command.items, command.first)
        ]
        items.add(store, run.number, step.key, new)
        done = sum(item.state == State.ENDED for item in new)
        batch = replace(batch, added=batch.added + len(new), done=batch.done + done)
    _go_on(txn, run.number, step.key, batch)
    return ItemCount(request.op, batch.added)


def _as_new(txn: Transaction, run: Run, batch: Batch, item: Item) -> Item:
    """In a successor, an item may have had a child already."""
    if not run.has_spares:
        return item
    match = f"{retry_plan.child_match(batch.origin.actor)}{item.digest}"
    earlier = pruning.run(txn.store, spares.take_child(txn.store, run.number, match))
    child = earlier and txn.latest(earlier)
    if child and child.status == "completed":
        return item._replace(input=None, child=child.number, state=int(State.ENDED))
    return item._replace(child=child.number if child else 0)


def child_ended(txn: Transaction, child: Run) -> None:
    for number, key in items.set_ended(txn.store, child.number):
        if (parent := txn.store.run(number)) and (batch := parent.batches.get(key)):
            _go_on(txn, number, key, _counted(replace(batch, live=batch.live - 1), child))


def _counted(batch: Batch, child: Run | None) -> Batch:
    if child and not child.ended:
        return replace(batch, live=batch.live + 1)
    if child and child.status == "completed":
        return replace(batch, done=batch.done + 1)
    return replace(batch, failed=batch.failed + 1)


def _go_on(txn: Transaction, number: int, key: str, batch: Batch) -> None:
    """Start children up to the limit, and store the batch."""
    store, parent = txn.store, txn.numbered(number)
    while batch.live < batch.limit and not (parent.ended or parent.cancelling):
        if (item := items.next_pending(store, number, key, batch.next)) is None:
            break
        try:
            child = _child_for(txn, parent, key, batch, item)
            item = item._replace(
                child=child.number, state=State.ENDED if child.ended else State.LIVE
            )
        except Refused as refusal:
            child, item = None, item._replace(state=State.ENDED, error=str(refusal))
        items.set_started(store, number, key, item)
        batch = _counted(replace(batch, next=item.at + 1), child)
    parent = txn.numbered(number)
    store.update(parent, parent := replace(parent, batches={**parent.batches, key: batch}))
    txn.progress[number] = Changed(parent, topics=[PROGRESS])
    if batch.is_over and not parent.ended:
        txn.notify(parent, key)


def _child_for(txn: Transaction, parent: Run, key: str, batch: Batch, item: Item) -> Run:
    if earlier := item.child and txn.store.run(item.child):
        return retry.for_parent(txn, parent, earlier)
    key = f"{key}.{item.at}"
    seed, nonce = (
        sha256(f"{secret}/{item.at}".encode()).hexdigest()[:32]
        for secret in (batch.origin.seed, batch.origin.nonce)
    )
    origin = replace(
        batch.origin, id=rules.default_child_id(parent.id, key), seed=seed, nonce=nonce
    )
    submit = c.Submit(origin, item.input or b"", item.digest, delay_s=batch.delay_s)
    return messages.adopt(txn, parent, key, submit)


def collect(txn: Transaction, command: c.Collect, request: Request) -> Outcome:
    def act(_: Run) -> Event:
        ends, size = list[ItemEnd](), 0
        for item in items.read(txn.store, command.owner, command.key, command.first, _PAGE):
            end = _end_of(txn, item)
            if (size := size + len(end.value or b"") + len(end.error)) > _PAGE_BYTES and ends:
                break
            ends.append(end)
        if not ends:
            raise Refused("unknown", "the run whose batch this fork was to read has been pruned")
        step = command.step
        rows = [(x.id, x.status, x.error, x.value and msgspec.Raw(x.value)) for x in ends]
        return Event("step_completed", step.key, step.name, step.digest, codec.pack(rows))

    return messages.once(txn, command.step, request, act)


def _end_of(txn: Transaction, item: Item) -> ItemEnd:
    if item.error or (child := pruning.run(txn.store, item.child)) is None:
        return ItemEnd("", "failed", item.error or "its child run has been pruned", None)
    end = txn.store.event(child.number, child.ended)
    return ItemEnd(child.id, child.status, rules.error_of(end) or "", end.value)
