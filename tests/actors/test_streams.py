"""What a run's stream holds, and what a reader gets from each of its cursors."""

import asyncio
import threading

import pytest

from actors import Approval, Done, RunFailed, RunParked, UsageError, actor, current_run, tool
from actors.agent import Agent
from chaos import Simulation
from chaos.mock import Fault, Reply, tool_use

LONG = "Your order left the warehouse on Monday. Zo\u00eb will bring it \U0001f69a. " * 4


@tool(idempotent=True)
def look_up(order: str) -> str:
    current_run().emit({"looking": order})
    return "shipped"


@tool(approval=Approval())
def refund(order: str) -> str:
    raise ValueError("too late")


def agent(**options):
    return Agent("Help.", model="claude-sonnet-4-5", tools=[look_up, refund], **options)


def said(items, *left_out):
    return [(x["kind"], x["value"]) for x in items if x["kind"] not in ("status", *left_out)]


def until(stream, kind):
    items = []
    while not items or items[-1]["kind"] != kind:
        items.append(next(stream))
    return items


def emitted(sim, id="r"):
    return [item["value"] for item in sim.stream(id) if item["kind"] == "emit"]


@pytest.fixture(params=[False, True], ids=["live", "replayed"])
def replayed(request):
    return request.param


def test_a_stream_has_an_agents_replies_calls_and_approvals_in_order(replayed):
    script = [
        ["I will look.", tool_use("look_up", order="A")],
        tool_use("refund", order="A"),
        "No.",
    ]
    with Simulation(model=script, replay_every_step=replayed) as sim:
        with pytest.raises(RunParked):
            sim.run(agent(), {"prompt": "hi"}, id="r")
        sim.approve("r")
        items = list(sim.stream("r"))
    first, second = {"step": "2.0", "name": "look_up"}, {"step": "3.0", "name": "refund"}
    assert said(items) == [
        ("text", "I will look."),
        ("reply", "I will look."),
        ("tool_started", {**first, "arguments": {"order": "A"}}),
        ("emit", {"looking": "A"}),
        ("tool_finished", {**first, "result": "shipped", "error": None}),
        ("approval", {**second, "arguments": {"order": "A"}, "deadline": None}),
        ("tool_started", {**second, "arguments": {"order": "A"}}),
        ("tool_finished", {**second, "result": None, "error": "ValueError: too late"}),
        ("text", "No."),
        ("reply", "No."),
    ]
    statuses = [item["value"] for item in items if item["kind"] == "status"]
    assert {"status": "parked", "reason": "approval"} in statuses
    assert items[-1]["value"] == {"status": "completed", "reason": None}


def test_every_cursor_goes_on_with_exactly_the_items_after_it():
    with Simulation(model=[["One.", tool_use("look_up", order="A")], "Two."]) as sim:
        sim.run(agent(), {"prompt": "hi"}, id="r")
        items = list(sim.stream("r"))
        assert len({item["cursor"] for item in items}) == len(items)
        for index, item in enumerate(items):
            assert list(sim.stream("r", item["cursor"])) == items[index + 1 :]


def test_a_reader_gets_text_before_the_reply_is_recorded_and_then_only_the_rest():
    with Simulation(model=[Reply(LONG, pause=(go := threading.Event()))]) as sim:
        stream = sim.stream(sim.start(agent(), {"prompt": "hi"}, id="r"))
        start = until(stream, "text")[-1]
        assert 0 < len(start["value"]) < len(LONG)
        go.set()
        rest = LONG.removeprefix(start["value"])
        assert said(stream) == [("text", rest), ("reply", LONG)]
        back = list(sim.stream("r", start["cursor"]))
        assert said(back) == [("reset", None), ("text", LONG), ("reply", LONG)]
        assert {item["step"] for item in back[:3]} == {start["step"]}
        for index, item in enumerate(back):
            assert list(sim.stream("r", item["cursor"])) == back[index + 1 :]
        with sim._reader.reading() as store:
            assert list(store.execute("SELECT * FROM pieces")) == []


def test_the_text_of_a_call_that_is_cut_off_is_reset():
    with Simulation(model=[Reply(LONG, pause=(go := threading.Event()))]) as sim:
        stream = sim.stream(sim.start(agent(), {"prompt": "hi"}, id="r"))
        start = until(stream, "text")[-1]
        sim._call(lambda: kill_actors(sim))
        assert said(again := until(stream, "text")) == [("reset", None), ("text", start["value"])]
        assert again[-1]["cursor"] != start["cursor"]
        go.set()
        assert said(stream, "text") == [("reply", LONG)]


async def kill_actors(sim):
    for process in list(sim._world.launcher.live):
        process.kill()


