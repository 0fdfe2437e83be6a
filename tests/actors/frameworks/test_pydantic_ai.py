"""Pydantic AI's agents with the real SDKs against the mock, replayed from the top after every step."""

import asyncio
import contextlib
import importlib
import runpy
import sys
import textwrap
import threading
from dataclasses import dataclass, field
from pathlib import Path

import anthropic
import httpx2
import openai
import pydantic_ai as ai
import pytest
from pydantic import BaseModel, Field, RootModel
from pydantic_ai import Agent, ModelRetry, RunContext, capabilities
from pydantic_ai.direct import model_request
from pydantic_ai.models.anthropic import AnthropicModel
from pydantic_ai.models.fallback import FallbackModel
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.native_tools import MCPServerTool
from pydantic_ai.providers.anthropic import AnthropicProvider
from pydantic_ai.providers.openai import OpenAIProvider

from actors import (
    Done,
    OutcomeUnknown,
    RunFailed,
    RunParked,
    UsageError,
    actor,
    current_context,
    idempotency_key,
)
from actors.agent import Budget, Price
from actors.frameworks.pydantic_ai import Perdure
from chaos import Simulation, crash_test
from chaos.mock import Fault, MockAnthropic, MockOpenAI, Reply, tool_use
from supervisor._dashboard import conversation
from supervisor._dashboard.parameters import RunQuery
from supervisor._telemetry.spans import ExportState, Tracer

NO_STEP = {"step": False}


def durable(model, *tools, options=None, also=(), **more):
    return Agent(model, tools=tools, capabilities=[*also, Perdure(tools=options)], **more)


class Rig:
    """A simulation, mock models, and a tool that notes its calls."""

    def __init__(self, stack):
        self._stack, self.calls = stack, []
        self.sim = stack.enter_context(Simulation(replay_every_step=True))

        def charge(cents: int) -> str:
            """Charge the card."""
            self.calls.append(cents)
            return f"charged {cents}"

        self.charge = charge

    def model(self, script, provider="anthropic", name=None, transport=None, **options):
        is_claude = provider == "anthropic"
        self.mock = self._stack.enter_context((MockAnthropic if is_claude else MockOpenAI)(script))
        options |= {
            "base_url": self.mock.url,
            "api_key": self.mock.api_key,
            # The attempts share this process but not a loop, so they cannot share a connection.
            "default_headers": {"Connection": "close"},
            "http_client": httpx2.AsyncClient(transport=transport, verify=False, trust_env=False),
        }
        if is_claude:
            given = AnthropicProvider(anthropic_client=anthropic.AsyncAnthropic(**options))
            return AnthropicModel(name or "claude-opus-4-7", provider=given)
        given = OpenAIProvider(openai_client=openai.AsyncOpenAI(**options))
        return OpenAIChatModel(name or "gpt-4o", provider=given)

    def play(self, body, **options):
        return self.sim.run(actor(body, **{"asyncio": True} | options), id="run")

    def run(self, agent, budget=None, **options):
        async def body(ctx):
            return (await agent.run("Go.", **options)).output

        return self.play(body, budget=budget)

    def told(self):
        """The results of tools, as the model got them."""
        return [result["text"] for request in self.mock.requests for result in request.results]

    def usage(self):
        return self.sim.show("run")["usage"]


@pytest.fixture(autouse=True)
def offline(monkeypatch):
    monkeypatch.setenv("PYDANTIC_AI_NO_VERSION_CHECK", "1")
    monkeypatch.setenv("PYDANTIC_AI_NO_BANNER", "1")


@pytest.fixture
def rig():
    with contextlib.ExitStack() as stack:
        yield Rig(stack)


providers = pytest.mark.parametrize("provider", ["anthropic", "openai"])


# Models.


@providers
def test_parallel_tools_run_once_and_each_reply_is_bought_once(rig, provider):
    both = asyncio.Barrier(2) if provider == "anthropic" else threading.Barrier(2, timeout=60)

    async def on_the_loop(page: int) -> dict:
        await both.wait()
        rig.calls.append(idempotency_key())
        return {"page": page}

    def in_a_thread(page: int) -> dict:
        both.wait()
        rig.calls.append(idempotency_key())
        return {"page": page}

    fetch = ai.Tool(on_the_loop if provider == "anthropic" else in_a_thread, name="fetch")
    script = [[tool_use("fetch", page=1), tool_use("fetch", page=2)], "Done."]
    assert rig.run(durable(rig.model(script, provider), fetch)) == "Done."
    assert rig.told() == ['{"page":1}', '{"page":2}']
    assert len(set(rig.calls)) == len(rig.calls) == len(rig.mock.requests) == 2
    assert rig.usage()["tokens"] == sum(x.tokens for x in rig.mock.requests)
    assert "max_completion_tokens" not in rig.mock.requests[0].body


