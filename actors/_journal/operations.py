"""What each command does to a store. Every one may be sent twice with the effect of once."""

from __future__ import annotations

import json
from collections.abc import Callable
from typing import Any

import msgspec
from msgspec.structs import replace

from actors import _codec as codec
from actors import _limits as limits
from actors._journal import commands as c
from actors._journal import metering, rules
from actors._journal.commands import Reply, Request
from actors._journal.records import FINISHED, Code, Event, Run, info
from actors._journal.rules import Refused
from actors._journal.transaction import Transaction
from actors._text import one_line

READS = (c.Read, c.Get, c.Due, c.Held)

_PAGE_EVENTS = 4000
_PAGE_BYTES = 4 * limits.MIB


def apply(txn: Transaction, request: Request) -> Reply:
    return _HANDLERS[type(request.command)](txn, request.command, request)


def _append(txn: Transaction, command: c.Append, request: Request) -> Reply:
    if request.resent and (
        event := txn.store.written_by(command.number, request.op, request.after)
    ):
        return Reply(request.op, event.seq)
    run = txn.numbered(command.number)
    event = rules.admit(run, command.attempt, command.event)
    txn.add(run, event, request.op)
    return Reply(request.op, event.seq)


def _reserve(txn: Transaction, command: c.Reserve, request: Request) -> Reply:
    if request.resent and (
        event := txn.store.written_by(command.number, request.op, request.after)
    ):
        return Reply(request.op, event.seq, events=[event])
    run = txn.numbered(command.number)
    event = rules.admit(run, command.attempt, Event("model_started", command.step, command.name))
    grant = metering.grant([run, *txn.ancestors(run)], command.quote)
    if grant.busy or grant.why_not:
        raise Refused("busy" if grant.busy else "budget", grant.why_not)
    event.info = info(reserve=command.quote.reserve(grant.output), max_tokens=grant.output)
    txn.add(run, event, request.op)
    return Reply(request.op, event.seq, events=[event])


def _tick(txn: Transaction, command: c.Tick, request: Request) -> Reply:
    run = txn.numbered(command.number)
    if run.attempt == command.attempt:
        txn.store.update(run, replace(run, ticked_s=command.ran_s))
    return Reply(request.op)


def _read(txn: Transaction, command: c.Read, request: Request) -> Reply:
    """The reply's ``seq`` is where the next page starts, or 0 at the start of the log."""
    page: list[Event] = []
    size = 0
    for event in txn.store.events_before(command.number, command.before, _PAGE_EVENTS):
        size += len(event.value or b"") + len(event.info or "")
        if page and size > _PAGE_BYTES:
            break
        page.append(event)
        if event.kind == "checkpoint" and (since := event.details().get("since")):
            return Reply(request.op, since, events=page)  # All between is superseded.
    return Reply(request.op, page[-1].seq if page and page[-1].seq > 1 else 0, events=page)


def _submit(txn: Transaction, command: c.Submit, request: Request) -> Reply:
    origin = command.origin
    run = txn.store.find(origin.user, origin.id)
    if run is None:
        for id in origin.needs:
            if (needed := txn.named(c.Named(origin.user, id))).status not in FINISHED:
                raise Refused("state", f"run {id!r} is {needed.status}; it must finish first")
        details = msgspec.json.encode(origin).decode()
        event = Event("run_started", "", origin.actor, command.digest, command.input, details)
        return Reply(request.op, run=txn.begin(event))
    if (run.actor, run.input_digest) != (origin.actor, command.digest):
        raise Refused(
            "conflict",
            f"run {run.id!r} already exists with another actor or input; choose another id\n"
            f"  stored:  {run.actor} {_preview(txn.store.event(run.number, 1).value)}\n"
            f"  given:   {origin.actor} {_preview(command.input)}",
        )
    return Reply(request.op, run=_go_on(txn, run, origin.code, request))


def _preview(value: bytes | None) -> str:
    return one_line(json.dumps(codec.jsonable(codec.decode(value or b"\xc0"))), 400)


def _get(txn: Transaction, command: c.Get, request: Request) -> Reply:
    run = txn.named(command)
    end = [txn.store.event(run.number, run.ended)] if run.ended else []
    return Reply(request.op, run=run, events=end)


def _resume(txn: Transaction, command: c.Resume, request: Request) -> Reply:
    run = txn.named(command)
    if command.code and command.actor != run.actor:
        raise Refused(
            "conflict",
            f"run {run.id!r} belongs to the actor {run.actor!r}, and {command.code} is "
            f"{command.actor!r}; if it was renamed, declare it with name={run.actor!r}",
        )
    if run.status not in FINISHED and (caps := run.caps | command.caps) != run.caps:
        run = txn.add(run, Event("budget_set", info=info(caps=caps)))
    return Reply(request.op, run=_go_on(txn, run, command.code or run.code, request))


def _go_on(txn: Transaction, run: Run, code: Code, request: Request) -> Run:
    if run.status in FINISHED:
        return run
    if moved := code != run.code:
        run = txn.add(run, Event("code_moved", info=info(code=code)))
    unanswered = run.reason == "approval" and run.asking and not moved
    if run.status == "parked" and not unanswered and not _repeated(txn, run, request):
        run = txn.add(run, Event("run_resumed"), request.op)
    return run


