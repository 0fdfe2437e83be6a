"""`ctx.step`, `ctx.scope`, `ctx.model_call` and `@actor(budget=)`, on trio and on asyncio."""

import asyncio
from dataclasses import dataclass
from types import SimpleNamespace

import anyio
import pytest

from actors import (
    Done,
    OutcomeUnknown,
    RunFailed,
    RunParked,
    ToolError,
    actor,
    idempotency_key,
    tool,
)
from actors._engine.model_call import ModelCall
from actors.agent import Agent, Budget, Price, Usage
from chaos import Simulation
from chaos.mock import tool_use


@pytest.fixture
def sim():
    with Simulation(replay_every_step=True) as simulation:
        yield simulation


@pytest.fixture(params=[False, True], ids=["trio", "asyncio"])
def play(request, sim):
    def play(body, budget=None):
        return sim.run(actor(body, asyncio=request.param, budget=budget), id="run")

    return play


@dataclass
class Receipt:
    cents: int


def test_a_step_is_any_function_and_its_result_has_its_type(play, sim):
    calls = []

    class Till:
        async def charge(self, cents):
            await anyio.sleep(1)
            calls.append(cents)
            return Receipt(cents)

    async def body(ctx):
        till = Till()
        with ctx.scope("order 7.a"):
            paid = await ctx.step("pay", till.charge, args={"cents": 5}, returns=Receipt)
            again = await ctx.step("pay", lambda: till.charge(6), returns=Receipt, name="tip")
        return [paid == Receipt(5), again.cents, await ctx.step("key", idempotency_key) != ""]

    assert (play(body), calls) == ([True, 6, True], [5, 6])
    started = [event for event in sim.log("run") if event["kind"] == "step_started"]
    assert [(x["name"], x["value"]) for x in started[:2]] == [("pay", {"cents": 5}), ("tip", {})]
    assert "order%207%2Ea/pay" in started[0]["step"]


def test_an_approver_sees_the_args_and_a_hook_gets_them(play, sim):
    def refund(cents):
        raise OutcomeUnknown("the line went dead")

    async def body(ctx):
        return await ctx.step(
            "refund", refund, args={"cents": 5}, approval=True, reconcile=lambda cents: Done(cents)
        )

    with pytest.raises(RunParked):
        play(body)
    assert sim.show("run")["approvals"][0]["arguments"] == {"cents": 5}
    sim.approve("run")
    assert sim.wait("run") == 5


@pytest.mark.parametrize(
    ("step", "cause"),
    [
        (lambda ctx: ctx.step("nap", anyio.sleep(1)), "pass it uncalled"),
        (lambda ctx: ctx.step("", print), "a step's key"),
        (lambda ctx: ctx.step("say", print, args=["hi"]), "a dict by name"),
        (lambda ctx: ctx.step("say", print, aproval=True), "did you mean 'approval'"),
    ],
)
def test_a_step_that_is_misused_names_the_cause(play, step, cause):
    async def body(ctx):
        await step(ctx)

    with pytest.raises(RunFailed, match=cause):
        play(body)


def ask(ctx, fn, **options):
    options = {
        "model": "mine", "max_input_tokens": 1000, "max_tokens": 2000, "price": Price(1000, 2000),
        "usage": lambda output: Usage(input_tokens=100, output_tokens=output),
    } | options  # fmt: skip
    return ctx.model_call("ask", fn, **options)


def test_model_calls_are_billed_shrunk_and_stopped_by_the_actors_budget(play, sim):
    granted = []

    async def reply(max_tokens):
        granted.append(max_tokens)
        return max_tokens

    async def body(ctx):
        return [await ask(ctx, reply) for _ in range(3)]

    with pytest.raises(RunParked, match="budget"):
        play(body, Budget(max_tokens=4000))
    assert granted == [2000, 900]
    assert sim.show("run")["usage"]["cost_usd"] == pytest.approx(0.2 + 2900 * 0.002)
    assert sim.resume("run", max_tokens=10_000) == [2000, 900, 2000]


def test_a_listed_model_needs_no_price(play, sim):
    async def body(ctx):
        await ask(ctx, lambda _: 1000, model="claude-opus-4-7", price=None, provider="anthropic")

    play(body, Budget(max_cost_usd=1))
    assert sim.show("run")["usage"]["cost_usd"] == pytest.approx((100 * 5 + 1000 * 25) / 1e6)


class Refusal(Exception):
    def __init__(self, status):
        self.response = SimpleNamespace(status_code=status, headers={"retry-after": "30"})


@pytest.mark.parametrize(("error", "tokens"), [(Refusal(429), 0), (Refusal(200), 3000)])
def test_a_call_that_raises_is_free_only_if_it_was_refused(play, sim, error, tokens):
    def fail(_):
        raise error

    async def body(ctx):
        with pytest.raises(ToolError, match="Refusal"):
            await ask(ctx, fail)

    play(body)
    assert sim.show("run")["usage"]["tokens"] == tokens


def test_a_reply_that_counts_no_token_costs_its_reserve(play, sim):
    async def body(ctx):
        await ask(ctx, lambda _: 1, usage=lambda _: Usage())

    play(body)
    assert sim.show("run")["usage"]["tokens"] == 3000


def test_an_adapters_call_waits_durably_and_then_raises_its_own_error(play, sim):
    times = []

    def fail(_):
        times.append(None)
        raise Refusal(529)

    call = ModelCall(
        fail, "mine", 1, 1, Usage, retries=2, dump_error=lambda _: 529, load_error=Refusal
    )

    async def body(ctx):
        with pytest.raises(Refusal):
            await call.run(ctx._line, "ask")

    began = sim.now
    play(body)
    assert (len(times), (sim.now - began).seconds) == (3, 60)


def test_a_timeout_cuts_a_model_call_off_at_its_reserve(sim):
    @actor(asyncio=True)
    async def body(ctx):
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(ask(ctx, lambda _: asyncio.sleep(1000)), 5)
        return await ask(ctx, lambda _: 7)

    began = sim.now
    assert sim.run(body, id="run") == 7
    assert (sim.now - began).seconds < 10
    assert sim.show("run")["usage"]["tokens"] == 3000 + 107


def test_an_agent_converses_in_an_asyncio_body_and_its_tools_share_the_loop():
    loops = []

    @tool
    async def look() -> str:
        loops.append(asyncio.get_running_loop())
        return "seen"

    @actor
    async def helper(ctx) -> str:
        return "helped"

    agent = Agent(model="claude-opus-4-7", tools=[look, helper], name="clerk")

    @actor(asyncio=True)
    async def body(ctx):
        said = await asyncio.gather(agent.converse(ctx, "a"), agent.converse(ctx, "b"))
        return [each.output for each in said]

    def script(request):
        calls = [tool_use("look"), tool_use("helper")]
        return f"{request.prompt} {[x['text'] for x in request.results]}" if request.turn else calls

    with Simulation(model=script, replay_every_step=True) as sim:
        assert sim.run(body) == [f"{prompt} ['seen', 'helped']" for prompt in "ab"]
    assert len(loops) == 2
