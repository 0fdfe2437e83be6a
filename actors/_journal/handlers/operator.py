"""The commands that people give: submit, get, resume, cancel, interrupt and resolve."""

from __future__ import annotations

import json
from collections.abc import Iterator

import msgspec
from msgspec.structs import replace

from actors import _values as values
from actors._common import codec
from actors._common.text import one_line
from actors._journal.core import commands as c
from actors._journal.core import details
from actors._journal.core.commands import Request
from actors._journal.core.events import FINISHED, INTERRUPT, Code, Event, Origin, Run
from actors._journal.core.replies import (
    Found,
    RunState,
)
from actors._journal.core.rules import Refused
from actors._journal.handlers import approvals, apps
from actors._journal.handlers.transaction import (
    Transaction,
    blocking_steps,
    events_since,
    is_repeat,
    pick,
)
from actors._journal.stores import items
from actors._journal.stores.store import Store

_DOUBTS = frozenset({"step_started", "step_in_doubt"})
_ENDS_DOUBT = frozenset({"step_resolved", "step_released", "step_started"})


def submit(txn: Transaction, command: c.Submit, request: Request) -> RunState:
    run, new = find_or_begin(txn, command)
    if command.resume and not new:
        run = _go_on(txn, run, command.origin.code, request)
    return RunState(request.op, run)


def find_or_begin(txn: Transaction, command: c.Submit) -> tuple[Run, bool]:
    """The run that a submission names, and whether it is new."""
    origin = command.origin
    run = txn.store.find(origin.user, origin.id)
    if run is None:
        if origin.code.name:
            apps.find(txn.store, origin.code.name)
        for id in origin.needs:
            if (needed := txn.named(c.Get(origin.user, id))).status not in FINISHED:
                raise Refused("state", f"run {id!r} is {needed.status}; it must finish first")
        return begin(txn, command), True
    stored = txn.store.event(run.number, 1).value
    alike = (run.actor, run.input_digest) == (origin.actor, command.digest)
    if not alike or (stored and values.told_apart(stored, command.input)):
        raise Refused(
            "conflict",
            f"run {run.id!r} already exists with another actor or input; choose another id\n"
            f"  stored:  {run.actor} {_preview(stored)}\n"
            f"  given:   {origin.actor} {_preview(command.input)}"
            + ("\n  They differ in a class or a secret." if alike else ""),
        )
    return run, False


def begin(txn: Transaction, command: c.Submit) -> Run:
    origin, info = command.origin, msgspec.json.encode(command.origin).decode()
    run = txn.begin(Event("run_started", "", origin.actor, command.digest, command.input, info))
    if command.delay_s:
        run = txn.add(run, details.Suspended(txn.now + command.delay_s).event())
    return run


def get(txn: Transaction, command: c.Get, request: Request) -> Found:
    run = txn.named(command)
    end = txn.store.event(run.number, run.ended) if run.ended else None
    others = awaited(txn.store, run)
    numbers = [other.number for other in others if run.number not in other.ancestors]
    return Found(request.op, run, end, blocker(txn.store, run), numbers)


def awaited(store: Store, run: Run, *, timeless: bool = False) -> Iterator[Run]:
    """The runs on which a suspended one waits, directly or through others."""
    seen, todo = {run.number}, [run]
    while todo:
        if (waiter := todo.pop()).is_suspended and not (timeless and waiter.wake_at):
            for other in waits_for(store, waiter):
                if other.number not in seen:
                    seen.add(other.number)
                    todo.append(other)
                    yield other


def waits_for(store: Store, run: Run) -> list[Run]:
    """The runs whose end or reply it waits for, the live children of its batches among them."""
    has_batch = any(batch.live and batch.limit for batch in run.batches.values())
    children = map(store.run, items.live_children(store, run.number) if has_batch else ())
    return [*store.watched_by(run.number), *filter(None, children)]


def blocker(store: Store, run: Run) -> Run | None:
    """A parked run on which this one waits, with no timer to end the wait."""
    return next(
        (each for each in awaited(store, run, timeless=True) if each.status == "parked"), None
    )


def resume(txn: Transaction, command: c.Resume, request: Request) -> RunState:
    run = txn.named(command)
    if command.code and command.actor != run.actor:
        raise Refused(
            "conflict",
            f"run {run.id!r} belongs to the actor {run.actor!r}, and {command.code} is "
            f"{command.actor!r}; if it was renamed, declare it with name={run.actor!r}",
        )
    if run.status not in FINISHED and (budget := run.caps | command.caps) != run.caps:
        run = txn.add(run, details.BudgetSet(budget).event())
    return RunState(request.op, _go_on(txn, run, command.code or run.code, request))


def cancel(txn: Transaction, command: c.Cancel, request: Request) -> RunState:
    run = txn.named(command)
    if run.status != "cancelled":
        _cancel_one(txn, run)
        cancel_descendants(txn, run)
    return RunState(request.op, txn.numbered(run.number))


def cancel_descendants(txn: Transaction, run: Run) -> None:
    for descendant in txn.store.descendants(run):
        _cancel_one(txn, txn.numbered(descendant.number))


