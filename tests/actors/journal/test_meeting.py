"""Where the journal's features meet: reused ids, forks of children, lost races, late answers."""

import pytest
from msgspec.structs import replace

from actors._journal import audit, metering
from actors._journal import commands as c
from actors._journal.records import Event, Origin, Run, info
from actors._journal.rules import Refused
from actors._journal.transaction import Transaction
from supervisor._client import views
from tests.desk import CODE, Desk

NONE = b"\xc0"


@pytest.fixture
def desk(store):
    yield Desk(store)
    for run in store.runs(None):
        assert list(audit.check(run, Desk(store).events(run.number))) == []


def running(desk, id):
    return desk.claim(desk.submit(id).number)


def step(run, key, name):
    return c.Step(run.number, run.attempt, key, name, 0)


def append(desk, run, *events):
    return [desk.do(c.Append(run.number, run.attempt, event)).seq for event in events][-1]


def leave(desk, run, event):
    append(desk, run, event)
    desk.do(c.Release(run.number, run.attempt, "stopped"))


def park(desk, run, reason):
    leave(desk, run, Event("run_parked", info=info(reason=reason, detail="")))


def complete_and_prune(desk, run):
    leave(desk, run, Event("run_completed", value=NONE))
    desk.do(c.Prune(None, desk.now + 1, ["completed"]))


def as_format_1(desk, run, *events):
    """Write events with none of the operations' own additions."""
    with desk.store.transaction(write=True):
        txn = Transaction(desk.store, desk.now)
        for event in events:
            txn.add(txn.numbered(run.number), event)


def submission(id):
    return c.Submit(Origin(user="", id=id, actor="main", code=CODE, seed="", nonce=id), NONE, 0)


def spawn(desk, parent):
    command = c.Spawn(step(parent, "1", "ctx.spawn"), submission(f"{parent.id}/1"))
    return desk.store.find("", desk.do(command).events[0].details()["child"])


def ask(desk, asker, server):
    """Returns what the server must give back with its reply."""
    desk.do(c.Send(step(asker, "1", "ctx.ask"), server.id, NONE, "2"))
    return desk.events(server.number)[-1].details()["reply_to"]


def replies(desk, run):
    return [event.value for event in desk.events(run.number) if event.kind == "reply"]


def test_a_run_gets_no_reply_that_was_meant_for_a_pruned_run_with_its_id(desk):
    server, old = running(desk, "server"), running(desk, "q")
    stale = ask(desk, old, server)
    complete_and_prune(desk, old)
    new = running(desk, "q")
    fresh = ask(desk, new, server)
    for key, reply_to, value in [("1", stale, b"\x01"), ("2", "2", b"\x02"), ("3", fresh, b"\x03")]:
        desk.do(c.Answer(step(server, key, "ctx.reply"), "q", reply_to, value))
    assert replies(desk, new) == [b"\x03"]


def test_a_question_asked_under_format_1_is_still_answered(desk):
    server, asker = running(desk, "server"), running(desk, "q")
    sent = Event("step_completed", "1", "ctx.ask", info=info(to="server", reply_to="2"))
    as_format_1(desk, asker, sent)
    desk.do(c.Answer(step(server, "1", "ctx.reply"), "q", "2", b"\x01"))
    assert replies(desk, asker) == [b"\x01"]


def test_a_run_that_was_asked_stays_until_its_asker_has_seen_it_end(desk):
    server, asker = running(desk, "server"), running(desk, "q")
    ask(desk, asker, server)
    complete_and_prune(desk, server)
    assert desk.store.find("", "server").number == server.number


@pytest.fixture
def orphan(desk):
    """The cancelled child of a run ``p`` that has been pruned."""
    parent = running(desk, "p")
    child = spawn(desk, parent)
    desk.do(c.Cancel("", child.id))
    complete_and_prune(desk, parent)
    return child


def test_a_run_does_not_inherit_the_child_of_a_pruned_run_with_its_id(desk, orphan):
    parent = running(desk, "p")
    child = spawn(desk, parent)
    assert (child.id, child.status) == (f"p~{parent.number}/1", "queued")
    assert [views.parent_of(desk.store, each) for each in (orphan, child)] == [None, "p"]