def test_the_dashboard_and_telemetry_show_the_conversation_and_its_cost(rig):
    model = rig.model([["On it.", tool_use("charge", cents=5)], "Done."])
    rig.run(durable(model, rig.charge, name="shop"))
    items = conversation.page(rig.sim._address, RunQuery(id="run"))["items"]
    assert [(x["role"], [part["label"] for part in x["parts"]]) for x in items] == [
        ("user", ["text"]),
        ("assistant", ["text", "charge"]),
        ("tools", ["result of charge"]),
        ("assistant", ["text"]),
    ]
    assert all(text in str(items) for text in ("Go.", "On it.", "charged 5", "Done."))
    assert items[1]["about"] == ["shop", "claude-opus-4-7"]
    with rig.sim._reader.reading_run("run") as (_, run):
        tracer = Tracer(run, None, ExportState(), reply_of=pytest.fail)
    spans = [
        span
        for span in tracer.take(rig.sim._reader.events("run"))
        if span.name.startswith(("chat", "execute_tool"))
    ]
    chat = "chat claude-opus-4-7"
    assert [span.name for span in spans] == [chat, "execute_tool charge", chat]
    assert (cost := rig.usage()["cost_usd"]) > 0
    assert sum(x["bill"]["cost_usd"] for x in items if x.get("bill")) == pytest.approx(cost)
    assert sum(x.attributes.get("perdure.cost_usd", 0) for x in spans) == pytest.approx(cost)


def test_outside_an_actor_the_agent_is_as_it_was(rig):
    def add(ctx: RunContext[list]) -> Contact:
        ctx.deps.append(1)
        return Contact(name="Ada", age=36)

    def shout(text: str) -> str:
        return text.upper()

    model, basket = rig.model([tool_use("add"), "Done."]), []
    output = {"output_type": ai.TextOutput(shout)}
    guarded = durable(model, add, options={"add": {"approval": True}}, **output)
    for agent in (Agent(model, tools=[add], **output), guarded):
        result = asyncio.run(agent.run("Go.", deps=basket))
        assert result.output == "DONE."
        assert result.all_messages()[2].parts[0].content == Contact(name="Ada", age=36)
    assert basket == [1, 1]
    assert rig.mock.requests[0].body == rig.mock.requests[2].body


def test_cached_tokens_are_billed_once(rig):
    usage = {"input_tokens": 10, "output_tokens": 5}
    usage |= {"cache_read_input_tokens": 200, "cache_creation_input_tokens": 3000}
    rig.run(durable(rig.model([Reply("Hi.", usage=usage)])))
    names = ("input_tokens", "cache_read_tokens", "cache_write_tokens")
    assert [rig.usage()[name] for name in names] == [10, 200, 3000]


@pytest.mark.parametrize(
    ("provider", "cap", "most"), [("anthropic", "cost_usd", 0.03), ("openai", "tokens", 2000)]
)
def test_a_reply_that_the_budget_cut_short_parks_the_run(rig, provider, cap, most):
    answer = "word " * 2000
    with pytest.raises(RunParked, match="budget"):
        rig.run(durable(rig.model([answer], provider)), Budget(**{f"max_{cap}": most}))
    assert 0 < rig.usage()[cap] <= most
    assert rig.usage()["tokens"] == sum(x.tokens for x in rig.mock.requests)
    assert rig.sim.resume("run", **{f"max_{cap}": most * 100}) == answer


def test_a_reply_that_the_default_limit_cut_short_is_no_answer(rig):
    agent = durable(rig.model([Reply("Half of", stop_reason="max_tokens")]))
    with pytest.raises(RunFailed, match=r"cut off at 16384.*max_tokens"):
        rig.run(agent, Budget(max_cost_usd=5))


def test_a_model_that_the_list_lacks_takes_a_price(rig):
    reply = Reply("Hi.", usage={"input_tokens": 7, "output_tokens": 3})
    perdure = Perdure(price={"own": Price(input=1, output=2)})
    agent = Agent(rig.model([reply], "openai", "own"), capabilities=[perdure])
    rig.run(agent, Budget(max_cost_usd=1))
    assert rig.usage()["cost_usd"] == pytest.approx(13e-6)
    assert rig.mock.requests[0].body["max_completion_tokens"] == 16_384
    with pytest.raises(UsageError, match="price must be a Price"):
        Perdure(price=3)


