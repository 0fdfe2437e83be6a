"""What follows from a run's change of status, in the same transaction and so exactly once."""

from __future__ import annotations

from hashlib import sha256

from actors._journal.core import commands as c
from actors._journal.core import rules
from actors._journal.core.events import Event, Origin, Run
from actors._journal.handlers import batches, offers, operator, places
from actors._journal.handlers.transaction import Transaction
from actors._values.inputs import encode_input

_ALERTS = {"run_parked": "on_parked", "run_failed": "on_failed"}


def carry_out(txn: Transaction) -> None:
    """One may lead to more."""
    while txn.moved:
        run, event = txn.moved.popleft()
        if (
            run.queues
            and not run.is_suspended
            and event.kind not in ("run_resumed", "attempt_started")
        ):
            places.keep_only(txn, run, ())
        if run.ended and run.ancestors:
            batches.child_ended(txn, run)
        if event.kind in _ALERTS and not run.is_alert:
            _alert(txn, run, event)


def _alert(txn: Transaction, run: Run, event: Event) -> None:
    key = _ALERTS[event.kind]
    handler = next((x.alerts[key] for x in offers.in_force(txn.store) if key in x.alerts), None)
    # A run that wakes for a timer, and parks again for the same request, has nothing new to say.
    seq = max(run.asking.values()) if run.reason == "approval" and run.asking else event.seq
    id = f"{key}@{run.number}-{seq}"
    if handler is None or txn.store.find("", id):
        return
    about = {"id": run.id, "user": run.user or None, "actor": run.actor}
    input = encode_input({"run": about | {"reason": run.reason or rules.error_of(event)}})
    seed, nonce = (sha256(f"{x}/{id}".encode()).hexdigest()[:32] for x in (run.seed, run.nonce))
    origin = Origin(
        user="",
        id=id,
        actor=handler.actor,
        code=handler.code,
        seed=seed,
        nonce=nonce,
        is_alert=True,
    )
    operator.begin(txn, c.Submit(origin, *input))
