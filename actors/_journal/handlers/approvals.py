"""Requests for approval that nobody waits for any more, since their branch lost a race.

They are withdrawn by an event of their own, and not by the race's outcome itself, so that a log of
format 1, in which they stayed open, still adds up to its stored state.
"""

from __future__ import annotations

from actors._journal.core import details
from actors._journal.core.events import Run
from actors._journal.handlers.transaction import Transaction, events_since
from actors._journal.stores.store import Store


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
    if lost := [step for step in run.asking if step not in kept]:
        return txn.add(run, details.ApprovalsWithdrawn(lost).event())
    return run