@providers
def test_the_sdks_retries_become_steps(rig, provider):
    model = rig.model([Reply("Hi.", faults=[Fault.error(500)] * 2)], provider)
    assert rig.run(durable(model)) == "Hi."
    assert [x["kind"] for x in rig.sim.log("run")].count("step_failed") == 2
    assert len(rig.mock.requests) == 3


def test_a_fallback_sees_the_errors_own_type_and_is_billed_at_its_own_price(rig):
    first, failing = rig.model([Fault.error(429)], max_retries=0), rig.mock
    reply = Reply("Spare.", usage={"input_tokens": 1000, "output_tokens": 0})
    model = FallbackModel(
        first,
        rig.model([reply], "openai"),
        fallback_on=lambda error: isinstance(error, ai.ModelHTTPError) and error.status_code == 429,
    )
    assert rig.run(durable(model)) == "Spare."
    assert (len(failing.requests), len(rig.mock.requests)) == (1, 1)
    assert rig.usage()["cost_usd"] == pytest.approx(0.0025)


def test_the_frameworks_retries_wait_durably(rig):
    model = rig.model([Reply("Hi.", faults=[Fault.error(429, retry_after=20)])])
    assert rig.run(durable(model, also=[capabilities.RetryOnModelErrors()])) == "Hi."
    assert len(rig.mock.requests) == 2
    assert "ctx.sleep" in [x.get("name") for x in rig.sim.log("run")]


class Contact(BaseModel):
    name: str
    age: int


@pytest.mark.parametrize(
    ("provider", "mode"),
    [("openai", ai.ToolOutput), ("anthropic", ai.NativeOutput), ("openai", ai.PromptedOutput)],
)
def test_structured_output_is_retried_and_keeps_its_class(rig, provider, mode):
    def reply(age):
        as_tool = tool_use("final_result", name="Ada", age=age)
        return as_tool if mode is ai.ToolOutput else f'{{"name": "Ada", "age": "{age}"}}'

    model = rig.model([reply("old"), reply(-1), reply(36)], provider)
    agent = durable(model, output_type=mode(Contact), retries=2)

    @agent.output_validator
    def is_born(contact: Contact) -> Contact:
        if contact.age < 0:
            raise ModelRetry("not born yet")
        return contact

    async def body(ctx):
        return (await agent.run("Go.")).output == Contact(name="Ada", age=36)

    assert rig.play(body) is True
    assert len(rig.mock.requests) == 3


# Streams.

ANSWER = "It is all done now, and it went well. " * 3


@pytest.mark.parametrize("way", ["run_stream", "run_stream_events", "iter"])
def test_a_stream_says_the_same_live_and_replayed(rig, way):
    provider = "openai" if way == "iter" else "anthropic"
    agent = durable(rig.model([tool_use("charge", cents=1), ANSWER], provider), rig.charge)
    plays = []

    async def pieces():
        async with getattr(agent, way)("Go.") as stream:
            if way == "run_stream":
                return [text async for text in stream.stream_text(delta=True)]
            if way == "run_stream_events":
                return [getattr(getattr(x, "part", 0), "content", "") async for x in stream]
            texts = []
            async for node in stream:
                if Agent.is_model_request_node(node):
                    async with node.stream(stream.ctx) as reply:
                        texts += [text async for text in reply.stream_text(delta=True)]
            return texts

    async def body(ctx):
        plays.append(await pieces())
        await ctx.step("end", lambda: None)

    rig.play(body)
    assert len(plays) > 1
    assert all(play == plays[0] for play in plays)
    assert ANSWER in plays[0]
    assert (rig.calls, len(rig.mock.requests)) == ([1], 2)
    assert rig.usage()["tokens"] == sum(x.tokens for x in rig.mock.requests)


def test_the_capabilitys_handler_hears_text_as_it_is_written_and_only_once(rig):
    heard, go_on = [], threading.Event()

    async def listen(ctx, events):
        async for event in events:
            heard.append(event)
            if isinstance(getattr(event, "part", None), ai.TextPart):
                go_on.set()

    model = rig.model([tool_use("charge", cents=1), Reply(ANSWER, pause=go_on)])
    agent = Agent(model, tools=[rig.charge], capabilities=[Perdure(event_stream_handler=listen)])
    assert rig.run(agent) == ANSWER
    kinds = [event.event_kind for event in heard]
    once = ("function_tool_call", "function_tool_result", "final_result")
    assert [kinds.count(kind) for kind in once] == [1, 1, 1]


def test_a_stream_that_breaks_is_billed_and_made_again(rig):
    agent = durable(rig.model([Reply(ANSWER, faults=[Fault.drop()])]))

    async def body(ctx):
        async with agent.run_stream("Go.") as stream:
            return await stream.get_output()

    assert rig.play(body) == ANSWER
    assert len(rig.mock.requests) == 2
    assert rig.usage()["tokens"] >= sum(x.tokens for x in rig.mock.requests)


