"""An actor's commands about its own run."""

from __future__ import annotations

from msgspec.structs import replace

from actors._common import limits
from actors._journal.core import budget, details, rules
from actors._journal.core import commands as c
from actors._journal.core.commands import Request
from actors._journal.core.events import OUTCOMES, Event
from actors._journal.core.replies import (
    EventPage,
    Reply,
    Reserved,
    Stored,
)
from actors._journal.core.rules import Refused
from actors._journal.handlers import approvals, apps, messages
from actors._journal.handlers.transaction import Transaction

_PAGE_EVENTS = 600  # Few enough to stay in the cache, and to fit a socket's buffer.
_PAGE_BYTES = 4 * limits.MIB
# Replay needs only the step that took a message, and only the marks of the others.
_UNREAD_VALUES = frozenset({"message", "reply", "emitted", "published", "call_begun"})


def append(txn: Transaction, command: c.Append, request: Request) -> Stored:
    if request.resent and (
        event := txn.store.written_by(command.number, request.op, request.after)
    ):
        return Stored(request.op, event.seq)
    run = txn.numbered(command.number)
    event = rules.admit(run, command.attempt, command.event)
    if event.kind == "run_parked" and run.version:
        run = apps.park_or_pass(txn, run, event, request.op)
        return Stored(request.op, txn.store.last_seq(run.number))
    run = txn.add(run, event, request.op)
    if run.asking and event.name == "ctx.race":
        run = approvals.withdraw_lost(txn, run)
    if run.batches and event.kind in OUTCOMES:
        messages.close_batches(txn, run, event)
    return Stored(request.op, event.seq)


def reserve(txn: Transaction, command: c.Reserve, request: Request) -> Reserved:
    if request.resent and (
        event := txn.store.written_by(command.number, request.op, request.after)
    ):
        return Reserved(request.op, event.seq, details.ModelStarted.of(event).max_tokens)
    run = txn.numbered(command.number)
    event = rules.admit(run, command.attempt, Event("model_started", command.step, command.name))
    if run.interrupt:
        raise Refused("interrupted", "a person has stopped this reply")
    if command.unless_mail and run.unread:
        raise Refused("mail", "a message comes first")
    grant = budget.grant([run, *txn.ancestors(run)], command.quote)
    if grant.busy or grant.why_not:
        raise Refused("busy" if grant.busy else "budget", grant.why_not)
    event.info = details.ModelStarted(command.quote.reserve(grant.output), grant.output).json()
    txn.add(run, event, request.op)
    return Reserved(request.op, event.seq, grant.output)


def tick(txn: Transaction, command: c.Tick, request: Request) -> Reply:
    run = txn.numbered(command.number)
    if run.attempt == command.attempt:
        txn.store.update(run, replace(run, ticked_s=command.ran_s))
    return Reply(request.op)


def read(txn: Transaction, command: c.Read, request: Request) -> EventPage:
    page: list[Event] = []
    size = 0
    for event in txn.store.events_before(command.number, command.before, _PAGE_EVENTS):
        size += len(event.value or b"") + len(event.info or "")
        if size > _PAGE_BYTES and page:
            break
        page.append(event)
        if event.kind == "step_completed":
            continue
        if event.kind in _UNREAD_VALUES:
            event.value = None
        elif event.kind == "checkpoint" and (since := details.Checkpoint.of(event).since):
            return EventPage(request.op, page, since)  # Replay skips the earlier iterations.
    return EventPage(request.op, page, page[-1].seq if page and page[-1].seq > 1 else 0)
