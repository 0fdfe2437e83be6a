"""Applying a batch of requests to a store, in one transaction.

This is the journal without its process. It has no sockets and reads no clock but the one that it
is handed, so a test or a simulation can call it directly.

One request's failure must not undo the others'. Most refusals come before the handler has written
anything, and simply become that request's reply. If a handler fails after it has written, the
transaction is rolled back and the batch is applied again with that request refused in advance.
That is rare, so it costs less than a savepoint around every request would.
"""

from __future__ import annotations

import traceback
from collections.abc import Sequence
from typing import NamedTuple

from actors._common import crash_points
from actors._common.clock import Clock
from actors._journal.core.commands import Append, Request, Write
from actors._journal.core.replies import Changed, Refusal, Reply
from actors._journal.core.rules import Refused
from actors._journal.handlers import dispatch, hosts
from actors._journal.handlers.transaction import Transaction
from actors._journal.stores.shared import SharedStore
from actors._journal.stores.store import Store


class Applied(NamedTuple):
    replies: list[Reply]  # One for each request, in order.
    changes: list[Changed]  # For the supervisor, which must get them before any of the replies.


class _StartOver(Exception):
    """A request failed after it had written, so the batch must be applied again without it."""


def apply_batch(store: Store, requests: Sequence[Request], clock: Clock, *, write: bool) -> Applied:
    """Apply ``requests`` in order, and return once they are committed.

    ``write`` may be false if every command is one of ``dispatch.READS``. If this raises
    ``Unavailable``, the commit may still have happened: mark the requests ``resent`` to try again.
    """
    refused: dict[int, Reply] = {}  # By the ``id`` of the request, since ops repeat among senders.
    while True:  # Each pass but the last puts one more request in `refused`.
        try:
            with store.transaction(write=write):
                txn = begin(store, requests, clock)
                replies = [_apply(txn, request, refused) for request in requests]
                if isinstance(store, SharedStore):
                    store.announce(hosts.notices_of(txn))
                if crash_points.ARMED:
                    _reach("journal.before_commit", txn)
            break
        except _StartOver:
            continue
    if crash_points.ARMED:
        _reach("journal.after_commit", txn)
    return Applied(replies, txn.changes())


def begin(store: Store, requests: Sequence[Request], clock: Clock) -> Transaction:
    """Fix the time of the transaction that is open. Hosts that share a store use the database's."""
    if not isinstance(store, SharedStore):
        return Transaction(store, clock())
    now = store.begin({x.command.number for x in requests if isinstance(x.command, Append | Write)})
    return Transaction(store, now, now - clock())


def _apply(txn: Transaction, request: Request, refused: dict[int, Reply]) -> Reply:
    if refused and id(request) in refused:
        return refused[id(request)]
    written = len(txn.written)
    try:
        return dispatch.apply(txn, request)
    except Refused as refusal:
        reply = refusal.reply(request.op)
        if len(txn.written) == written:
            return reply
    except (ValueError, LookupError, TypeError, OverflowError) as error:
        traceback.print_exc()  # One malformed request must not end the journal for every run.
        reply = Refusal(request.op, "malformed", f"the journal refused: {error!r}")
    refused[id(request)] = reply
    raise _StartOver


def _reach(point: str, txn: Transaction) -> None:
    if txn.written:
        events = [
            {"run": run.id, "kind": event.kind, "step": event.step, "name": event.name}
            for run, event in txn.written
        ]
        crash_points.reach(point, events=events)