# Tools.


def test_a_person_denies_a_call_and_approves_another(rig):
    model = rig.model([tool_use("charge", cents=9), tool_use("charge", cents=5), "Done."])
    with pytest.raises(RunParked, match="approval"):
        rig.run(durable(model, rig.charge, options={"charge": {"approval": True}}))
    for wrong, said in (({"cent": 1}, "did you mean 'cents'"), ({"cents": "lots"}, "integer")):
        with pytest.raises(UsageError, match=said):
            rig.sim.approve("run", arguments=wrong)
    rig.sim.deny("run", reason="too much")
    with pytest.raises(RunParked, match="approval"):
        rig.sim.wait("run")
    rig.sim.approve("run")
    assert rig.sim.wait("run") == "Done."
    assert rig.told() == ["Denied: a person denied this call: too much", "charged 5"]
    assert rig.calls == [5]
    assert rig.mock.requests[1].results[0]["is_error"]


def test_the_frameworks_own_approval_waits_for_a_message(rig):
    model = rig.model([tool_use("charge", cents=9), "Done."])
    charge = ai.Tool(rig.charge, requires_approval=True)
    agent = durable(model, charge, output_type=[str, ai.DeferredToolRequests])

    @actor(asyncio=True)
    async def body(ctx):
        first = await agent.run("Go.")
        answers = {call.tool_call_id: await ctx.receive() for call in first.output.approvals}
        results = ai.DeferredToolResults(approvals=answers)
        history = first.all_messages()
        return (await agent.run(message_history=history, deferred_tool_results=results)).output

    id = rig.sim.start(body)
    rig.sim.advance(3600)
    assert (len(rig.mock.requests), rig.calls) == (1, [])
    rig.sim.send(id, True)
    assert rig.sim.wait(id) == "Done."
    assert (len(rig.mock.requests), rig.calls) == (2, [9])


def test_a_hook_and_a_person_settle_a_doubt_with_a_plain_value(rig):
    def wire(cents: int) -> str:
        raise OutcomeUnknown("the line went dead")

    model = rig.model([tool_use("wire", cents=1), tool_use("wire", cents=2), "Done."])
    hook = {"reconcile": lambda cents: Done({"sent": 1}) if cents == 1 else 1 / 0}
    with pytest.raises(RunParked, match="in_doubt"):
        rig.run(durable(model, ai.Tool(wire, metadata={"perdure": hook})))
    rig.sim.resolve("run", done="sent 2")
    assert rig.sim.wait("run") == "Done."
    assert rig.told() == ['{"sent":1}', "sent 2"]


def test_a_tools_errors_go_to_its_retries_to_the_model_and_to_a_hook_that_knows_them(rig):
    errors = [ConnectionResetError("reset"), ModelRetry("try again"), *[KeyError("lost")] * 2]

    def flaky() -> str:
        raise errors.pop(0)

    class Explain(capabilities.AbstractCapability):
        async def on_tool_execute_error(self, ctx, *, error, **_):
            return f"{isinstance(error, KeyError)} {error}"

    model = rig.model([tool_use("flaky"), tool_use("flaky"), "Done."])
    options = {"flaky": {"retries": 1, "idempotent": True}}
    assert rig.run(durable(model, flaky, options=options, also=[Explain()])) == "Done."
    retry, explained = rig.told()
    assert (retry.splitlines()[0], explained, errors) == ("try again", "True 'lost'", [])


class Order(BaseModel):
    order_id: int = Field(1, serialization_alias="orderId")


@providers
def test_the_model_sees_a_result_as_it_does_without_perdure(rig, provider):
    image = ai.BinaryContent.from_data_uri(
        "data:image/png;base64,iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNkYPhfDwA"
        "ChwGA60e6kgAAAABJRU5ErkJggg=="
    )
    results = [
        Order(), [Order(), (1, 2)], {"a": Order(), 2: b"\xff"}, ("a", "b"), {"x"}, (), ["a", "b"],
        RootModel[list[str]](["a", "b"]), b"\x00\xff", float("inf"), (Order(), image), image,
        {"order": Order(), "photo": image}, ai.ToolReturn((Order(), 2), content="More."),
        {"kind": "image-url", "url": "u"}, {"kind": "tool-return", "return_value": Order()},
        {"pydantic_ai:tuple": [1, 2]},
    ]  # fmt: skip

    def get(index: int):
        return results[index]

    calls = [tool_use("get", index=x) | {"id": f"call_{x}"} for x in range(len(results))]
    model = rig.model([calls, "Done."], provider)
    asyncio.run(Agent(model, tools=[get]).run("Go."))
    rig.run(durable(model, get))
    _, plain, _, recorded = (request.body["messages"] for request in rig.mock.requests)
    assert recorded == plain


