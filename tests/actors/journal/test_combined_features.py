"""Where the journal's features meet: reused ids, forks of children, lost races, late answers."""

import pytest

from actors._journal.core import budget, rules, verify
from actors._journal.core import commands as c
from actors._journal.core.events import Event, Origin, Run
from actors._journal.core.rules import Refused
from actors._journal.handlers.transaction import Transaction
from supervisor._views import shapes
from tests.support.journal import CODE, Journal, info

NONE = b"\xc0"


@pytest.fixture
def journal(store):
    yield Journal(store)
    for run in store.runs(None):
        assert list(verify.check(run, Journal(store).events(run.number))) == []


def running(journal, id):
    return journal.claim(journal.submit(id).number)


def step(run, key, name):
    return c.StepRef(run.number, run.attempt, key, name, 0)


def append(journal, run, *events):
    return [journal.do(c.Append(run.number, run.attempt, event)).seq for event in events][-1]


def leave(journal, run, event):
    append(journal, run, event)
    journal.do(c.Release(run.number, run.attempt, "stopped"))


def park(journal, run, reason):
    leave(journal, run, Event("run_parked", info=info(reason=reason, detail="")))


def complete_and_prune(journal, run):
    leave(journal, run, Event("run_completed", value=NONE))
    journal.do(c.Prune(None, journal.now + 1, ["completed"]))


def as_format_1(journal, run, *events):
    """Write events with none of the operations' own additions."""
    with journal.store.transaction(write=True):
        txn = Transaction(journal.store, journal.now)
        for event in events:
            txn.add(txn.numbered(run.number), event)


def submission(id):
    return c.Submit(Origin(user="", id=id, actor="main", code=CODE, seed="", nonce=id), NONE, 0)


def spawn(journal, parent):
    command = c.Spawn(step(parent, "1", "ctx.spawn"), submission(f"{parent.id}/1"))
    return journal.store.find("", journal.do(command).event.details()["child"])


def ask(journal, asker, server):
    """Returns what the server must give back with its reply."""
    journal.do(c.Send(step(asker, "1", "ctx.ask"), server.id, NONE, "2"))
    return journal.events(server.number)[-1].details()["reply_to"]


def replies(journal, run):
    return [event.value for event in journal.events(run.number) if event.kind == "reply"]


def test_a_run_gets_no_reply_that_was_meant_for_a_pruned_run_with_its_id(journal):
    server, old = running(journal, "server"), running(journal, "q")
    stale = ask(journal, old, server)
    complete_and_prune(journal, old)
    new = running(journal, "q")
    fresh = ask(journal, new, server)
    for key, reply_to, value in [("1", stale, b"\x01"), ("2", "2", b"\x02"), ("3", fresh, b"\x03")]:
        journal.do(c.Answer(step(server, key, "ctx.reply"), "q", reply_to, value))
    assert replies(journal, new) == [b"\x03"]


def test_a_question_asked_under_format_1_is_still_answered(journal):
    server, asker = running(journal, "server"), running(journal, "q")
    sent = Event("step_completed", "1", "ctx.ask", info=info(to="server", reply_to="2"))
    as_format_1(journal, asker, sent)
    journal.do(c.Answer(step(server, "1", "ctx.reply"), "q", "2", b"\x01"))
    assert replies(journal, asker) == [b"\x01"]


def test_a_run_that_was_asked_stays_until_its_asker_has_seen_it_end(journal):
    server, asker = running(journal, "server"), running(journal, "q")
    ask(journal, asker, server)
    complete_and_prune(journal, server)
    assert journal.store.find("", "server").number == server.number


@pytest.fixture
def orphan(journal):
    """The cancelled child of a run ``p`` that has been pruned."""
    parent = running(journal, "p")
    child = spawn(journal, parent)
    journal.do(c.Cancel("", child.id))
    complete_and_prune(journal, parent)
    return child


def test_a_run_does_not_inherit_the_child_of_a_pruned_run_with_its_id(journal, orphan):
    parent = running(journal, "p")
    child = spawn(journal, parent)
    assert (child.id, child.status) == (f"p~{parent.number}/1", "queued")
    assert [shapes.parent_of(journal.store, each) for each in (orphan, child)] == [None, "p"]


