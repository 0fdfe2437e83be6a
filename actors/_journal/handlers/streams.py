"""The commands behind a run's stream, which is its log and the text of its unfinished replies.

That text lies in a table of its own, which replay never reads. It is on disk before any reader sees
it, so no crash can take back what a cursor points at. It goes when its model call ends, however that
happens; see ``Transaction.add``.
"""

from __future__ import annotations

from msgspec.structs import replace

from actors._common import limits
from actors._journal.core import commands as c
from actors._journal.core import rules
from actors._journal.core.commands import Request
from actors._journal.core.events import Event
from actors._journal.core.replies import News, Numbers, Reply, Written
from actors._journal.core.rules import Refused
from actors._journal.handlers.transaction import Transaction
from actors._journal.stores.shared import SharedStore
from actors._journal.stores.store import Store

_PAGE_EVENTS = 500
_PAGE_BYTES = limits.MIB


def write(txn: Transaction, command: c.Write, request: Request) -> Written:
    run = txn.numbered(command.number)
    rules.check_attempt(run, command.attempt)
    for step, at, text in command.pieces:
        if step in run.reserves:  # A resend may come after the call's outcome.
            txn.store.add_piece(run.number, step, at, text)
            txn.grow(run)
    return Written(request.op, run.followed)


def follow(txn: Transaction, command: c.Follow, request: Request) -> Reply:
    run = txn.numbered(command.number)
    txn.store.update(run, replace(run, followed=True))
    return Reply(request.op)


def grown(txn: Transaction, command: c.Grown, request: Request) -> Numbers:
    store, seqs = txn.store, command.seqs
    if isinstance(store, SharedStore):
        store.begin(seqs)  # In one round trip.
    return Numbers(request.op, [each for each, seq in seqs.items() if store.last_seq(each) != seq])


def read_news(txn: Transaction, command: c.ReadNews, request: Request) -> News:
    return news(txn.store, command, request.op)


def news(store: Store, command: c.ReadNews, op: int = 0) -> News:
    """New events, or else new text. A call that died and began again has the same key, so a reader
    must have seen the whole log before it can say how much of a text it holds."""
    if (run := store.run(command.number)) is None:
        raise Refused("unknown", "the run has been pruned")
    last = store.last_seq(run.number)
    events: list[Event] = []
    size = 0
    if last > command.seq:
        for event in store.events_after(run.number, command.seq, _PAGE_EVENTS):
            events.append(event)
            if (size := size + len(event.value or b"") + len(event.info or "")) > _PAGE_BYTES:
                break
    texts = {}
    if not events and store.format > 1:
        for step in run.reserves:
            if text := store.text_from(run.number, step, command.held.get(step, 0)):
                texts[step] = text
    return News(op, events, texts, last, bool(run.ended), run.followed)