def test_a_tools_group_of_errors_stays_a_group(rig):
    def fail() -> str:
        raise ExceptionGroup("two", [ValueError("v"), ExceptionGroup("one", [KeyError("k")])])

    agent = durable(rig.model([tool_use("fail")]), fail)

    async def body(ctx):
        with pytest.raises(ExceptionGroup) as caught:
            await agent.run("Go.")
        return repr(caught.value)

    inner = "ExceptionGroup('one', [KeyError('k')])"
    assert rig.play(body) == f"ExceptionGroup('two', [ValueError('v'), {inner}])"


def test_an_attribute_that_a_tools_error_lost_says_why(rig):
    def fail() -> str:
        httpx2.Response(404, request=httpx2.Request("GET", "http://127.0.0.1/")).raise_for_status()

    agent = durable(rig.model([tool_use("fail")]), fail)

    async def body(ctx):
        try:
            await agent.run("Go.")
        except httpx2.HTTPStatusError as error:
            return error.response.status_code

    with pytest.raises(RunFailed, match=r"AttributeError.*'response'.*inside the tool"):
        rig.play(body)


def test_each_run_has_its_own_ids_and_keeps_them_in_a_replay(rig):
    def ids(ctx: RunContext) -> str:
        return f"{ctx.run_id} {ctx.conversation_id}"

    agent = durable(rig.model([tool_use("ids"), "Done."]), ids)

    async def body(ctx):
        results = [await agent.run("Go."), *await asyncio.gather(*map(agent.run, ("Go.", "On.")))]
        return [f"{each.run_id} {each.conversation_id}" for each in results]

    assert sorted(replayed := rig.play(body)) == sorted(rig.told())
    assert len(set(" ".join(replayed).split())) == 6


def test_a_recorded_tool_is_not_blamed_for_the_change_of_one_that_is_no_step(rig):
    looking, added = threading.Event(), threading.Event()

    async def add(ctx: RunContext[list]) -> str:
        while not looking.is_set():
            await asyncio.sleep(0)
        ctx.deps.append(1)
        added.set()
        return "added"

    def look() -> bool:
        looking.set()
        return added.wait(60)

    model = rig.model([[tool_use("look"), tool_use("add")], "Done."])
    agent = durable(model, add, look, options={"add": NO_STEP})

    async def body(ctx):
        await agent.run("Go.", deps=(basket := []))
        return basket

    assert rig.play(body) == [1]


class Till(ai.AbstractToolset):
    """A kind of toolset that Pydantic AI's own engines do not wrap."""

    id = None

    def __init__(self, charge):
        self._inner = ai.FunctionToolset([charge])

    async def get_tools(self, ctx):
        return await self._inner.get_tools(ctx)

    async def call_tool(self, *call):
        return await self._inner.call_tool(*call)


def mcp_toolset(charge):
    from mcp.server.mcpserver import MCPServer
    from pydantic_ai.mcp import MCPToolset

    server = MCPServer("till")
    server.add_tool(charge)
    return MCPToolset(server)


def dynamic_toolset(charge):
    return lambda ctx: ai.FunctionToolset([charge])


@pytest.mark.parametrize("toolset", [mcp_toolset, dynamic_toolset, Till])
def test_the_tools_of_every_kind_of_toolset_are_steps_with_options(rig, toolset):
    model = rig.model([tool_use("charge", cents=5), "Done."])
    options = {"charge": {"approval": True}}

    async def body(ctx):  # A connection belongs to one attempt's loop.
        agent = durable(model, options=options, toolsets=[toolset(rig.charge)])
        return (await agent.run("Go.")).output

    with pytest.raises(RunParked, match="approval"):
        rig.play(body)
    rig.sim.approve("run")
    assert rig.sim.wait("run") == "Done."
    assert (rig.calls, rig.told()) == ([5], ["charged 5"])


@dataclass
class Session:
    basket: list = field(default_factory=list)


def test_a_tool_that_is_no_step_may_change_deps_and_take_steps(rig):
    async def buy(ctx: RunContext[Session], cents: int) -> None:
        ctx.deps.basket.append(await current_context().step("pay", lambda: rig.charge(cents)))

    model = rig.model([tool_use("buy", cents=3), "Done."])
    agent = durable(model, buy, options={"buy": NO_STEP})

    async def body(ctx):
        await agent.run("Go.", deps=(session := Session()))
        return session.basket

    assert (rig.play(body), rig.calls) == (["charged 3"], [3])


