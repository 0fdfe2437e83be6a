"""Commands between runs. Each writes the sender's step and its effect in one transaction, which is
what makes delivery exactly once.

An id is free again once its run is pruned, but a run's number is never used twice. So an ask is
stamped with the asker's number, a run that is waited for is kept from pruning, and a child never
takes over the default id of a pruned run's child.
"""

from __future__ import annotations

import hashlib
from collections.abc import Callable

from msgspec.structs import replace

from actors._common import limits
from actors._journal.core import commands as c
from actors._journal.core import details, rules
from actors._journal.core.commands import Expect, Request, StepRef
from actors._journal.core.events import FINISHED, Event, Run
from actors._journal.core.replies import (
    Outcome,
    Reply,
    RunState,
)
from actors._journal.core.rules import Refused
from actors._journal.handlers import approvals, operator, places, retry
from actors._journal.handlers.transaction import Transaction, events_since, no_such_run


def post(txn: Transaction, command: c.Post, request: Request) -> RunState:
    """From a client. A key is kept under the id that the client used, which may be an alias."""
    if command.start and not txn.store.mark(f"alias:{command.user}:{command.id}"):
        _start_if_new(txn, command.start)
    run = _recipient(txn, command.user, command.id)
    key = f"message:{command.user}\t{command.id}\t{command.key}"
    digest = hashlib.sha256(command.message).hexdigest()[:16]
    if command.key and (earlier := txn.store.mark(key)):
        if earlier != digest:
            raise Refused("conflict", f"the key {command.key!r} was used for another message")
        return RunState(request.op, run)
    if request.resent and txn.store.written_by(run.number, request.op, 0):
        return RunState(request.op, run)
    _deliver(txn, run, Event("message", value=command.message), request.op)
    if command.key:
        txn.store.set_mark(key, digest, run.number)
    return RunState(request.op, txn.numbered(run.number))


def _start_if_new(txn: Transaction, start: c.Submit) -> None:
    """Each message may come with the start, so the input of a run that exists does not matter."""
    run = txn.store.find(start.origin.user, start.origin.id)
    if run is None or run.actor != start.origin.actor:
        operator.find_or_begin(txn, start)


def send(txn: Transaction, command: c.Send, request: Request) -> Outcome:
    def act(run: Run) -> Event:
        to = _recipient(txn, run.user, command.to)
        stamped = command.reply_to and f"{command.reply_to}@{run.number}"
        _deliver(txn, to, details.Mail(run.id, stamped).event(value=command.message))
        if stamped:  # A crash may come before the asker begins to wait.
            txn.store.watch(to.number, run.number)
        return _outcome_of(command.step, details.Sent(to.id, command.reply_to, bool(stamped)))

    return once(txn, command.step, request, act)


def answer(txn: Transaction, command: c.Answer, request: Request) -> Outcome:
    def act(run: Run) -> Event:
        asker = txn.store.find(run.user, command.to)
        # An asker that has given up, ended or been answered is no fault of the one who replies.
        step, _, stamp = command.reply_to.partition("@")
        if asker and _awaits(txn, asker, step, stamp):
            reply = details.MailReply(run.id, step).event(value=command.value)
            txn.notify(txn.add(asker, reply), step)
        return _outcome_of(command.step, details.Completed())

    return once(txn, command.step, request, act)


def _awaits(txn: Transaction, asker: Run, step: str, stamp: str) -> bool:
    """Whether this very run asked the question, and still waits for the reply."""
    if asker.status in FINISHED or asker.asks.get(step) != 0:
        return False
    if stamp:
        return stamp == str(asker.number)
    # The question was sent under format 1, so it is not one that was stamped.
    asks = (details.Sent.of(e) for e in events_since(txn.store, asker, 0) if e.name == "ctx.ask")
    return not next((ask.stamped for ask in asks if ask.reply_to == step), False)


def spawn(txn: Transaction, command: c.Spawn, request: Request) -> Outcome:
    def act(run: Run) -> Event:
        child = adopt(txn, run, command.step.key, command.child)
        return _outcome_of(command.step, details.Spawned(child.id, child.number))

    return once(txn, command.step, request, act)


