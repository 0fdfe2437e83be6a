"""Making a finished run's one successor. ``core.retry_plan`` decides what that keeps."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterator
from hashlib import sha256

from msgspec.structs import replace

from actors._journal.core import budget, fork_prefix, retry_plan, rules
from actors._journal.core import commands as c
from actors._journal.core.commands import Request
from actors._journal.core.events import OUTCOMES, Event, Run
from actors._journal.core.replies import Inherited, RunState
from actors._journal.core.retry_plan import Plan
from actors._journal.core.rules import Refused
from actors._journal.handlers import fork
from actors._journal.handlers.transaction import Transaction, events_since
from actors._journal.stores import spares
from actors._journal.stores.store import Store

_MOST_EVENTS = 500_000  # After the cut. The journal reads them in one go.


def retry(txn: Transaction, command: c.Retry, request: Request) -> RunState:
    return RunState(request.op, _successor(txn, txn.named(command), None))


def for_parent(txn: Transaction, parent: Run, child: Run) -> Run:
    """The run that stands for a child of the source of ``parent``. It is retried if it had failed."""
    child = txn.latest(child)
    if child.status in ("failed", "cancelled") and child.updated <= parent.created:
        is_own = parent.number in (each.number for each in txn.ancestors(child)[-1:])
        if parent.number not in child.ancestors:  # Otherwise it is this very parent's try.
            return _successor(txn, child, parent if is_own else None)
    return child


def inherit(txn: Transaction, command: c.Inherit, request: Request) -> Inherited:
    step, store = command.step, txn.store
    run = txn.numbered(step.number)
    if request.resent and store.written_by(run.number, request.op, request.after):
        own = (each for each in events_since(store, run, request.after) if each.step == step.key)
        return Inherited(request.op, [*own][::-1])
    rules.admit(run, step.attempt, Event("step_started"))
    by_arguments, by_key = retry_plan.matches(step.key, step.name, step.digest)
    events = (
        spares.take(store, run.number, by_key)[1] or spares.take(store, run.number, by_arguments)[1]
    )
    for event in events:
        event.step = step.key
        run = txn.add(run, event, request.op)
    return Inherited(request.op, events)


def inherit_child(txn: Transaction, run: Run, key: str, child: c.Submit) -> bool:
    """For an agent's call of an actor. Returns whether a child of the source stands for this one."""
    if not (number := _heir(txn.store, run, key)):
        match = f"{retry_plan.child_match(child.origin.actor)}{child.digest}"
        if number := spares.take_child(txn.store, run.number, match):
            txn.store.set_mark(f"heir:{run.number}:{key}", str(number), run.number)
    return bool(number)


def heir(store: Store, run: Run, key: str) -> Run | None:
    return store.run(_heir(store, run, key))


def _heir(store: Store, run: Run, key: str) -> int:
    return int(store.mark(f"heir:{run.number}:{key}") or 0)


def prepare(store: Store, source: Run) -> tuple[int, list[Event], Plan]:
    """The seq of the last event that is replayed, the failures to try again, and the rest."""
    if not source.ended:
        raise Refused(
            "state", f"run {source.id!r} is {source.status}; only one that has ended can be retried"
        )
    end = store.event(source.number, source.ended)
    retried = retry_plan.failures(
        source, end, fork.backwards(store, source, source.ended, leaping=True)
    )
    if source.status == "completed" and not retried:
        raise Refused("state", f"run {source.id!r} completed, and has no failed item of a ctx.map")
    cut = retry_plan.cut(source, retried, fork.backwards(store, source, source.ended))
    if source.ended - cut > _MOST_EVENTS:
        raise Refused(
            "state", f"run {source.id!r} has over {_MOST_EVENTS:,} events since it failed"
        )
    later = store.events_after(source.number, cut, _MOST_EVENTS)
    events = itertools.chain([*_unfinished_at(store, source, cut)][::-1], later)
    return cut, retried, retry_plan.plan(source, retried, events)


def _unfinished_at(store: Store, source: Run, cut: int) -> Iterator[Event]:
    ended: set[str] = set()
    closed: set[str] = set()
    for event in fork.backwards(store, source, cut, leaping=True):
        key = event.step.removesuffix("#begun")
        if event.kind in OUTCOMES:
            ended.add(key)
            closed |= {key} if event.name in ("ctx.iterate", "ctx.race") else set()
        elif key not in ended and not fork_prefix.is_within(key, closed):
            yield event


def _successor(txn: Transaction, source: Run, parent: Run | None) -> Run:
    store = txn.store
    if source.successor:
        if (run := store.run(source.successor)) is None:
            raise Refused("state", f"run {source.id!r} was retried, and that run has been pruned")
        return run
    cut, retried, plan = prepare(store, source)
    run = fork.copy(
        txn, source, cut, id=_new_id(store, source), at=cut, retried=retried,
        nonce=sha256(f"{source.nonce}/retry".encode()).hexdigest()[:32],
        parent=parent.id if parent else source.parent,
        ancestors=(*parent.ancestors, parent.number) if parent else source.ancestors,
    )  # fmt: skip
    unused = [
        x for x in spares.by_key(store, source.number) if retry_plan.still_fits(x.match, retried)
    ]
    spares.add(store, run.number, [*plan.spares, *unused])
    for key, actor in batch_actors(store, source, plan).items():
        spares.add_children(store, run.number, source.number, key, retry_plan.child_match(actor))
    for child in delegates(store, source, plan):
        match = f"{retry_plan.child_match(child.actor)}{child.input_digest}"
        spares.add_child(store, run.number, match, child.number)
    spares.pass_on(store, run.number, source.number)
    # The source's usage is not charged to the ancestors, who have counted it already.
    has_spares, source = spares.any_left(store, run.number), txn.numbered(source.number)
    store.update(run, run := replace(run, has_spares=has_spares, descendants=budget.total(source)))
    store.update(source, replace(source, successor=run.number))
    return run


def batch_actors(store: Store, source: Run, plan: Plan) -> dict[str, str]:
    """By the key of each batch that is taken again, the actor of its children."""
    return {
        key: actor for key in plan.batches if (actor := store.mark(f"batch:{source.number}:{key}"))
    }


def delegates(store: Store, source: Run, plan: Plan) -> Iterator[Run]:
    """The children of an agent's calls that had no outcome."""
    for key in plan.unfinished:
        own = store.find(source.user, rules.default_child_id(source.id, key))
        if child := heir(store, source, key) or (own and source.number in own.ancestors and own):
            yield child


def _new_id(store: Store, source: Run) -> str:
    is_successor = source.forked and source.forked.retry
    base = re.sub(r"-retry(-\d+)?$", "", source.id) if is_successor else source.id[:240]
    ids = (f"{base}-retry" + f"-{count}" * (count > 1) for count in itertools.count(1))
    return next(id for id in ids if store.find(source.user, id) is None)