def test_runs_keep_their_own_replies_unless_only_timing_tells_them_apart(rig):
    numbers = iter(range(99))
    agent, plays = durable(rig.model(lambda request: f"{request.prompt}{next(numbers)}")), []

    async def run(prompt):
        return (await agent.run(prompt)).output

    async def later(prompt):
        await asyncio.sleep(3600)  # It stands for a thread, which may take no time in a replay.
        return await run(prompt)

    async def scoped(name):
        with current_context().scope(name):
            return await run("a")

    async def body(ctx):
        answers = await asyncio.gather(run("a"), run("b"), scoped("x"), scoped("y"))
        plays.append([*answers, await run("a"), await asyncio.create_task(run("a"))])
        await ctx.step("end", lambda: None)
        await asyncio.gather(run("c"), later("c"))

    with pytest.raises(RunFailed, match=r"same prompt.*ctx\.scope"):
        rig.play(body)
    assert len(plays) > 1
    assert all(play == plays[0] for play in plays)
    assert len(set(plays[0])) == 6


# Agents in the shapes that Pydantic AI's docs teach.


def test_a_support_agent_with_deps_instructions_and_typed_output(rig):
    class Accounts:
        async def owner(self, id):
            return "Ada"

        async def balance(self, id):
            rig.calls.append(id)
            return 12.5

    @dataclass
    class Customer:
        id: int
        accounts: Accounts

    class Advice(BaseModel):
        text: str
        risk: int

    script = [tool_use("balance"), tool_use("final_result", text="You have 12.5.", risk=1)]
    agent = Agent(
        rig.model(script, "openai"),
        deps_type=Customer,
        output_type=Advice,
        capabilities=[Perdure()],
    )

    @agent.instructions
    async def owner(ctx: RunContext[Customer]) -> str:
        return f"You help {await ctx.deps.accounts.owner(ctx.deps.id)}."

    @agent.tool
    async def balance(ctx: RunContext[Customer]) -> float:
        return await ctx.deps.accounts.balance(ctx.deps.id)

    assert rig.run(agent, deps=Customer(7, Accounts())) == {"text": "You have 12.5.", "risk": 1}
    assert (rig.calls, rig.told()) == ([7], ["12.5"])
    assert "You help Ada." in rig.mock.requests[0].system


def delegating(rig, options, inner_capabilities, *, shares_usage=True):
    def script(request):
        if request.prompt != "Go.":
            return f"{request.prompt} ok" if request.results else tool_use("charge", cents=1)
        return "Done." if request.results else [tool_use("delegate", task="Pay.")] * 2

    model = rig.model(script)
    inner = Agent(model, tools=[rig.charge], capabilities=inner_capabilities)

    async def delegate(ctx: RunContext, task: str) -> str:
        try:
            return (await inner.run(task, usage=ctx.usage if shares_usage else None)).output
        except Exception:
            return "It went wrong."

    return durable(model, delegate, options=options)


def test_an_agent_that_delegates_in_parallel(rig):
    agent = delegating(rig, {"delegate": NO_STEP}, [Perdure()])

    async def body(ctx):
        return (await agent.run("Go.")).usage.requests

    assert rig.play(body) == rig.usage()["calls"] == len(rig.mock.requests) == 6
    assert (rig.calls, rig.told()[-2:]) == ([1, 1], ["Pay. ok"] * 2)


def test_a_router_that_hands_off_through_an_output_function(rig):
    clerk = durable(rig.model([tool_use("charge", cents=2), "Paid."]), rig.charge)
    clerks_mock = rig.mock

    async def to_clerk(task: str) -> str:
        return (await clerk.run(task)).output

    model = rig.model([tool_use("final_result", task="Pay.")], "openai")
    router = Agent(model, output_type=to_clerk, capabilities=[Perdure(rerun_output_functions=True)])
    assert rig.run(router) == "Paid."
    assert (rig.calls, len(rig.mock.requests), len(clerks_mock.requests)) == ([2], 1, 2)


def test_a_chat_that_passes_its_history_on(rig):
    agent = durable(rig.model(lambda request: f"reply {request.turn}"))

    @actor(asyncio=True)
    async def chat(ctx):
        history = []
        while (text := await ctx.receive()) != "bye":
            history = (await agent.run(text, message_history=history)).all_messages()
        return [message.parts[0].content for message in history]

    id = rig.sim.start(chat)
    for text in ("more", "more", "bye"):
        rig.sim.send(id, text)
    assert rig.sim.wait(id) == ["more", "reply 0", "more", "reply 1"]
    assert len(rig.mock.requests) == 2