def _cancel_one(txn: Transaction, run: Run) -> None:
    if not run.cancelling:
        txn.add(run, Event("cancel_requested" if run.status == "running" else "run_cancelled"))


def interrupt(txn: Transaction, command: c.Interrupt, request: Request) -> RunState:
    run = txn.named(command)
    if not is_repeat(txn, run, request):
        run = txn.add(run, Event("interrupt_requested"), request.op)
    if run.status == "running":
        txn.notify(run, INTERRUPT)
    return RunState(request.op, run)


def resolve(txn: Transaction, command: c.Resolve, request: Request) -> RunState:
    run = txn.named(command)
    if is_repeat(txn, run, request):
        return RunState(request.op, run)
    blocked = blocked_steps(txn.store, run)
    if blocked and (not run.unsettled or command.step in blocked):
        return RunState(request.op, _fail_blocked(txn, run, blocked, command, request))
    if run.status != "parked" or not run.unsettled:
        raise Refused("state", f"run {run.id!r} is {run.status}, with no step in doubt to resolve")
    step = _step_in_doubt(txn.store, run, command) if command.seq else command.step
    intent = txn.store.event(run.number, pick(run, run.unsettled, step, "in doubt"))
    answer = details.Resolved(command.answer)
    event = answer.event(intent.step, intent.name, intent.digest, command.value)
    run = txn.add(run, event, request.op)
    if run.reason == "in_doubt" and not run.unsettled:
        run = txn.add(run, Event("run_resumed"))
    return RunState(request.op, run)


def blocked_steps(store: Store, run: Run) -> dict[str, int]:
    """The steps at which a run has parked as blocked, as ``blocking_steps`` gives them."""
    return blocking_steps(store, run) if run.reason == "blocked" else {}


def _fail_blocked(
    txn: Transaction, run: Run, blocked: dict[str, int], command: c.Resolve, request: Request
) -> Run:
    if command.answer != "fail":
        raise Refused(
            "state",
            f"run {run.id!r} is blocked, with no step in doubt; resume it, or resolve it with --fail",
        )
    step = txn.store.event(run.number, pick(run, blocked, command.step, "blocked"))
    if command.seq not in (0, step.seq):
        raise Refused("state", f"event {command.seq} of run {run.id!r} is not what blocks it now")
    answer = details.Resolved("fail").event(step.step, step.name, step.digest, command.value)
    return txn.add(txn.add(run, answer, request.op), Event("run_resumed"))


def _step_in_doubt(store: Store, run: Run, command: c.Resolve) -> str:
    """The step whose try ``command.seq`` is about, unless that try has been settled.

    Each resume records the same doubt again, so the seq need not be the latest.
    """
    named = next(store.events_after(run.number, command.seq - 1, 1), None)
    if not named or named.kind not in _DOUBTS or command.step not in (None, named.step):
        raise Refused("state", f"event {command.seq} of run {run.id!r} is not that call in doubt")
    later = (e.kind for e in events_since(store, run, command.seq) if e.step == named.step)
    if named.step not in run.unsettled or not _ENDS_DOUBT.isdisjoint(later):
        raise Refused(
            "state",
            f"that try of {named.name} (step {named.step}) has already been answered; "
            f"show run {run.id!r} again to see what is in doubt now",
        )
    return named.step


def _preview(value: bytes | None) -> str:
    return one_line(json.dumps(codec.jsonable(codec.decode(value or b"\xc0"))), 400)


def _go_on(txn: Transaction, run: Run, code: Code, request: Request) -> Run:
    """Point a run at ``code`` and unpark it, and likewise its descendants, on which it may wait."""
    if run.status in FINISHED or is_repeat(txn, run, request):
        return run
    for member in [run, *txn.store.descendants(run)]:
        theirs = code if member is run else _moved_along(txn.store, member, run.code, code)
        if moved := member.code != theirs:
            member = txn.add(member, details.CodeMoved(theirs).event())
        if moved and member.batches:
            member = _move_batches(txn.store, member, run.code, code)
        asking = member.reason == "approval" and approvals.still_open(txn.store, member)
        unanswered = asking and not moved
        if member.status == "parked" and not unanswered:
            txn.add(member, Event("run_resumed"), request.op)
    return txn.numbered(run.number)


def _moved_along(store: Store, member: Origin, old: Code, new: Code) -> Code:
    """A descendant's code, when that of its ancestor moves. It goes too if they share an app."""
    if member.code.name or member.code.app != old.app:
        return member.code
    if not new.name:
        return replace(member.code, app=new.app)
    return Code.named(member.actor) if member.actor in apps.recorded(store) else member.code


def _move_batches(store: Store, run: Run, old: Code, new: Code) -> Run:
    """The children that have yet to start go too."""
    batches = {
        key: replace(x, origin=replace(x.origin, code=_moved_along(store, x.origin, old, new)))
        for key, x in run.batches.items()
    }
    store.update(run, run := replace(run, batches=batches))
    return run