def poll(txn: Transaction, command: c.Poll, request: Request) -> Outcome:
    expect = command.expect
    if expect.what == "approval":
        return approvals.poll(txn, command, request)
    if expect.what == "place":
        return places.poll(txn, command, request)

    def act(run: Run) -> Event | None:
        key, child = expect.step.key, command.child
        if child and not (run.has_spares and retry.inherit_child(txn, run, key, child)):
            adopt(txn, run, key, child)
        if outcome := _outcome(txn, run, expect):
            return outcome
        if command.expired and command.optional:
            return _outcome_of(expect.step, details.Completed(), None)
        if command.expired:
            return _failed(expect.step, "TimeoutError", f"no {expect.what} came in time")
        _watch(txn, run, expect)
        return None

    return once(txn, expect.step, request, act)


def suspend(txn: Transaction, command: c.Suspend, request: Request) -> Reply:
    run = txn.numbered(command.number)
    if request.resent and txn.store.written_by(run.number, request.op, request.after):
        return Reply(request.op)
    mail = any(expect.what == "message" for expect in command.expects)
    asked = [expect.step for expect in command.expects if expect.what == "approval"]
    in_line = [expect.step.key for expect in command.expects if expect.what == "place"]
    others = [expect for expect in command.expects if expect.what not in ("approval", "place")]
    if unanswered := [step for step in asked if step.key in run.asking]:
        detail = f"{unanswered[0].name} (step {unanswered[0].key}) needs approval."
        event = details.ParkedWaiting("approval", detail, True, command.wake_at, mail).event()
    else:
        event = details.Suspended(command.wake_at, mail).event()
    run = txn.add(run, rules.admit(run, command.attempt, event), request.op)
    if run.is_suspended:
        txn.store.unwatch(run.number)
        has_turn = bool(run.queues) and places.keep_only(txn, run, in_line)
        has_come = has_turn or unanswered != asked or any(_outcome(txn, run, x) for x in others)
        if has_come and (run := txn.numbered(run.number)).is_suspended:
            txn.add(run, Event("run_resumed"))  # It came after the actor last looked.
        for expect in others:
            _watch(txn, run, expect)
    return Reply(request.op)


def once(
    txn: Transaction, step: StepRef, request: Request, act: Callable[[Run], Event | None]
) -> Outcome:
    """Carry out ``act`` once, and record the event that it returns as the step's outcome."""
    event = txn.store.written_by(step.number, request.op, request.after) if request.resent else None
    if event is None:
        run = txn.numbered(step.number)
        # Like any other effect, it is refused if the attempt is over or is being cancelled.
        rules.admit(run, step.attempt, Event("step_started"))
        try:
            event = act(run)
        except Refused as refusal:  # Raised before anything was written.
            kind = (
                "UsageError" if refusal.code in ("conflict", "unknown_actor") else "DeliveryError"
            )
            event = _failed(step, kind, str(refusal))
        if event is None:
            return Outcome(request.op, None)
        run = txn.add(txn.numbered(step.number), event, request.op)
        if run.batches:
            close_batches(txn, run, event)
    return Outcome(request.op, event)


def close_batches(txn: Transaction, run: Run, outcome: Event) -> None:
    """A batch starts no more children once its step has an outcome, or its branch has lost a race."""
    within = f"{outcome.step}."
    batches = {
        key: replace(batch, limit=0) if f"{key}.".startswith(within) else batch
        for key, batch in run.batches.items()
    }
    if batches != run.batches:
        txn.store.update(run, replace(run, batches=batches))


def _recipient(txn: Transaction, user: str, id: str) -> Run:
    return txn.named(c.Get(user, txn.store.mark(f"alias:{user}:{id}") or id))


def _deliver(txn: Transaction, to: Run, message: Event, op: int = 0) -> None:
    if to.status in FINISHED:
        raise Refused("finished", f"run {to.id!r} is {to.status}, and takes no more messages")
    if not to.takes_mail:
        raise Refused("finished", f"run {to.id!r} was idle too long, and takes no more messages")
    if to.unread >= limits.UNREAD:
        raise Refused(
            "full", f"run {to.id!r} is full: the limit is {limits.UNREAD:,} unread messages"
        )
    txn.notify(txn.add(to, message, op), "")