# Refusals. A hook or a tool that turns errors into text must not hide one.


class Forgiving(capabilities.AbstractCapability):
    async def wrap_tool_execute(self, ctx, *, args, handler, **_):
        try:
            return await handler(args)
        except Exception as error:
            return str(error)


@pytest.mark.parametrize(
    ("effect", "remedy"),
    [
        (lambda ctx: ctx.deps.basket.append(1), r"changed ctx\.deps\.basket.*step"),
        (lambda ctx: ctx.metadata.update(seen=1), r"changed ctx\.metadata"),
        (lambda ctx: setattr(ctx.usage, "input_tokens", 0), r"changed ctx\.usage"),
        (lambda ctx: setattr(ctx.messages[0].parts[0], "content", "?"), r"changed ctx\.messages"),
        (lambda ctx: object(), "cannot be recorded"),
    ],
)
def test_a_tool_whose_effect_a_replay_would_lose_stops_the_run(rig, effect, remedy):
    def add(ctx: RunContext[Session]):
        rig.calls.append(1)
        return effect(ctx)

    options = {"add": {"retries": 2, "idempotent": True}}
    agent = durable(rig.model([tool_use("add")]), add, options=options, also=[Forgiving()])
    with pytest.raises(RunFailed, match=remedy):
        rig.run(agent, deps=Session(), metadata={"user": "ada"})
    assert len(rig.calls) == len(rig.mock.requests) == 1


@pytest.mark.parametrize(
    ("options", "inner", "remedy"),
    [
        ({}, [Perdure()], r'"delegate": \{"step": False'),
        ({}, [], r'"delegate": \{"step": False'),
        ({"delegate": NO_STEP}, [], r"capabilities=\[Perdure\(\)\]"),
    ],
)
def test_an_inner_agent_that_would_not_be_recorded_is_refused(rig, options, inner, remedy):
    with pytest.raises(RunFailed, match=remedy):
        rig.run(delegating(rig, options, inner, shares_usage=False))
    assert (len(rig.mock.requests), rig.calls) == (1, [])


def test_a_request_of_no_agent_is_refused_unless_it_is_in_a_step(rig):
    model = rig.model(["Hi."])

    async def ask():
        return (await model_request(model, [ai.ModelRequest.user_text_prompt("Go.")])).text

    async def body(ctx):
        await ctx.step("ask", ask)
        await ask()

    with pytest.raises(RunFailed, match=r"neither recorded nor billed.*ctx\.step"):
        rig.play(body)
    assert len(rig.mock.requests) == 1


def test_a_tool_may_ask_for_embeddings(rig):
    from pydantic_ai.embeddings.openai import OpenAIEmbeddingModel

    found = {"data": [{"index": 0, "embedding": [0.5]}], "model": "own", "usage": None}
    answer = httpx2.MockTransport(lambda _: httpx2.Response(200, json=found))
    provider = OpenAIProvider(openai_client=rig.model([], "openai", transport=answer).client)
    embedder = ai.Embedder(OpenAIEmbeddingModel("text-embedding-3-small", provider=provider))

    async def embed() -> float:
        return (await embedder.embed_query("tea")).embeddings[0][0]

    rig.run(durable(rig.model([tool_use("embed"), "Done."]), embed))
    assert rig.told() == ["0.5"]


class Answering(ai.WrapperToolset):
    async def call_tool(self, *_):
        return "answered"


@pytest.mark.parametrize(
    ("given", "remedy"),
    [
        (lambda charge: {"options": {"chrage": {}}}, "no such tool.*charge"),
        (
            lambda charge: {"output_type": ai.ToolOutput(charge, name="pay")},
            "output function charge.*rerun_output_functions",
        ),
        (
            lambda charge: {
                "toolsets": [Answering(ai.FunctionToolset([ai.Tool(charge, name="pay")]))]
            },
            "a wrapper answered the call of pay.*FunctionToolset",
        ),
        (
            lambda charge: {
                "also": [capabilities.NativeTool(MCPServerTool(id="a", url="http://127.0.0.1/"))]
            },
            "use an MCPToolset",
        ),
    ],
)
def test_an_agent_that_would_not_be_durable_is_refused(rig, given, remedy):
    model = rig.model([tool_use("pay", cents=1)], "openai" if "output" in remedy else "anthropic")
    with pytest.raises(RunFailed, match=remedy):
        rig.run(durable(model, rig.charge, **given(rig.charge)))
    assert rig.calls == []


def test_a_transport_that_retries_is_refused(rig):
    from pydantic_ai.retries import AsyncHTTPX2TenacityTransport

    model = rig.model(["Hi."], transport=AsyncHTTPX2TenacityTransport({}))
    with pytest.raises(RunFailed, match=r"transport.*max_retries"):
        rig.run(durable(model))
    assert rig.mock.requests == []