def test_an_agent_called_as_a_tool_is_not_the_child_of_a_pruned_run(journal, orphan):
    parent = running(journal, "p")
    expect = c.Expect(step(parent, "1", "helper"), "end", "p/1")
    assert journal.do(c.Poll(expect, False, submission("p/1"))).event is None
    (child,) = journal.store.descendants(parent)
    leave(journal, journal.claim(child.number), Event("run_completed", value=b"\x07"))
    assert journal.do(c.Poll(expect, False)).event.value == b"\x07"


def test_a_fork_is_not_taken_for_that_of_a_new_run_with_its_sources_id(journal):
    source = running(journal, "a")
    fork = journal.do(c.Fork("", "a", 1, "f", "first")).run
    complete_and_prune(journal, source)
    journal.submit("a")
    with pytest.raises(Refused, match="already exists"):
        journal.do(c.Fork("", "a", 1, "f", "second"))
    assert shapes.source_of(journal.store, fork) is None


def test_a_fork_of_a_child_draws_on_its_ancestors_budget_which_a_person_can_lift(journal):
    parent = running(journal, "p")
    append(journal, parent, Event("budget_set", info=info(declared={"max_tokens": 100}, edited=[])))
    child = spawn(journal, parent)
    fork = journal.claim(journal.do(c.Fork("", child.id, 1, "f", "nonce")).run.number)
    call = c.Reserve(fork.number, 1, "1", "agent.turn", budget.CostBound(500, 1, 1, None, None))
    with pytest.raises(Refused, match="max_tokens of run 'p' is 100"):
        journal.do(call)
    leave(journal, parent, Event("run_completed"))
    journal.do(c.Resume("", "f", caps={"max_tokens": 1000}))
    journal.do(call)
    assert journal.store.run(parent.number).descendants == {"reserved_tokens": 501}


def lost_race():
    return [
        Event("approval_requested", "1.1.1", "pay"),
        Event("approval_requested", "10.1", "pay"),
        Event("step_completed", "1", "ctx.race", info=info(winner=0)),
    ]


def test_a_race_closes_its_losers_requests_and_no_others(journal):
    run = running(journal, "a")
    append(journal, run, *lost_race())
    assert list(journal.store.run(run.number).asking) == ["10.1"]


def test_a_losers_request_that_format_1_left_open_does_not_hold_a_run(journal):
    run = running(journal, "a")
    as_format_1(journal, run, *lost_race())
    park(journal, run, "approval")
    shown = shapes.run_details(journal.store, journal.store.run(run.number), "parked")
    assert [call["step"] for call in shown["approvals"]] == ["10.1"]
    assert journal.do(c.Approve("", "a", None, True)).run.status == "queued"


def test_a_late_resolve_does_not_answer_a_later_try(journal):
    def cut_off(*kinds):
        run = journal.claim(number)
        seq = append(journal, run, *(Event(kind, "1", "mail") for kind in kinds))
        park(journal, run, "in_doubt")
        return seq

    number = journal.submit("a").number
    first = cut_off("step_started", "step_in_doubt")
    journal.do(c.Resume("", "a"))
    cut_off("step_in_doubt")  # The same doubt, so the first seq still names it.
    journal.do(c.Resolve("", "a", None, "retry", seq=first))
    second = cut_off("step_started", "step_in_doubt")
    for seq, complaint in [(first, "already been answered"), (1, "not that"), (999, "not that")]:
        with pytest.raises(Refused, match=complaint):
            journal.do(c.Resolve("", "a", None, "retry", seq=seq))
    assert journal.do(c.Resolve("", "a", None, "retry", seq=second)).run.status == "queued"


@pytest.mark.parametrize(
    ("chosen", "caps"), [(500, [500, 900, None, 500, 200]), (50, [50, 50, 50, 50, 200])]
)
def test_a_persons_cap_holds_for_later_budgets_until_the_code_is_edited(chosen, caps):
    origin = {"user": "", "id": "a", "actor": "", "code": CODE, "seed": "", "nonce": ""}
    run, found = Run(**origin, declared={"max_tokens": 100}, caps={"max_tokens": chosen}), []
    for cap, edited in [(200, []), (900, []), (None, []), (100, []), (200, ["max_tokens"])]:
        run = rules.with_budget(
            run, budget.redeclared(run, {"max_tokens": cap} if cap else {}, edited)
        )
        found.append(run.caps.get("max_tokens"))
    assert found == caps
