"""A batch of requests is one transaction, in which each request succeeds or fails alone."""

from actors._journal.core import commands as c
from actors._journal.core.events import Event
from actors._journal.core.replies import Refusal, Stored
from actors._journal.core.rules import Refused
from actors._journal.handlers import dispatch
from actors._journal.handlers.batch import apply_batch
from tests.support.journal import Journal


def apply(store, *commands):
    requests = [c.Request(op, command) for op, command in enumerate(commands, 101)]
    return apply_batch(store, requests, lambda: 2000.0, write=True)


def test_replies_come_in_order_and_a_refusal_leaves_the_rest_committed(store):
    journal = Journal(store)
    number = journal.claim(journal.submit("a").number).number
    replies, changes = apply(
        store,
        c.Append(number, 1, Event("step_completed", "1")),
        c.Cancel("", "absent"),
        c.Append(number, 1, Event("run_completed")),
    )
    assert [(x.op, type(x)) for x in replies] == [(101, Stored), (102, Refusal), (103, Stored)]
    assert [(x.run.id, x.run.status) for x in changes] == [("a", "completed")]


def test_events_carry_the_given_clocks_time_unless_hosts_share_the_databases(store, address):
    journal = Journal(store)
    number = journal.claim(journal.submit("a").number).number
    apply(store, c.Append(number, 1, Event("step_completed", "1")))
    assert (journal.events(number)[-1].time == 2000.0) == (not address.url)


def test_a_request_that_is_refused_after_it_wrote_leaves_nothing(store, monkeypatch):
    def write_then_refuse(txn, command, request):
        txn.add(txn.named(command), Event("cancel_requested"))
        raise Refused("state", "too late")

    monkeypatch.setitem(dispatch._HANDLERS, c.Cancel, write_then_refuse)
    journal = Journal(store)
    number = journal.claim(journal.submit("a").number).number
    before = len(journal.events(number))
    first, second = (c.Append(number, 1, Event("step_completed", step)) for step in "12")
    replies, changes = apply(store, first, c.Cancel("", "a"), second)
    assert [type(x) for x in replies] == [Stored, Refusal, Stored]
    assert [x.step for x in journal.events(number)[before:]] == ["1", "2"]
    assert changes == []