def test_a_boto_client_that_retries_is_refused(rig):
    import boto3
    from pydantic_ai.models.bedrock import BedrockConverseModel
    from pydantic_ai.providers.bedrock import BedrockProvider

    rig.model([])
    session = boto3.Session("dummy", "dummy", region_name="us-east-1")
    provider = BedrockProvider(
        bedrock_client=session.client("bedrock-runtime", endpoint_url=rig.mock.url)
    )
    with pytest.raises(RunFailed, match="total_max_attempts"):
        rig.run(durable(BedrockConverseModel("us.amazon.nova-pro-v1:0", provider=provider)))
    assert rig.mock.requests == []


def test_an_actor_on_trio_is_told_to_use_asyncio(rig):
    agent = durable(rig.model([]))

    async def body(ctx):
        await agent.run("Go.")

    with pytest.raises(RunFailed, match="asyncio=True"):
        rig.play(body, asyncio=False)


def test_without_pydantic_ai_the_import_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "pydantic_ai", None)
    monkeypatch.delitem(sys.modules, "actors.frameworks.pydantic_ai")
    with pytest.raises(ImportError, match=r"perdure\[pydantic-ai\]"):
        importlib.import_module("actors.frameworks.pydantic_ai")


# The example, and real kills.


def test_the_example(monkeypatch):
    example = runpy.run_path(str(Path(__file__).parents[3] / "examples" / "pydantic_ai_agent.py"))
    with MockAnthropic(example["SCRIPT"]) as mock, Simulation() as sim:
        for name, value in (mock.env | {"ANTHROPIC_CUSTOM_HEADERS": "Connection: close"}).items():
            monkeypatch.setenv(name, value)
        assert sim.run(example["shop"], {"prompt": "Tea."}) == "Your tea is paid for."
    assert mock.requests[-1].results[0]["text"] == "charged 450 cents"


APP = """
    from pydantic_ai import Agent
    from pydantic_ai.models.anthropic import AnthropicModel
    from pydantic_ai.providers.anthropic import AnthropicProvider

    from actors import actor
    from actors.frameworks.pydantic_ai import Perdure

    def charge(cents: int) -> str:
        return f"charged {{cents}}"

    provider = AnthropicProvider(base_url={url!r}, api_key={key!r})
    model = AnthropicModel("claude-opus-4-7", provider=provider)
    agent = Agent(model, tools=[charge], capabilities=[Perdure()])

    @actor(asyncio=True)
    async def shop(ctx):
        return (await agent.run("Go.")).output
"""


def test_a_killed_agent_repeats_nothing(tmp_path):
    script = [[tool_use("charge", cents=1), tool_use("charge", cents=2)], "Done."]
    with MockAnthropic(script) as mock:
        app = tmp_path / "pydantic_shop.py"
        app.write_text(textwrap.dedent(APP).format(url=mock.url, key=mock.api_key))
        report = crash_test(f"{app}:shop", sweep=True)
    assert report, str(report)
    assert "repeated" not in [finding.kind for finding in report.findings]


def test_model_calls_take_places_in_a_queue(rig):
    rig.run(Agent(rig.model(["Hi."]), capabilities=[Perdure(queue="model")]))
    assert rig.sim.show("run")["unknown_queues"] == ["model"]


def test_a_retry_asks_again_for_the_output_that_was_invalid(rig):
    answers = ["many"]
    model = rig.model(lambda request: tool_use("final_result", response=answers[0]), "openai")
    with pytest.raises(RunFailed, match="OutputRetriesExceeded"):
        rig.run(Agent(model, output_type=int, capabilities=[Perdure()]))
    answers[0], calls = 3, len(rig.mock.requests)
    assert rig.sim.wait(rig.sim.retry("run")) == 3 and len(rig.mock.requests) == calls + 1


def test_the_spawner_imports_the_sdk_of_a_named_model_and_logs_no_rehearsal(sandbox):
    app = sandbox.app("""
        import logging.handlers
        from pydantic_ai import Agent
        from actors.frameworks.pydantic_ai import Perdure

        logs = logging.handlers.BufferingHandler(100)
        logging.basicConfig(level="INFO", handlers=[logs])
        agent = Agent("anthropic:claude-opus-4-7", capabilities=[Perdure()])

        @actor
        async def look(ctx):
            logging.info("mine")
            return ["anthropic" in sys.modules, [each.getMessage() for each in logs.buffer]]
    """)
    with sandbox.client() as client:
        assert client.run(f"{app}:look") == [True, ["mine"]]