def _repeated(txn: Transaction, run: Run, request: Request) -> bool:
    return request.resent and txn.store.written_by(run.number, request.op, 0) is not None


def _cancel(txn: Transaction, command: c.Cancel, request: Request) -> Reply:
    run = txn.named(command)
    if run.status != "cancelled" and not run.cancelling:
        run = txn.add(
            run, Event("cancel_requested" if run.status == "running" else "run_cancelled")
        )
    return Reply(request.op, run=run)


def _resolve(txn: Transaction, command: c.Resolve, request: Request) -> Reply:
    run = txn.named(command)
    if _repeated(txn, run, request):
        return Reply(request.op, run=run)
    if run.status != "parked" or not run.unsettled:
        raise Refused("state", f"run {run.id!r} is {run.status}, with no step in doubt to resolve")
    intent = txn.store.event(run.number, _pick(run, run.unsettled, command.step, "in doubt"))
    answer = info(answer=command.answer)
    event = Event("step_resolved", intent.step, intent.name, intent.digest, command.value, answer)
    run = txn.add(run, event, request.op)
    if run.reason == "in_doubt" and not run.unsettled:
        run = txn.add(run, Event("run_resumed"))
    return Reply(request.op, run=run)


def _approve(txn: Transaction, command: c.Approve, request: Request) -> Reply:
    run = txn.named(command)
    if _repeated(txn, run, request):
        return Reply(request.op, run=run)
    if run.status != "parked" or not run.asking:
        raise Refused("state", f"run {run.id!r} is {run.status}, and awaits no approval")
    asked = txn.store.event(run.number, _pick(run, run.asking, command.step, "awaiting approval"))
    if command.seq not in (0, asked.seq):
        raise Refused("state", f"that request of run {run.id!r} has already been answered")
    answer = info(approved=command.approved, reason=command.reason)
    event = Event("approval_answered", asked.step, asked.name, asked.digest, None, answer)
    run = txn.add(run, event, request.op)
    if run.reason == "approval" and not run.asking:
        run = txn.add(run, Event("run_resumed"))
    return Reply(request.op, run=run)


def _pick(run: Run, steps: dict[str, int], step: str | None, state: str) -> int:
    if step is None and len(steps) == 1:
        return next(iter(steps.values()))
    if step not in steps:
        choices = ", ".join(steps)
        raise Refused("state", f"run {run.id!r} has these steps {state}: {choices}; give --step")
    return steps[step]


def _due(txn: Transaction, command: c.Due, request: Request) -> Reply:
    runs, next_at = txn.store.due(txn.now, command.limit, command.among)
    return Reply(request.op, runs=runs, next_at=next_at)


def _claim(txn: Transaction, command: c.Claim, request: Request) -> Reply:
    run = txn.numbered(command.number)
    if run.process != command.process:
        _check_startable(txn, run, command.code)
        details = info(attempt=run.attempt + 1, process=command.process)
        run = txn.add(run, Event("attempt_started", info=details))
    return Reply(request.op, run=run)


def _block(txn: Transaction, command: c.Block, request: Request) -> Reply:
    run = txn.numbered(command.number)
    _check_startable(txn, run, command.code)
    return Reply(request.op, run=txn.add(run, rules.parking("blocked", command.detail)))


def _check_startable(txn: Transaction, run: Run, code: Code) -> None:
    if not rules.is_due(run, txn.now) or run.code != code:
        raise Refused("state", f"run {run.id!r} has changed since it was due")


def _release(txn: Transaction, command: c.Release, request: Request) -> Reply:
    run = txn.numbered(command.number)
    if run.attempt != command.attempt or run.process is None:
        return Reply(request.op, run=run)
    if run.status == "running":
        last = txn.store.event(run.number, txn.store.last_seq(run.number))
        ran_s = (last.time if command.unwatched else txn.now) - run.running_since
        if command.event:
            run = txn.add(run, command.event)
        ran_s = max(ran_s, run.ticked_s) if command.unwatched else ran_s
        details = info(attempt=run.attempt, cause=command.cause, died=command.died, ran_s=ran_s)
        run = txn.add(run, Event("attempt_ended", info=details))
        if sequel := rules.after_death(run, command.cause):
            run = txn.add(run, sequel)
    txn.store.update(run, replace(run, process=None))
    return Reply(request.op, run=run)


def _held(txn: Transaction, command: c.Held, request: Request) -> Reply:
    return Reply(request.op, runs=txn.store.held())


def _output(txn: Transaction, command: c.Output, request: Request) -> Reply:
    kept = txn.store.output(command.number)
    if not (request.resent and kept.endswith(command.data)):
        txn.store.set_output(command.number, (kept + command.data)[-limits.OUTPUT_BYTES :])
    return Reply(request.op)


_HANDLERS: dict[type, Callable[[Transaction, Any, Request], Reply]] = {
    c.Append: _append,
    c.Reserve: _reserve,
    c.Tick: _tick,
    c.Read: _read,
    c.Approve: _approve,
    c.Submit: _submit,
    c.Get: _get,
    c.Resume: _resume,
    c.Cancel: _cancel,
    c.Resolve: _resolve,
    c.Due: _due,
    c.Claim: _claim,
    c.Block: _block,
    c.Release: _release,
    c.Held: _held,
    c.Output: _output,
}
