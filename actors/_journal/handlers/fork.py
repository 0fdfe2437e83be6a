"""Starting a run from another's past. The fork gets its own copy of what replay needs."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import msgspec
from msgspec.structs import replace

from actors._common import limits
from actors._journal.core import commands as c
from actors._journal.core import details, fork_prefix
from actors._journal.core.commands import Request
from actors._journal.core.events import GATED, Event, Lineage, Origin, Run
from actors._journal.core.replies import (
    RunState,
)
from actors._journal.core.rules import Refused
from actors._journal.handlers.transaction import Transaction
from actors._journal.stores.store import Store

_PAGE = 100


def fork(txn: Transaction, command: c.Fork, request: Request) -> RunState:
    store = txn.store
    if existing := store.find(command.user, command.new_id):
        if not _is_same(store, existing, command):
            raise Refused("conflict", f"run {existing.id!r} already exists; choose another id")
        return RunState(request.op, existing)
    source = txn.named(command)
    if command.code and command.actor != source.actor:
        raise Refused(
            "conflict",
            f"run {source.id!r} belongs to the actor {source.actor!r}, and {command.code} is "
            f"{command.actor!r}; if it was renamed, declare it with name={source.actor!r}",
        )
    last = last_kept(store, source, command.at)
    own: dict[str, Any] = {"nonce": command.nonce, "code": command.code or source.code}
    return RunState(request.op, copy(txn, source, last, id=command.new_id, at=command.at, **own))


def copy(
    txn: Transaction,
    source: Run,
    last: int,
    *,
    at: int,
    retried: Sequence[Event] | None = None,
    **own: Any,
) -> Run:
    """A new run with the source's log up to ``last``. ``own`` has fields of its ``Origin``.

    With the failures that are ``retried``, it is a successor. That also gets the messages that came
    later, since it takes the source's place.
    """
    store, retry = txn.store, retried is not None
    copied, replies = fork_prefix.select(backwards(store, source, last, leaping=True))
    unread = _unread(store, source, last, source.ended if retry else last)
    txn.ancestors(source)  # Locks them: the fork will need their budgets, so they must stay.
    ids = fork_prefix.former_ids(source, copied)
    mends = fork_prefix.mends(source, copied, retried or ())
    lineage = Lineage(source.id, at, 1 + len(copied), ids, retry, source.running_s * retry, mends)
    origin = replace(_origin(store, source, copied, lineage), **own)
    start = replace(store.event(source.number, 1), info=msgspec.json.encode(origin).decode())
    run, added = txn.begin(start), [details.Forked(source.id, at).event()]
    if source.caps or source.declared:
        budget = details.BudgetSet(source.caps, source.declared, source.raised, source.lowered)
        added.append(budget.event())
    for event in (*copied, *added, *_published(store, source, last), *unread, *replies):
        run = txn.add(run, event)
    return run


def _published(store: Store, source: Run, last: int) -> list[Event]:
    """The source's values at ``last``. Their events may be in iterations that are not copied."""
    events = store.events_after(source.number, 0, last, "published") if source.published else ()
    latest = {event.name: event.value for event in events if event.seq <= last}
    return [Event("published", name=name, value=value) for name, value in latest.items()]


def last_kept(store: Store, source: Run, at: int) -> int:
    """``at``, unless it names a failure: replaying the step that failed would only fail again."""
    end = store.last_seq(source.number)
    if not 1 <= at <= end:
        raise Refused("state", f"run {source.id!r} has no event {at}: its log goes from 1 to {end}")
    event: Event | None = store.event(source.number, at)
    if event and event.kind == "run_failed":
        event = fork_prefix.fatal_step(event, backwards(store, source, at))
    return event.seq - 1 if event and event.kind == "step_failed" else at


def _is_same(store: Store, run: Run, command: c.Fork) -> bool:
    """Whether ``run`` is what the command asks for, be it resent or given again."""
    same_point = run.forked and (run.forked.source, run.forked.at) == (command.id, command.at)
    same_source = not is_reused(store, run, command.id)
    same_code = command.code in (None, run.code)
    return run.nonce == command.nonce or bool(same_point and same_source and same_code)


def is_reused(store: Store, run: Run, id: str) -> bool:
    """Whether ``id``, which is that of the run's parent or source, now names a later run."""
    holder = store.find(run.user, id)
    return holder is not None and holder.number > run.number


def _origin(store: Store, source: Run, copied: list[Event], lineage: Lineage) -> Origin:
    needs = dict.fromkeys(
        [*source.needs, *fork_prefix.children(copied), *[source.id] * lineage.retry]
    )
    return Origin(
        user=source.user,
        id=source.id,
        actor=source.actor,
        code=source.code,
        seed=source.seed,
        nonce=source.nonce,
        needs=tuple(id for id in needs if store.find(source.user, id)),
        ancestors=source.ancestors,
        queue="" if source.queue.startswith(GATED) else source.queue,  # No tree would start it.
        max_memory=source.max_memory,
        deadline_s=source.deadline_s,
        forked=lineage,
        priority=source.priority,
        group=source.group,
        is_alert=source.is_alert,
    )


def backwards(store: Store, run: Run, last: int, *, leaping: bool = False) -> Iterator[Event]:
    """From ``last`` down. ``leaping`` skips what a loop's checkpoint supersedes, as replay does."""
    before = last + 1
    while before > 1:
        start = before
        for event in store.events_before(run.number, before, _PAGE):
            before = event.seq
            since = leaping and event.kind == "checkpoint" and details.Checkpoint.of(event).since
            yield event
            if since:
                before = since
                break
        if before == start:
            raise Refused("state", f"the log of run {run.id!r} is damaged; see 'perdure verify'")


def _unread(store: Store, source: Run, last: int, through: int) -> list[Event]:
    """The messages that had come by the seq ``through``, and had not been received by ``last``."""
    cursor, returned = 0, list[int]()
    if source.mail_cursor:
        own = source.forked.copied if source.forked else 0  # A copy names its own source's seqs.
        events = itertools.takewhile(lambda e: e.seq > own, backwards(store, source, last))
        cursor, returned = fork_prefix.mailbox(events)
    messages = store.events_after(source.number, cursor, limits.UNREAD, "message")
    again = [store.event(source.number, seq) for seq in returned]
    return [*again, *itertools.takewhile(lambda message: message.seq <= through, messages)]
