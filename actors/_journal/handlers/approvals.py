"""Requests for approval: a person's answer, a timeout, and the end of a race that the call lost.

An answer and a timeout are both written here, so whichever comes first on the store's clock wins.

The requests of a race's losers are withdrawn by an event of their own, and not by the race's outcome
itself, so that a log of format 1, in which they stayed open, still adds up to its stored state.
"""

from __future__ import annotations

import itertools

from actors._journal.core import commands as c
from actors._journal.core import details, rules
from actors._journal.core.commands import Request
from actors._journal.core.events import Event, Run
from actors._journal.core.replies import Outcome, RunState
from actors._journal.core.rules import Refused
from actors._journal.handlers.transaction import Transaction, events_since, is_repeat, pick
from actors._journal.stores.store import Store

_LOOK_BACK = 1000  # Events, for the answer that a late one lost to.


def approve(txn: Transaction, command: c.Approve, request: Request) -> RunState:
    run = txn.named(command)
    if is_repeat(txn, run, request):
        return RunState(request.op, run)
    asked = request_to_answer(txn.store, run, command.step, command.seq)
    terms = details.ApprovalRequested.of(asked)
    if terms.deadline is not None and txn.now > terms.deadline:
        raise Refused("state", f"run {run.id!r}: {_verdict(asked, _timed_out(terms))}")
    answer = details.ApprovalAnswered(
        command.approved, command.reason, command.by, token=command.token
    )
    event = answer.event(asked.step, asked.name, asked.digest, command.arguments)
    run = withdraw_lost(txn, txn.add(run, event, request.op))
    if run.reason == "approval" and (run.wakes or not _parks_run(txn.store, run)):
        run = txn.add(run, Event("run_resumed"))
    elif terms.waits:
        txn.notify(run, asked.step)
    return RunState(request.op, run)


def request_to_answer(store: Store, run: Run, step: str | None, seq: int) -> Event:
    asking = still_open(store, run)
    if run.status != "parked":  # Such a request can be answered only once its run has parked.
        asking = {key: at for key, at in asking.items() if _terms(store, run, at).waits}
    if not asking or (step is not None and step not in asking):
        lost_to = _last_answer(store, run, step, _LOOK_BACK)
        verdict = f"; {_verdict(lost_to, details.ApprovalAnswered.of(lost_to))}" if lost_to else ""
        if verdict or not asking:
            none = "awaits no approval" if not asking else f"awaits none for step {step}"
            raise Refused("state", f"run {run.id!r} is {run.status}, and {none}{verdict}")
    asked = store.event(run.number, pick(run, asking, step, "awaiting approval"))
    if seq not in (0, asked.seq):
        raise Refused("state", f"that request of run {run.id!r} has already been answered")
    return asked


def poll(txn: Transaction, command: c.Poll, request: Request) -> Outcome:
    """The answer that a step waits for, which is its timeout if that has come."""
    step = command.expect.step
    run = txn.numbered(step.number)
    rules.check_attempt(run, step.attempt)
    if step.key not in run.asking:
        return Outcome(request.op, _last_answer(txn.store, run, step.key, None))
    if not command.expired:
        return Outcome(request.op, None)
    answer = _timed_out(_terms(txn.store, run, run.asking[step.key]))
    txn.add(run, event := answer.event(step.key, step.name, step.digest))
    return Outcome(request.op, event)


def _terms(store: Store, run: Run, seq: int) -> details.ApprovalRequested:
    return details.ApprovalRequested.of(store.event(run.number, seq))


def _parks_run(store: Store, run: Run) -> bool:
    return any(not _terms(store, run, seq).waits for seq in run.asking.values())


def _timed_out(terms: details.ApprovalRequested) -> details.ApprovalAnswered:
    return details.ApprovalAnswered(terms.on_timeout == "approve", "", timed_out=True)


def _last_answer(store: Store, run: Run, step: str | None, most: int | None) -> Event | None:
    events = itertools.islice(events_since(store, run, 0), most)
    answers = (event for event in events if event.kind == "approval_answered")
    return next((event for event in answers if step in (None, event.step)), None)


def _verdict(event: Event, answer: details.ApprovalAnswered) -> str:
    how = "approved" if answer.approved else "denied"
    if answer.timed_out:
        return f"the request for {event.name} (step {event.step}) timed out, and so was {how}"
    return f"{event.name} (step {event.step}) was already {how}" + f" by {answer.by}" * bool(
        answer.by
    )


def still_open(store: Store, run: Run) -> dict[str, int]:
    """The steps that await approval, and the seq of each request."""
    asking = run.asking
    if in_branches := [seq for step, seq in asking.items() if "." in step]:
        for event in events_since(store, run, min(in_branches)):
            if event.kind == "step_completed" and event.name == "ctx.race":
                within = f"{event.step}."
                asking = {step: seq for step, seq in asking.items() if not step.startswith(within)}
    return asking


def withdraw_lost(txn: Transaction, run: Run) -> Run:
    """Close the requests that decided races have left open."""
    kept = still_open(txn.store, run)
    for step, seq in [each for each in run.asking.items() if each[0] not in kept]:
        name = txn.store.event(run.number, seq).name
        run = txn.add(run, details.ApprovalsWithdrawn([step]).event(name=name))
    return run