def test_an_agent_called_as_a_tool_is_not_the_child_of_a_pruned_run(desk, orphan):
    parent = running(desk, "p")
    expect = c.Expect(step(parent, "1", "helper"), "end", "p/1")
    assert desk.do(c.Poll(expect, False, submission("p/1"))).events == []
    (child,) = desk.store.descendants(parent)
    leave(desk, desk.claim(child.number), Event("run_completed", value=b"\x07"))
    assert desk.do(c.Poll(expect, False)).events[0].value == b"\x07"


def test_a_fork_is_not_taken_for_that_of_a_new_run_with_its_sources_id(desk):
    source = running(desk, "a")
    fork = desk.do(c.Fork("", "a", 1, "f", "first")).run
    complete_and_prune(desk, source)
    desk.submit("a")
    with pytest.raises(Refused, match="already exists"):
        desk.do(c.Fork("", "a", 1, "f", "second"))
    assert views.source_of(desk.store, fork) is None


def test_a_fork_of_a_child_draws_on_its_ancestors_budget_which_a_person_can_lift(desk):
    parent = running(desk, "p")
    append(desk, parent, Event("budget_set", info=info(declared={"max_tokens": 100}, edited=[])))
    child = spawn(desk, parent)
    fork = desk.claim(desk.do(c.Fork("", child.id, 1, "f", "nonce")).run.number)
    call = c.Reserve(fork.number, 1, "1", "agent.turn", metering.Quote(500, 1, 1, None, None))
    with pytest.raises(Refused, match="max_tokens of run 'p' is 100"):
        desk.do(call)
    leave(desk, parent, Event("run_completed"))
    desk.do(c.Resume("", "f", caps={"max_tokens": 1000}))
    desk.do(call)
    assert desk.store.run(parent.number).descendants == {"reserved_tokens": 501}


def lost_race():
    return [
        Event("approval_requested", "1.1.1", "pay"),
        Event("approval_requested", "10.1", "pay"),
        Event("step_completed", "1", "ctx.race", info=info(winner=0)),
    ]


def test_a_race_closes_its_losers_requests_and_no_others(desk):
    run = running(desk, "a")
    append(desk, run, *lost_race())
    assert list(desk.store.run(run.number).asking) == ["10.1"]


def test_a_losers_request_that_format_1_left_open_does_not_hold_a_run(desk):
    run = running(desk, "a")
    as_format_1(desk, run, *lost_race())
    park(desk, run, "approval")
    shown = views.details(desk.store, desk.store.run(run.number))
    assert [call["step"] for call in shown["approvals"]] == ["10.1"]
    assert desk.do(c.Approve("", "a", None, True)).run.status == "queued"


def test_a_late_resolve_does_not_answer_a_later_try(desk):
    def cut_off(*kinds):
        run = desk.claim(number)
        seq = append(desk, run, *(Event(kind, "1", "mail") for kind in kinds))
        park(desk, run, "in_doubt")
        return seq

    number = desk.submit("a").number
    first = cut_off("step_started", "step_in_doubt")
    desk.do(c.Resume("", "a"))
    cut_off("step_in_doubt")  # The same doubt, so the first seq still names it.
    desk.do(c.Resolve("", "a", None, "retry", seq=first))
    second = cut_off("step_started", "step_in_doubt")
    for seq, complaint in [(first, "already been answered"), (1, "not that"), (999, "not that")]:
        with pytest.raises(Refused, match=complaint):
            desk.do(c.Resolve("", "a", None, "retry", seq=seq))
    assert desk.do(c.Resolve("", "a", None, "retry", seq=second)).run.status == "queued"


@pytest.mark.parametrize(
    ("chosen", "caps"), [(500, [500, 900, None, 500, 200]), (50, [50, 50, 50, 50, 200])]
)
def test_a_persons_cap_holds_for_later_budgets_until_the_code_is_edited(chosen, caps):
    origin = {"user": "", "id": "a", "actor": "", "code": CODE, "seed": "", "nonce": ""}
    run, found = Run(**origin, declared={"max_tokens": 100}, caps={"max_tokens": chosen}), []
    for cap, edited in [(200, []), (900, []), (None, []), (100, []), (200, ["max_tokens"])]:
        run = replace(run, **metering.redeclared(run, {"max_tokens": cap} if cap else {}, edited))
        found.append(run.caps.get("max_tokens"))
    assert found == caps
