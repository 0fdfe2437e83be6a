"""The supervisor's commands: finding runs that are due, and beginning and ending attempts."""

from __future__ import annotations

from msgspec.structs import replace

from actors._common import limits
from actors._journal.core import commands as c
from actors._journal.core import details, rules
from actors._journal.core.commands import Request
from actors._journal.core.events import Code, Event, Run
from actors._journal.core.replies import (
    MarkText,
    NextAt,
    Reply,
    Runs,
    RunState,
    StartTimes,
)
from actors._journal.core.rules import Refused
from actors._journal.handlers import approvals, hosts, operator, places
from actors._journal.handlers.transaction import Transaction
from actors._journal.stores.shared import SharedStore

_REAPED_AT_ONCE = 200
_EXPIRED_AT_ONCE = 100


def claim(txn: Transaction, command: c.Claim, request: Request) -> RunState:
    # A first try gives up on a run that another host has locked. A resend waits for the lock,
    # since the first try may have succeeded, and the supervisor must then be told so.
    run = txn.numbered(command.number) if request.resent else txn.store.claimable(command.number)
    if run is None:
        raise Refused("state", f"run number {command.number} is gone, or another host has it")
    if run.process != command.process:
        _check_startable(txn, run, command.code)
        limited = command.limits if isinstance(txn.store, SharedStore) else None
        if limited and not hosts.has_room(txn, run, limited):
            raise Refused("state", f"other hosts have filled the queue {run.queue!r}")
        # A log of format 1 may still have some open.
        run = approvals.withdraw_lost(txn, _woken(txn, run))
        run = txn.add(run, details.AttemptStarted(run.attempt + 1, command.process).event())
        if run.version != command.version:
            txn.store.update(run, run := replace(run, version=command.version))
        if command.counts_for_s:
            txn.store.note_start(run.queue, txn.now, txn.now - command.counts_for_s)
    return RunState(request.op, run)


def block(txn: Transaction, command: c.Block, request: Request) -> RunState:
    run = txn.numbered(command.number)
    _check_startable(txn, run, command.code)
    if isinstance(txn.store, SharedStore) and hosts.leave_to_others(txn.store, run, command):
        return RunState(request.op, run)
    return RunState(request.op, txn.add(_woken(txn, run), rules.parking("blocked", command.detail)))


def release(txn: Transaction, command: c.Release, request: Request) -> RunState:
    run = txn.numbered(command.number)
    if run.attempt != command.attempt or run.process is None:
        return RunState(request.op, run)
    ran_s = txn.now - run.running_since
    if command.unwatched:  # Its last sign of life, read before anything is added to its log.
        last = txn.store.event(run.number, txn.store.last_seq(run.number))
        ran_s = max(last.time - run.running_since, run.ticked_s)
    for seq in run.unsettled.values() if command.lapsed and not run.ended else ():
        intent = txn.store.event(run.number, seq)
        run = txn.add(run, Event("step_abandoned", intent.step, intent.name, intent.digest))
    if run.status == "running" and command.event:
        run = _fail(txn, run, command.event)
    if run.status == "running":
        for timeout in command.timeouts:
            run = txn.add(run, timeout)
        run = txn.add(
            run, details.AttemptEnded(run.attempt, command.cause, command.died, ran_s).event()
        )
        if sequel := rules.after_death(run, command.cause):
            run = txn.add(run, sequel)
    txn.store.update(run, replace(run, process=None))
    return RunState(request.op, run)


def reap(txn: Transaction, command: c.Reap, request: Request) -> NextAt:
    store = hosts.shared(txn)
    for run in (runs := store.abandoned(_REAPED_AT_ONCE)):
        how = c.Release(run.number, run.attempt, "its host's lease expired", unwatched=True)
        release(txn, replace(how, lapsed=True), request)
    left_s = [left for host, left in store.leases().items() if host != store.host]
    soonest = 0.0 if len(runs) == _REAPED_AT_ONCE else min(left_s, default=None)
    return NextAt(request.op, None if soonest is None else txn.local(txn.now + soonest))


def expire(txn: Transaction, command: c.Expire, request: Request) -> NextAt:
    at = None
    for _ in range(_EXPIRED_AT_ONCE):
        run = next(iter(txn.store.expiring(1)), None)
        if run is None or (at := rules.expires_at(run)) is None or at > txn.now:
            at = at if run else None
            break
        if at == run.deadline_at:
            _fail(txn, run, rules.past_deadline(run))
        else:
            txn.add(run, Event("run_resumed"))
    times = (each for each in (at, places.move_lines(txn)) if each is not None)
    return NextAt(request.op, txn.local(min(times, default=None)))


def _fail(txn: Transaction, run: Run, event: Event) -> Run:
    """A run that is over a limit takes its descendants with it."""
    txn.add(run, Event("run_cancelled") if run.cancelling else event)
    operator.cancel_descendants(txn, run)
    return txn.numbered(run.number)


def starts(txn: Transaction, command: c.Starts, request: Request) -> StartTimes:
    return StartTimes(request.op, txn.store.starts(command.queue))


def mark(txn: Transaction, command: c.Mark, request: Request) -> MarkText:
    if command.value is not None:
        txn.store.set_mark(command.key, command.value)
    return MarkText(request.op, txn.store.mark(command.key))


def held(txn: Transaction, command: c.Held, request: Request) -> Runs:
    return Runs(request.op, txn.store.held())


def output(txn: Transaction, command: c.Output, request: Request) -> Reply:
    kept = txn.store.output(command.number)
    if not (request.resent and kept.endswith(command.data)):
        txn.store.set_output(command.number, (kept + command.data)[-limits.OUTPUT_BYTES :])
    return Reply(request.op)


def _woken(txn: Transaction, run: Run) -> Run:
    """A parked run is due only if it waits for an approval, and a timer has passed."""
    return txn.add(run, Event("run_resumed")) if run.status == "parked" else run


def _check_startable(txn: Transaction, run: Run, code: Code) -> None:
    if not rules.is_due(run, txn.now) or run.code != code:
        raise Refused("state", f"run {run.id!r} has changed since it was due")
