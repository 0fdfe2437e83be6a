"""How spans, the dashboard and the commands show named steps, cancellations and `ctx.model_call`."""

import asyncio
import contextlib
import shlex

import pytest

from actors import OutcomeUnknown, RunParked, ToolError, actor, current_context, current_run
from actors._engine.model_call import ModelCall
from actors._journal.core import details
from actors._journal.core.events import Event
from actors.agent import Agent, Price, Usage
from chaos import Simulation
from chaos.mock import MockAnthropic
from supervisor._cli.show import _log_line
from supervisor._dashboard import conversation, timeline
from supervisor._dashboard.exchanges import Exchanges
from supervisor._dashboard.parameters import RunQuery
from supervisor._telemetry.spans import ExportState, Tracer
from supervisor._views.repeats import effects


async def hang(*_):
    await asyncio.Event().wait()


def ask(key, fn=lambda _: ["SECRET"], shown=None, provider=None):
    used = Usage(input_tokens=100, output_tokens=10)
    call = ModelCall(
        fn, key, 200, 20, lambda _: used, provider=provider, price=Price(10, 50),
        shown=shown and (lambda _: shown),
    )  # fmt: skip
    return call.run(current_context()._line, key)


async def pay(cents):
    await asyncio.sleep(2)
    return "paid"


@actor(asyncio=True)
async def shop(ctx):
    calls = [("pay", '{"cents": 5}'), ("look", "{}")]
    with ctx.scope("shop"):
        await ask(
            "big", shown=details.Exchange("clerk", "Buy tea.", "On it.", calls), provider="aws"
        )
        await asyncio.gather(
            ctx.step("pay", pay, args={"cents": 5}),
            ctx.step("look", lambda: asyncio.sleep(3, "tea"), idempotent=True),
        )
        for step in (
            lambda: ctx.step("pay", pay, args={"cents": 6}),
            lambda: ctx.step("slow", hang, idempotent=True),
            lambda: ask("hung", hang),
        ):
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(step(), 1)
    with contextlib.suppress(ToolError):
        await ask("broken", lambda _: 1 / 0)
    await ask("small")


@pytest.fixture(scope="module")
def sim():
    with MockAnthropic(["Hello."]) as mock, Simulation(model=mock) as simulation:
        simulation.run(shop, id="shop")
        yield simulation


def talk(sim, id):
    return conversation.page(sim._address, RunQuery(id=id))["items"]


def test_each_model_call_has_a_span_with_its_own_model_and_the_costs_add_up(sim):
    with sim._reader.reading_run("shop") as (_, run):
        tracer = Tracer(run, None, ExportState(), reply_of=pytest.fail)
    spans = list(tracer.take(sim._reader.events("shop")))
    keys = ("gen_ai.provider.name", "error.type", "perdure.cancelled")
    assert [(x.name, *map(x.attributes.get, keys)) for x in spans] == [
        ("chat big", "aws.bedrock", None, None),
        ("execute_tool pay", None, None, None),
        ("execute_tool look", None, None, None),
        ("execute_tool pay", None, None, None),
        ("execute_tool slow", None, None, True),
        ("chat", None, None, True),
        ("chat", None, "ZeroDivisionError", None),
        ("chat small", None, None, None),
        ("attempt", None, None, None),
        ("invoke_agent shop", "aws.bedrock", None, None),
    ]
    big, _, look, *_ = spans
    assert (big.attributes["gen_ai.usage.input_tokens"], look.start) == (100, big.end)
    cost = sum(x.attributes.get("perdure.cost_usd", 0) for x in spans[:-1])
    assert cost == pytest.approx(sim.show("shop")["usage"]["cost_usd"])
    assert "SECRET" not in str(spans) and "tea" not in str(spans)


def test_the_conversation_has_prompts_replies_tools_and_costs(sim):
    items = talk(sim, "shop")
    assert [(x["role"], [part["label"] for part in x["parts"]]) for x in items] == [
        ("user", ["text"]),
        ("assistant", ["text", "pay", "look"]),
        ("tools", ["result of pay"]),
        ("tools", ["result of look"]),
        ("tools", ["result of pay"]),
        ("tools", ["slow cancelled"]),
        ("assistant", ["model call cancelled"]),
        ("assistant", ["model call failed"]),
        ("assistant", ["reply"]),
    ]
    assert (items[1]["about"], items[-1]["about"]) == (["clerk", "big"], ["small"])
    cost = sum(x["bill"]["cost_usd"] for x in items if x.get("bill"))
    assert cost == pytest.approx(sim.show("shop")["usage"]["cost_usd"])

    sim.wait(fork := sim.fork("shop", at=sim.show("shop")["events"])["id"])
    assert [x.get("bill") for x in talk(sim, fork)] == [None] * len(items)