def spare_id(parent: Run, key: str) -> str:
    """The child's id if its default one belongs to a child of an earlier run with the parent's."""
    return rules.default_child_id(f"{parent.id}~{parent.number}", key)


def adopt(txn: Transaction, parent: Run, key: str, child: c.Submit) -> Run:
    """Start the child of the step ``key``, or find the run that already has its id."""
    if len(parent.ancestors) >= limits.GENERATIONS:
        raise Refused("conflict", f"runs may nest {limits.GENERATIONS} deep; that is the limit")
    ancestors = (*parent.ancestors, parent.number)
    origin = replace(child.origin, parent=parent.id, ancestors=ancestors, is_alert=parent.is_alert)
    if origin.id == rules.default_child_id(parent.id, key):
        holder = txn.store.find(parent.user, origin.id)
        orphan = holder and holder.parent == parent.id and parent.number not in holder.ancestors
        if orphan or txn.store.find(parent.user, spare_id(parent, key)):
            origin = replace(origin, id=spare_id(parent, key), wanted_id=origin.id)
    run, _ = operator.find_or_begin(txn, replace(child, origin=origin))
    if run.number in origin.ancestors:
        raise Refused("conflict", f"run {run.id!r} cannot be its own descendant")
    if parent.number not in run.ancestors:  # Nothing else says that this parent needs it.
        txn.store.set_mark(f"adopter:{run.number}:{parent.number}", str(parent.number), run.number)
    return run


def _outcome(txn: Transaction, run: Run, expect: Expect) -> Event | None:
    """The outcome of a step that waits, or None if what it waits for has not come."""
    step = expect.step
    if expect.what == "message":
        if not run.unread:
            return None
        after = run.returned[0] - 1 if run.returned else run.mail_cursor
        (message,) = txn.store.events_after(run.number, after, 1, "message")
        mail = details.Mail.of(message)
        return _outcome_of(
            step, details.Received(message.seq, mail.sender, mail.reply_to), message.value
        )
    if expect.what == "batch":
        if (batch := run.batches.get(step.key)) and batch.is_over:
            return _outcome_of(step, details.BatchEnded(run.number, batch.done, batch.failed))
        return None
    if expect.what == "reply" and (seq := run.asks.get(step.key)):
        return _outcome_of(step, details.Completed(), txn.store.event(run.number, seq).value)
    if (other := _awaited(txn, run, expect)) is None:
        pruned = expect.number and f"run {expect.id!r} has been pruned"
        return _failed(step, "DeliveryError", pruned or no_such_run(run.user, expect.id))
    if not other.ended:
        return None
    if expect.what == "reply":
        return _failed(
            step, "DeliveryError", f"run {other.id!r} is {other.status}, and did not reply"
        )
    end = txn.store.event(other.number, other.ended)
    return _outcome_of(step, details.Awaited(other.status, rules.error_of(end)), end.value)


def _awaited(txn: Transaction, run: Run, expect: Expect) -> Run | None:
    if not run.is_successor or expect.what != "end" or expect.step.name == "ctx.monitor":
        return _named(txn, run, expect)
    child = retry.heir(txn.store, run, expect.step.key) or _named(txn, run, expect)
    return child and retry.for_parent(txn, run, child)


def _named(txn: Transaction, run: Run, expect: Expect) -> Run | None:
    key = expect.step.key
    # A step that both starts a child and waits for it knows the child only by its default id.
    if expect.id == rules.default_child_id(run.id, key) and (
        child := txn.store.find(run.user, spare_id(run, key))
    ):
        return child
    other = txn.store.find(run.user, expect.id)
    return other if other and expect.number in (0, other.number) else None


def _watch(txn: Transaction, run: Run, expect: Expect) -> None:
    if expect.id and (other := _awaited(txn, run, expect)):
        txn.store.watch(other.number, run.number)


def _outcome_of(step: StepRef, said: details.Details, value: bytes | None = None) -> Event:
    return said.event(step.key, step.name, step.digest, value)


def _failed(step: StepRef, type: str, message: str) -> Event:
    return _outcome_of(step, details.Failed(type, message))