def test_a_failed_try_gives_no_reply():
    with Simulation(model=[Reply(LONG, faults=[Fault.drop()])]) as sim:
        stream = sim.stream(sim.start(agent(), {"prompt": "hi"}))
        assert said(stream) == [("text", LONG), ("reply", LONG)]


@pytest.mark.parametrize("on_asyncio", [False, True])
def test_emits_come_once_and_in_order_through_loops_and_replays(replayed, on_asyncio):
    async def body(ctx):
        async def lap(inner, count: int):
            ctx.emit(count)
            await inner.sleep(60)
            current_run().emit(-count)
            inner.publish("laps", count)
            return Done(count) if count == 3 else count + 1

        ctx.emit("a")
        ctx.emit("a")
        await ctx.iterate(lap, 1)
        ctx.publish("done", True)

    with Simulation(replay_every_step=replayed) as sim:
        sim.run(actor(body, asyncio=on_asyncio), id="r")
        assert emitted(sim) == ["a", "a", 1, -1, 2, -2, 3, -3]
        assert sim.show("r")["published"] == {"laps": 3, "done": True}
        assert sim.verify()["problems"] == []


def test_a_fork_has_what_was_published_at_its_point():
    @actor
    async def body(ctx):
        async def lap(ctx, count: int):
            ctx.publish(f"lap {count}", count)
            ctx.publish("last", count)
            await ctx.receive()
            return count + 1

        await ctx.iterate(lap, 1)

    with Simulation() as sim:
        sim.start(body, id="r")
        for _ in range(3):
            sim.send("r", "go")
        sim.fork("r", at=sim.checkpoints("r")[1]["seq"], new_id="f")
        assert sim.show("f")["published"] == {"lap 1": 1, "lap 2": 2, "lap 3": 3, "last": 3}


def test_a_publish_that_an_edit_adds_does_not_replace_a_later_value():
    edited = []

    @actor
    async def body(ctx):
        if edited:
            ctx.publish("stage", "early")
            ctx.publish("new", 1)
        await ctx.sleep(60)
        ctx.publish("stage", "late")
        await ctx.sleep(60)
        await ctx.receive()

    with Simulation() as sim:
        sim.start(body, id="r")
        sim.advance(200)
        edited.append(True)
        sim.send("r", "go")
        assert sim.show("r")["published"] == {"stage": "late", "new": 1}


def test_more_emits_than_may_be_unsent_all_arrive(monkeypatch):
    monkeypatch.setattr("actors._common.limits.UNSENT_EVENTS", 10)

    @actor
    async def body(ctx):
        for count in range(1200):
            ctx.emit(count)

    with Simulation() as sim:
        sim.run(body, id="r")
        assert emitted(sim) == list(range(1200))


def test_an_asyncio_tool_can_emit():
    @tool(asyncio=True)
    async def work():
        for count in range(3):
            await asyncio.sleep(0)
            current_run().emit(count)

    async def body(ctx):
        await ctx.call(work)

    with Simulation() as sim:
        sim.run(actor(body), id="r")
        assert emitted(sim) == [0, 1, 2]


@pytest.mark.parametrize(
    ("use", "problem"),
    [
        (lambda ctx: ctx.emit(object()), "ctx.emit: .*object"),
        (lambda ctx: ctx.publish("", 1), "a published name"),
        (lambda ctx: [ctx.publish(str(n), n) for n in range(257)], "256 names, and '256'"),
    ],
)
def test_what_cannot_be_reported_is_refused(use, problem):
    async def body(ctx):
        use(ctx)

    with Simulation() as sim, pytest.raises(RunFailed, match=problem):
        sim.run(actor(body))


def test_a_wrong_cursor_is_refused():
    async def body(ctx):
        ctx.emit(1)

    with Simulation() as sim:
        sim.run(actor(body), id="r")
        cursor = next(sim.stream("r"))["cursor"]
        for wrong in ("", "12", cursor[:-3], 7, "é"):
            with pytest.raises(UsageError, match="must be the cursor"):
                sim.stream("r", wrong)
        with pytest.raises(UsageError, match="also takes"):
            sim.stream("r", also=["text"])
        sim.prune(older_than=0)
        sim.run(actor(body), id="r")
        with pytest.raises(UsageError, match="of a pruned one"):
            sim.stream("r", cursor)


def test_a_request_that_loses_its_race_is_closed_in_the_stream():
    @actor
    async def impatient(ctx):
        await ctx.race(lambda ctx: ctx.call(refund, "A-17"), lambda ctx: ctx.sleep(1))

    with Simulation() as sim:
        sim.start(impatient, id="r")
        sim.advance(2)
        (_, asked), (kind, closed) = said(sim.stream("r"))
    assert (kind, closed["step"], closed["name"]) == ("tool_finished", asked["step"], "refund")
    assert closed["error"].startswith("Withdrawn")