def test_a_call_that_a_crash_cut_off_is_in_the_conversation_at_its_reserve():
    began = details.ModelStarted({"tokens": 9, "cost_usd": 0.5}, 5).event("0.m.1", "ctx.model_call")
    exchanges = Exchanges(copied=-1)
    list(exchanges.watch([began, Event("attempt_started"), Event("attempt_started")]))
    assert [x["bill"] for _, x in exchanges.messages] == [{"tokens": 9, "cost_usd": 0.5}]


def test_an_agent_s_conversation_stands_among_the_other_model_calls(sim):
    agent = Agent(model="claude-opus-4-7")

    @actor
    async def both(ctx):
        await ask("before")
        await agent.converse(ctx, "Hi.")
        await ask("after")

    sim.run(both, id="both")
    found = [x.get("about") or x["parts"][0]["text"] for x in talk(sim, "both")]
    assert found == [["before"], "Hi.", "Hello.", ["after"]]


def test_the_log_and_the_timeline_say_what_happened(sim):
    text = "\n".join(map(_log_line, sim._reader.events("shop")))
    assert "(step 0.shop/big.1) big, 110 tokens, $0.0015: On it. [calls pay, look]\n" in text
    assert "pay (step 0.shop/pay~2.1) its task was cancelled, but the outcome stands\n" in text
    assert "timers_fired     1 asyncio timer\n" in text
    items = timeline.page(sim._address, RunQuery(id="shop"))["items"]
    assert [x["step"] for x in items if x["cancelled"]] == ["0.shop/slow.1", "0.shop/hung.1"]


def test_a_fork_warns_of_a_cancelled_step_that_took_effect(sim):
    ends = [
        x["seq"] for x in sim.log("shop") if (x["kind"], x["name"]) == ("step_completed", "pay")
    ]
    repeats = [[x["arguments"] for x in effects(sim._reader, "shop", at)] for at in (1, *ends)]
    assert repeats == [[{"cents": 5}, {"cents": 6}], [{"cents": 6}], []]


def test_suggested_commands_quote_a_key_that_a_shell_might_expand(sim):
    async def unknown():
        await asyncio.sleep(1)
        raise OutcomeUnknown

    @actor(asyncio=True)
    async def twice(ctx):
        await asyncio.gather(ctx.step("a b", unknown), ctx.step("a b", unknown))

    with pytest.raises(RunParked):
        sim.run(twice, id="twice")
    commands = [x["command"] for x in sim._reader.show("twice")["next"] if "--step" in x["command"]]
    assert {shlex.split(x)[4] for x in commands} == {"0.a%20b.1", "0.a%20b~2.1"}
    assert sum("--step '0.a%20b~2.1' " in x for x in commands) == 2

    named = "0.a%20b~2.1" if "~2" in sim.show("twice")["detail"] else "0.a%20b.1"
    sim.resolve("twice", step=named, done=1)
    assert sim.show("twice")["next"][0]["when"].startswith("if step 0.a%20b")  # Not "if it did".


def test_what_a_tool_emits_does_not_move_the_start_of_its_span():
    async def work():
        await asyncio.sleep(2)
        current_run().emit("halfway")
        await asyncio.sleep(2)

    @actor(asyncio=True)
    async def worker(ctx):
        await ctx.step("work", work, idempotent=True)

    with Simulation() as sim:
        sim.run(worker, id="w")
        with sim._reader.reading_run("w") as (_, run):
            tracer = Tracer(run, None, ExportState(), reply_of=pytest.fail)
        span = next(tracer.take(sim._reader.events("w")))
    assert span.end - span.start == pytest.approx(4, abs=0.1)


def test_a_chats_conversation_goes_on_across_its_checkpoints():
    agent = Agent("Help.", model="claude-opus-4-7", chat=True, name="chat")
    with Simulation(model=MockAnthropic(lambda _: "Yes.")) as sim:
        for turn in range(20):
            sim.send("c", str(turn), start=agent)
        assert any(each["iteration"] is not None for each in sim.checkpoints("c"))
        said = [item["parts"][0]["text"] for item in talk(sim, "c")]
    assert said == [text for turn in range(20) for text in (str(turn), "Yes.")]
