"""LangChain's agents with the real SDKs against the mock, replayed from the top after every step."""

import asyncio
import contextlib
import importlib
import runpy
import sys
import textwrap
import warnings
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypedDict

import pytest
from langchain.agents import AgentState, create_agent
from langchain.agents import middleware as mw
from langchain.agents.structured_output import ProviderStrategy, ToolStrategy
from langchain.tools import ToolRuntime, tool
from langchain_anthropic import ChatAnthropic
from langchain_core.callbacks import get_usage_metadata_callback
from langchain_core.documents import Document
from langchain_core.exceptions import ModelRateLimitError
from langchain_core.messages import AIMessageChunk, ToolMessage
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.config import get_stream_writer
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.store.memory import InMemoryStore
from langgraph.types import Command, Send, interrupt
from pydantic import BaseModel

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
from actors._common import codec
from actors.agent import Budget, Price
from actors.frameworks.langchain import Perdure, _outcome, recorded
from chaos import Simulation, crash_test
from chaos.mock import Fault, MockAnthropic, MockOpenAI, Reply, tool_use

THREAD = {"configurable": {"thread_id": "1"}}


def ask(text="Go."):
    return {"messages": [{"role": "user", "content": text}]}


def texts(state):
    return [str(message.text) for message in state["messages"]]


class Rig:
    """A simulation, mock models, and a tool that notes its calls."""

    def __init__(self, stack):
        self._stack, self.calls = stack, []
        self.sim = stack.enter_context(Simulation(replay_every_step=True))

        @tool
        def charge(cents: int) -> str:
            """Charge the card."""
            self.calls.append(cents)
            return f"charged {cents}"

        self.charge = charge

    def model(self, script, provider="anthropic", **options):
        is_claude = provider == "anthropic"
        self.mock = self._stack.enter_context((MockAnthropic if is_claude else MockOpenAI)(script))
        options = {
            "model": "claude-opus-4-7" if is_claude else "gpt-4o",
            "base_url": self.mock.url,
            "api_key": self.mock.api_key,
            # The attempts share this process but not a loop, so they cannot share a connection.
            "default_headers": {"Connection": "close"},
        } | options
        return (ChatAnthropic if is_claude else ChatOpenAI)(**options)

    def play(self, body, **options):
        return self.sim.run(actor(body, **{"asyncio": True} | options), id="run")

    def run(self, agent, budget=None, **options):
        async def body(ctx):
            return texts(await agent.ainvoke(ask(), **options))

        return self.play(body, budget=budget)


@pytest.fixture
def rig(monkeypatch):
    monkeypatch.setenv("LANGSMITH_TRACING", "false")
    with contextlib.ExitStack() as stack:
        yield Rig(stack)


providers = pytest.mark.parametrize("provider", ["anthropic", "openai"])


# Models.


@providers
def test_it_awaits_no_thread_outside_a_step_so_a_replay_keeps_the_order_of_tasks(
    rig, provider, monkeypatch
):
    in_thread, outside_steps = asyncio.BaseEventLoop.run_in_executor, []

    def noting(loop, executor, function, *args):
        if current_context():
            outside_steps.append(function)
        return in_thread(loop, executor, function, *args)

    monkeypatch.setattr(asyncio.BaseEventLoop, "run_in_executor", noting)
    model = rig.model([tool_use("charge", cents=1), "Done."], provider)
    agent = create_agent(model, [rig.charge], middleware=[Perdure()])
    assert rig.run(agent)[-2:] == ["charged 1", "Done."]
    assert outside_steps == []


@providers
def test_parallel_tools_run_once_and_each_reply_is_bought_once(rig, provider):
    both = asyncio.Barrier(2)

    @tool
    async def fetch(page: int) -> dict:
        """Fetch a page."""
        await both.wait()
        rig.calls.append(idempotency_key())
        return {"page": page}

    script = [[tool_use("fetch", page=1), tool_use("fetch", page=2)], "Done."]
    agent = create_agent(rig.model(script, provider), [fetch], middleware=[Perdure()], name="shop")
    assert rig.run(agent) == ["Go.", "", '{"page": 1}', '{"page": 2}', "Done."]
    assert len(set(rig.calls)) == len(rig.calls) == len(rig.mock.requests) == 2
    usage, log = rig.sim.show("run")["usage"], rig.sim.log("run")
    assert usage["tokens"] == sum(x.tokens for x in rig.mock.requests)
    assert usage["cost_usd"] > 0
    assert '{"page": 1}' in [event.get("value") for event in log]
    assert "'agent': 'shop', 'prompt': 'Go.'" in str(log)
    assert "max_completion_tokens" not in rig.mock.requests[0].body


def test_outside_an_actor_the_agent_is_as_it_was(rig):
    model = recorded(rig.model([tool_use("charge", cents=1), "Done."]))
    perdure = Perdure(tools={"charge": {"approval": True}})
    agent = create_agent(model, [rig.charge], middleware=[perdure])
    assert texts(agent.invoke(ask())) == texts(asyncio.run(agent.ainvoke(ask())))
    assert rig.calls == [1, 1]


def test_a_streamed_reply_is_billed_on_the_terms_of_its_request(rig):
    usage = {"input_tokens": 0, "output_tokens": 0, "cache_creation_input_tokens": 100_000}
    long = {"cache_control": {"type": "ephemeral", "ttl": "1h"}}
    model = rig.model(
        [Reply("Hi.", usage=usage)], streaming=True, model_kwargs=long, inference_geo="us"
    )
    rig.run(create_agent(model, middleware=[Perdure()]))
    assert rig.sim.show("run")["usage"]["cost_usd"] == pytest.approx(1.1)


def test_cached_tokens_are_billed_once(rig):
    usage = {"input_tokens": 10, "output_tokens": 5}
    usage |= {"cache_read_input_tokens": 200, "cache_creation_input_tokens": 3000}
    rig.run(create_agent(rig.model([Reply("Hi.", usage=usage)]), middleware=[Perdure()]))
    billed = rig.sim.show("run")["usage"]
    names = ("input_tokens", "cache_read_tokens", "cache_write_tokens")
    assert [billed[name] for name in names] == [10, 200, 3000]


@providers
def test_a_reply_that_the_budget_cut_short_parks_the_run(rig, provider):
    answer = "word " * 1000
    agent = create_agent(rig.model([answer], provider), middleware=[Perdure()])
    with pytest.raises(RunParked, match="budget"):
        rig.run(agent, Budget(max_tokens=500))
    assert 0 < sum(x.tokens for x in rig.mock.requests) <= 500
    assert rig.sim.resume("run", max_tokens=10_000)[-1] == answer


def test_a_reply_that_a_limit_of_ours_cut_short_fails_the_run(rig):
    model = rig.model(["word " * 20_000], "openai", model="own")
    with pytest.raises(RunFailed, match="cut off at 16384 tokens"):
        rig.run(create_agent(model, middleware=[Perdure()]), Budget(max_tokens=10**6))


def test_a_model_that_the_list_lacks_takes_a_price(rig):
    model = rig.model(
        [Reply("Hi.", usage={"input_tokens": 7, "output_tokens": 3})], "openai", model="own"
    )
    perdure = Perdure(price={"own": Price(input=1, output=2)})
    rig.run(create_agent(model, middleware=[perdure]), Budget(max_cost_usd=1))
    assert rig.sim.show("run")["usage"]["cost_usd"] == pytest.approx(13e-6)
    assert rig.mock.requests[0].body["max_completion_tokens"] == 16_384
    with pytest.raises(UsageError, match="price must be a Price"):
        Perdure(price=3)


@providers
def test_the_sdks_retries_become_steps(rig, provider):
    model = rig.model([Reply("Hi.", faults=[Fault.error(500)] * 2)], provider)
    assert rig.run(create_agent(model, middleware=[Perdure()]))[-1] == "Hi."
    assert [x["kind"] for x in rig.sim.log("run")].count("step_failed") == 2
    assert len(rig.mock.requests) == 3


@providers
def test_retry_and_fallback_middleware_see_the_errors_own_type(rig, provider):
    first, failing = rig.model([Fault.error(429)], provider, max_retries=0), rig.mock
    retry = mw.ModelRetryMiddleware(
        max_retries=1,
        retry_on=lambda error: isinstance(error, ModelRateLimitError) and error.status_code == 429,
        on_failure="error",
        initial_delay=0.01,
    )
    fallback = mw.ModelFallbackMiddleware(rig.model(["Spare."]))
    assert rig.run(create_agent(first, middleware=[fallback, retry, Perdure()]))[-1] == "Spare."
    assert (len(failing.requests), len(rig.mock.requests)) == (2, 1)


class Contact(BaseModel):
    name: str
    age: int


@pytest.mark.parametrize(
    ("provider", "strategy", "script"),
    [
        ("anthropic", ProviderStrategy, ['{"name": "Ada", "age": 36}']),
        ("openai", ProviderStrategy, ['{"name": "Ada", "age": 36}']),
        ("openai", ToolStrategy, [tool_use("Contact"), tool_use("Contact", name="Ada", age=36)]),
    ],
)
def test_a_structured_response_keeps_its_class(rig, provider, strategy, script):
    model = rig.model(script, provider)
    agent = create_agent(
        model, [rig.charge], response_format=strategy(Contact), middleware=[Perdure()]
    )

    async def body(ctx):
        return (await agent.ainvoke(ask()))["structured_response"] == Contact(name="Ada", age=36)

    assert rig.play(body) is True
    assert len(rig.mock.requests) == len(script)


def test_summarization_works_on_a_recorded_model_and_is_refused_on_another(rig):
    summarizer, summaries = rig.model(lambda _: "A summary."), rig.mock
    model = rig.model(lambda x: "Done." if x.results else tool_use("charge", cents=1))

    def agent(summarizer):
        short = mw.SummarizationMiddleware(
            summarizer, trigger=("messages", 3), keep=("messages", 2)
        )
        return create_agent(model, [rig.charge], middleware=[short, Perdure()])

    assert "A summary." in rig.run(agent(recorded(summarizer)))[0]
    assert (len(summaries.requests), rig.sim.show("run")["usage"]["calls"]) == (1, 3)

    async def bare(ctx):
        await agent(summarizer).ainvoke(ask())

    with pytest.raises(RunFailed, match=r"in SummarizationMiddleware.*recorded\("):
        rig.sim.run(actor(bare, asyncio=True))
    assert len(summaries.requests) == 1


# Streams.


@providers
def test_every_stream_mode_says_the_same_live_and_replayed(rig, provider):
    @tool
    async def work(runtime: ToolRuntime) -> str:
        """Work."""
        runtime.stream_writer("half")
        get_stream_writer()({"done": 1})
        return "worked"

    answer = "It is all done now, and it went well. " * 3
    model = rig.model([["On it.", tool_use("work")], answer], provider)
    modes, plays = ["values", "updates", "messages", "custom", "tasks", "checkpoints", "debug"], []

    async def body(ctx):
        agent = create_agent(model, [work], middleware=[Perdure()], checkpointer=InMemorySaver())
        seen = {mode: [] for mode in modes}
        async for mode, data in agent.astream(ask(), THREAD, stream_mode=modes):
            seen[mode].append(data)
        plays.append(seen)
        await ctx.step("end", lambda: None)

    with Simulation() as sim:
        sim.run(actor(body, asyncio=True))
    rig.play(body)

    def pieces(seen):
        return [x.text for x, _ in seen["messages"] if isinstance(x, AIMessageChunk) and x.text]

    def gist(seen):
        return {
            "values": [texts(state) for state in seen["values"]],
            "updates": [{node: texts(x) for node, x in each.items()} for each in seen["updates"]],
            "messages": "".join(message.text for message, _ in seen["messages"]),
            "custom": seen["custom"],
            "tasks": [each["name"] for each in seen["tasks"]],
            "checkpoints": [each["next"] for each in seen["checkpoints"]],
            "debug": [each["type"] for each in seen["debug"]],
        }

    live, replayed = plays[0], plays[-1]
    assert gist(live) == gist(replayed)
    assert all(gist(live).values())
    assert live["custom"] == ["half", {"done": 1}]
    assert pieces(live) == pieces(replayed) == ["On it.", answer]
    assert all(request.body["stream"] for request in rig.mock.requests)
    assert rig.sim.show("run")["usage"]["tokens"] == sum(x.tokens for x in rig.mock.requests[2:])


@tool
async def stages(name: str, seconds: float) -> str:
    """Work in stages."""
    get_stream_writer()(f"begun {name}")
    await asyncio.sleep(seconds)
    get_stream_writer()(f"ended {name}")
    return name


async def all_chunks(ctx, agent, seen):
    seen += [chunk async for chunk in agent.astream(ask(), stream_mode="custom")]


async def a_step_for_each_chunk(ctx, agent, seen):
    async for chunk in agent.astream(ask(), stream_mode="custom"):
        seen.append(await ctx.step("notify", lambda text: text, args={"text": chunk}))


async def chunks_until_a_timeout(ctx, agent, seen):
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(50):
            async for chunk in agent.astream(ask(), stream_mode="custom"):
                seen.append(chunk)


async def a_step_at_the_first_text(ctx, agent, seen):
    async for chunk, _ in agent.astream(ask(), stream_mode="messages"):
        if chunk.text and not seen:
            seen.append(await ctx.step("typing", lambda text: text, args={"text": str(chunk.text)}))


async def events(ctx, agent, seen):
    async for event in agent.astream_events(ask()):
        if event["event"] in ("on_chat_model_end", "on_tool_end"):
            seen.append(f"{event['name']}: {event['data']['output'].text}")


async def whole_messages(ctx, agent, seen):
    with warnings.catch_warnings(action="ignore"):  # That version is in beta.
        run = await agent.astream_events(ask(), version="v3")
    async for message in run.messages:
        seen.append("".join([text async for text in message.text]))


async def tool_events(ctx, agent, seen):
    seen += [each["event"] async for each in agent.astream(ask(), stream_mode="tools")]


OPENING = "I will do both of these at once, and then tell you how they went."
CHUNKS = ["begun fast", "ended fast", "begun slow", "ended slow"]
READERS = {
    all_chunks: CHUNKS,
    a_step_for_each_chunk: CHUNKS,
    chunks_until_a_timeout: CHUNKS[:2],
    a_step_at_the_first_text: [OPENING],
    events: [f"ChatAnthropic: {OPENING}", "stages: fast", "stages: slow", "ChatAnthropic: Done."],
    whole_messages: [OPENING, "Done."],
    tool_events: ["tool-started", "tool-started", "tool-finished", "tool-finished"],
}


@pytest.mark.parametrize("read", READERS)
def test_whatever_a_body_makes_of_a_stream_it_makes_again_in_a_replay(rig, read):
    calls = [tool_use("stages", name=x, seconds=s) for x, s in (("slow", 100), ("fast", 1))]
    agent = create_agent(rig.model([[OPENING, *calls], "Done."]), [stages], middleware=[Perdure()])
    plays = []

    async def body(ctx):
        await read(ctx, agent, seen := [])
        plays.append(seen)
        await ctx.sleep(3600)

    with Simulation() as sim:
        sim.run(actor(body, asyncio=True))
    assert plays == [READERS[read]] * 2


def test_other_callbacks_hear_a_streamed_reply_once(rig):
    agent = create_agent(rig.model(["Done."]), middleware=[Perdure()])

    async def body(ctx):
        with get_usage_metadata_callback() as counter:
            async for _ in agent.astream(ask(), stream_mode="messages"):
                pass
        return sum(usage["total_tokens"] for usage in counter.usage_metadata.values())

    with Simulation() as sim:
        assert sim.run(actor(body, asyncio=True)) == rig.mock.requests[0].tokens


# Tools.


def test_a_denial_is_told_to_the_model_and_an_approval_runs_the_tool(rig):
    model = rig.model([tool_use("charge", cents=9), tool_use("charge", cents=1), "Done."])
    perdure = Perdure(tools={"charge": {"approval": True}})
    with pytest.raises(RunParked, match="approval"):
        rig.run(create_agent(model, [rig.charge], middleware=[perdure]))
    for wrong, said in (({"cent": 1}, "did you mean 'cents'"), ({"cents": "lots"}, "integer")):
        with pytest.raises(UsageError, match=said):
            rig.sim.approve("run", arguments=wrong)
    rig.sim.deny("run", reason="too much")
    with pytest.raises(RunParked, match="approval"):
        rig.sim.wait("run")
    rig.sim.approve("run")
    assert rig.sim.wait("run")[2::2] == ["a person denied this call: too much", "charged 1"]
    assert rig.calls == [1]
    assert rig.mock.requests[1].results[0]["is_error"]


@tool
def wire(cents: int) -> str:
    """Send money."""
    raise OutcomeUnknown("the line went dead")


def test_a_hook_and_a_person_settle_a_doubt_with_a_plain_value(rig):
    model = rig.model([tool_use("wire", cents=1), tool_use("wire", cents=2), "Done."])
    hook = {"reconcile": lambda cents: Done({"sent": 1}) if cents == 1 else 1 / 0}
    with pytest.raises(RunParked, match="in_doubt"):
        rig.run(create_agent(model, [wire], middleware=[Perdure(tools={"wire": hook})]))
    rig.sim.resolve("run", done="sent 2")
    assert rig.sim.wait("run")[2::2] == ['{"sent": 1}', "sent 2"]


@pytest.mark.parametrize("by_middleware", [False, True])
def test_a_tool_is_retried_by_its_options_or_by_middleware_that_knows_its_error(rig, by_middleware):
    @tool
    def flaky() -> str:
        """Fail once."""
        rig.calls.append(1)
        if len(rig.calls) == 1:
            raise ConnectionResetError("reset")
        return "fine"

    retry = mw.ToolRetryMiddleware(retry_on=(ConnectionError,), initial_delay=0)
    chosen = (
        [retry, Perdure()]
        if by_middleware
        else [Perdure(tools={"flaky": {"retries": 1, "idempotent": True}})]
    )
    agent = create_agent(rig.model([tool_use("flaky"), "Done."]), [flaky], middleware=chosen)
    assert (rig.run(agent)[2], rig.calls) == ("fine", [1, 1])


def test_errors_go_where_they_would_without_perdure(rig):
    @tool
    async def slow() -> str:
        """Never answer."""
        await asyncio.Event().wait()

    script = [[tool_use("charge", cents="many"), tool_use("absent")], tool_use("slow")]
    perdure = Perdure(tools={"slow": {"timeout": 0.05, "idempotent": True}})
    with pytest.raises(RunFailed, match="TimeoutError: slow did not finish"):
        rig.run(create_agent(rig.model(script), [rig.charge, slow], middleware=[perdure]))
    invalid, unknown = (each["text"] for each in rig.mock.requests[1].results)
    assert "valid integer" in invalid
    assert "not a valid tool" in unknown


@dataclass
class Session:
    user: str = "ada"
    basket: list = field(default_factory=list)


class Profile(AgentState):
    contact: Contact


def test_a_tool_reads_its_runtime_and_its_commands_and_writes_outlive_a_replay(rig):
    @tool
    def save(runtime: ToolRuntime[Session]) -> Command:
        """Save the user."""
        rig.calls.append("save")
        runtime.store.put(("users",), runtime.context.user, {"age": 36})
        runtime.store.delete(("users",), "old")
        said = ToolMessage("saved", tool_call_id=runtime.tool_call_id)
        messages = [*runtime.state["messages"], said]
        return Command(update={"contact": Contact(name="Ada", age=36), "messages": messages})

    @tool
    def spill(runtime: ToolRuntime[Session]) -> str:
        """Write, and fail."""
        runtime.store.put(("users",), "bob", {"age": 1})
        raise KeyError("spilt")

    @tool(response_format="content_and_artifact")
    def load(runtime: ToolRuntime[Session]):
        """Load the users."""
        found = {x.key: x.value["age"] for x in runtime.store.search(("users",))}
        return runtime.state["contact"].name, found

    model = rig.model([tool_use("save"), tool_use("spill"), tool_use("load"), "Done."])
    tell = mw.ToolRetryMiddleware(max_retries=0, retry_on=(KeyError,), on_failure=str)

    async def body(ctx):
        store = InMemoryStore()
        store.put(("users",), "old", {"age": 99})
        agent = create_agent(
            model,
            [save, spill, load],
            middleware=[tell, Perdure()],
            state_schema=Profile,
            store=store,
        )
        state = await agent.ainvoke(ask(), context=Session())
        return [texts(state), state["messages"][-2].artifact]

    said = ["Go.", "", "saved", "", "'spilt'", "", "Ada", "Done."]
    assert rig.play(body) == [said, {"ada": 36, "bob": 1}]
    assert rig.calls == ["save"]


def test_a_tool_hands_off_to_another_agent_in_the_parent_graph(rig):
    @tool
    def transfer(runtime: ToolRuntime) -> Command:
        """Hand over to billing."""
        said = ToolMessage("moved", tool_call_id=runtime.tool_call_id)
        update = {"messages": [*runtime.state["messages"], said]}
        return Command(goto="billing", update=update, graph=Command.PARENT)

    model = rig.model([tool_use("transfer"), "Billing here."])
    graph = StateGraph(MessagesState).add_edge(START, "triage")
    for name in ("triage", "billing"):
        graph.add_node(name, create_agent(model, [transfer], middleware=[Perdure()]))
    assert rig.run(graph.compile()) == ["Go.", "", "moved", "Billing here."]


def test_a_tool_interrupts_twice_and_gets_each_answer(rig):
    @tool
    def book() -> str:
        """Book a trip."""
        rig.calls.append(1)
        return f"{interrupt('where?')} {interrupt('when?')}"

    model = rig.model([tool_use("book"), "Done."])

    async def body(ctx):
        agent = create_agent(model, [book], middleware=[Perdure()], checkpointer=InMemorySaver())
        state = await agent.ainvoke(ask(), THREAD)
        while stops := state.get("__interrupt__"):
            answer = {"where?": "Rome", "when?": "today"}[stops[0].value]
            state = await agent.ainvoke(Command(resume={stops[0].id: answer}), THREAD)
        return texts(state)

    assert rig.play(body) == ["Go.", "", "Rome today", "Done."]
    assert len(rig.calls) == 3  # LangGraph starts the tool afresh with each answer.


def test_human_in_the_loop_waits_for_a_message(rig):
    model = rig.model([tool_use("charge", cents=900), "Done."])

    @actor(asyncio=True)
    async def body(ctx):
        middleware = [mw.HumanInTheLoopMiddleware({"charge": True}), Perdure()]
        agent = create_agent(
            model, [rig.charge], middleware=middleware, checkpointer=InMemorySaver()
        )
        state = await agent.ainvoke(ask(), THREAD)
        while "__interrupt__" in state:
            state = await agent.ainvoke(Command(resume=await ctx.receive()), THREAD)
        return texts(state)

    id = rig.sim.start(body)
    rig.sim.advance(3600)
    assert (len(rig.mock.requests), rig.calls) == (1, [])
    edit = {"type": "edit", "edited_action": {"name": "charge", "args": {"cents": 9}}}
    rig.sim.send(id, {"decisions": [edit]})
    assert rig.sim.wait(id)[-1] == "Done."
    assert (len(rig.mock.requests), rig.calls) == (2, [9])


def delegating(rig, tools):
    def script(request):
        if request.prompt != "Go.":
            return f"{request.prompt} ok" if request.results else tool_use("charge", cents=1)
        return "Done." if request.results else [tool_use("delegate", task="Pay.")] * 2

    model = rig.model(script)
    inner = create_agent(model, [rig.charge], middleware=[Perdure()])

    @tool
    async def delegate(task: str) -> str:
        """Have another agent do it."""
        return texts(await inner.ainvoke(ask(task)))[-1]

    return create_agent(
        model, [delegate], middleware=[mw.ToolRetryMiddleware(), Perdure(tools=tools)]
    )


def test_sub_agents_take_their_own_steps(rig):
    agent = delegating(rig, {"delegate": {"step": False}})
    assert rig.run(agent)[2:] == ["Pay. ok", "Pay. ok", "Done."]
    assert rig.calls == [1, 1]
    assert rig.sim.show("run")["usage"]["calls"] == len(rig.mock.requests) == 6


def test_a_sub_agent_in_a_recorded_tool_is_refused(rig):
    with pytest.raises(RunFailed, match=r'"delegate": \{"step": False'):
        rig.run(delegating(rig, {}))
    assert len(rig.mock.requests) == 1


def test_tools_of_an_mcp_server_are_steps(rig):
    with warnings.catch_warnings(action="ignore"):  # The module says that it is in beta.
        from langchain.mcp import MCPAdapter
    from mcp.server.mcpserver import MCPServer

    server = MCPServer("till")
    server.tool()(rig.charge.func)
    model = rig.model([tool_use("charge", cents=5), "Done."])

    async def body(ctx):
        tools = await MCPAdapter(server).list_tools()
        return texts(await create_agent(model, tools, middleware=[Perdure()]).ainvoke(ask()))

    assert (rig.play(body), rig.calls) == (["Go.", "", "charged 5", "Done."], [5])


# Graphs and concurrent runs.


def test_a_raw_graph_takes_steps_in_its_nodes(rig):
    class Order(TypedDict):
        cents: int
        receipt: str
        note: str

    model = recorded(rig.model(["Thank you."]))

    async def pay(state):
        args = {"cents": state["cents"]}
        return {"receipt": await current_context().step("charge", rig.charge.func, args=args)}

    async def thank(state):
        return {"note": "".join([chunk.text async for chunk in model.astream("Say thanks.")])}

    graph = StateGraph(Order).add_node(pay).add_node(thank)
    graph = graph.add_edge(START, "pay").add_edge(START, "thank").compile()

    async def body(ctx):
        return await graph.ainvoke({"cents": 4})

    assert rig.play(body) == {"cents": 4, "receipt": "charged 4", "note": "Thank you."}
    assert (rig.calls, len(rig.mock.requests)) == ([4], 1)


def test_runs_keep_their_own_replies_unless_only_timing_tells_them_apart(rig):
    numbers = iter(range(99))
    model = rig.model(lambda request: f"{request.prompt}{next(numbers)}")
    agent, plays = create_agent(model, middleware=[Perdure()]), []

    async def run(prompt):
        return texts(await agent.ainvoke(ask(prompt)))[-1]

    async def scoped(name):
        with current_context().scope(name):
            return await run("a")

    async def body(ctx):
        answers = await asyncio.gather(run("a"), run("b"), scoped("x"), scoped("y"))
        plays.append([*answers, await run("a"), await asyncio.create_task(run("a"))])
        await ctx.step("end", lambda: None)
        await asyncio.gather(run("c"), later(run("c")))

    with pytest.raises(RunFailed, match=r"same prompt.*ctx\.scope"):
        rig.play(body)
    assert len(plays) > 1
    assert all(play == plays[0] for play in plays)
    assert len(set(plays[0])) == 6


async def later(run):
    """It stands for a thread, which may take no time at all in a replay."""
    await asyncio.sleep(3600)
    return await run


def test_lone_calls_may_be_equal_but_may_not_differ_only_where_their_name_does_not_look(rig):
    model = recorded(rig.model(lambda request: "Hi."))

    def as_persona(name):
        return model.ainvoke([("system", name), ("user", "Greet.")])

    async def body(ctx):
        rig.calls.append(len(await model.abatch(["Sample."] * 2)))
        await asyncio.gather(as_persona("Ada"), later(as_persona("Bob")))

    with pytest.raises(RunFailed, match=r"same prompt.*ctx\.scope"):
        rig.play(body)
    assert (set(rig.calls), len(rig.mock.requests)) == ({2}, 3)


@pytest.mark.parametrize("by", ["timeout", "race"])
def test_an_agent_that_was_cut_off_after_its_first_reply_is_replayed(rig, by):
    @tool
    async def wait() -> str:
        """Wait."""
        return await asyncio.sleep(86_400)

    model = rig.model([tool_use("charge", cents=1), tool_use("wait")])
    perdure = Perdure(tools={"wait": {"idempotent": True}})
    agent = create_agent(model, [rig.charge, wait], middleware=[perdure])

    async def body(ctx):
        if by == "race":
            await ctx.race(lambda _: agent.ainvoke(ask()), lambda ctx: ctx.sleep(3600))
        else:
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(agent.ainvoke(ask()), 3600)
        await ctx.sleep(60)
        return "went on"

    assert rig.play(body) == "went on"
    assert (rig.calls, len(rig.mock.requests)) == ([1], 2)


def test_artifacts_and_commands_keep_their_classes(rig):
    found = ([Document("text", metadata={"at": (1, 2)})], Contact(name="Ada", age=36))

    @tool(response_format="content_and_artifact")
    def search():
        """Search."""
        return "found", found

    agent = create_agent(rig.model([tool_use("search"), "Done."]), [search], middleware=[Perdure()])

    async def body(ctx):
        rig.calls.append((await agent.ainvoke(ask()))["messages"][2].artifact)
        await ctx.step("end", lambda: None)

    rig.play(body)
    assert rig.calls == [found] * len(rig.calls) != [found]
    command = Command(update={"pair": (1, 2)}, goto=[Send("next", {"found": found})])
    stored = codec.decode(codec.encode(_outcome.dump(_outcome.Outcome(command), {}, ())))
    assert _outcome.load(stored, {}, ()).result == command


@pytest.mark.parametrize("memory", ["checkpointer", "store"])
def test_memory_that_a_loop_would_lose_is_refused(rig, memory):
    @tool
    def save(runtime: ToolRuntime) -> str:
        """Save."""
        return str(runtime.store and runtime.store.put(("users",), "ada", {}))

    def make():
        given = {memory: InMemoryStore() if memory == "store" else InMemorySaver()}
        return create_agent(model, [save], middleware=[Perdure()], **given)

    async def body(ctx):
        outer = make()

        async def turn(ctx, count):
            await (outer if count else make()).ainvoke(ask(), THREAD)
            rig.calls.append(count)
            return count + 1

        await ctx.iterate(turn, 0)

    model = rig.model([tool_use("save"), "Done."])
    with pytest.raises(RunFailed, match=r"made outside ctx\.iterate.*loop's state"):
        rig.play(body)
    assert set(rig.calls) == {0}


def test_a_simulation_has_stand_ins_for_its_tools_and_lets_no_call_past_its_script(rig):
    model = rig.model([tool_use("charge", cents=1), "Done."])
    agent = create_agent(model, [rig.charge], middleware=[Perdure()])
    for key in ("charge", rig.charge.func):
        with Simulation(tools={key: lambda cents: f"not {cents}"}, model=rig.mock) as rig.sim:
            assert rig.run(agent) == ["Go.", "", "not 1", "Done."]
    refused = pytest.raises(RunFailed, match="answers only Perdure's own agents")
    with Simulation(model=["Scripted."]) as rig.sim, refused:
        rig.run(agent)
    assert (rig.calls, len(rig.mock.requests)) == ([], 4)


# Refusals. Middleware that turns errors into text must not hide one.


@mw.wrap_tool_call
async def forgiving(request, handler):
    try:
        return await handler(request)
    except Exception as error:
        return ToolMessage(str(error), tool_call_id=request.tool_call["id"])


class DiskSaver(BaseCheckpointSaver):
    async def aget_tuple(self, config):
        return None

    async def aput(self, config, *_):
        return config

    async def aput_writes(self, *_):
        return None


@pytest.mark.parametrize(
    ("options", "remedy"),
    [
        ({"middleware": [mw.ModelRetryMiddleware()]}, r"the middleware Perdure\(\)"),
        ({"middleware": [Perdure(), mw.ModelRetryMiddleware()]}, "must be the last"),
        ({"middleware": [Perdure(), forgiving]}, "must be the last"),
        ({"middleware": [forgiving, Perdure(tools={"chrage": {}})]}, "no such tool.*charge"),
        ({"middleware": [Perdure()], "checkpointer": DiskSaver()}, "DiskSaver.*InMemorySaver"),
    ],
)
def test_an_agent_that_would_not_be_durable_is_refused(rig, options, remedy):
    agent = create_agent(rig.model([tool_use("charge", cents=1)]), [rig.charge], **options)
    with pytest.raises(RunFailed, match=remedy):
        rig.run(agent, config=THREAD)
    assert rig.calls == []


@pytest.mark.parametrize(
    ("effect", "remedy"),
    [
        (lambda runtime: runtime.context.basket.append(1), r"changed runtime\.context\.basket"),
        (lambda runtime: runtime.state["messages"].clear(), r"changed runtime\.state"),
        (lambda runtime: runtime.stream_writer(object()), "cannot be recorded"),
    ],
)
def test_a_tool_whose_effect_a_replay_would_lose_stops_the_run(rig, effect, remedy):
    @tool
    def add(runtime: ToolRuntime[Session]) -> str:
        """Add to the basket."""
        rig.calls.append(effect(runtime))
        return "added"

    middleware = [forgiving, Perdure(tools={"add": {"retries": 2, "idempotent": True}})]
    agent = create_agent(rig.model([tool_use("add")]), [add], middleware=middleware)
    with pytest.raises(RunFailed, match=remedy):
        rig.run(agent, context=Session())
    assert len(rig.calls) == 1


@pytest.mark.parametrize(("on_asyncio", "remedy"), [(True, "ainvoke"), (False, "asyncio=True")])
def test_sync_invoke_is_refused(rig, on_asyncio, remedy):
    agent = create_agent(rig.model([]), middleware=[Perdure()])

    async def body(ctx):
        agent.invoke(ask())

    with pytest.raises(RunFailed, match=remedy):
        rig.play(body, asyncio=on_asyncio)


def test_without_langchain_the_import_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "langchain.agents", None)
    monkeypatch.delitem(sys.modules, "actors.frameworks.langchain")
    with pytest.raises(ImportError, match=r"perdure\[langchain\]"):
        importlib.import_module("actors.frameworks.langchain")


# The example, and real kills.


def test_the_example(rig, monkeypatch):
    example = runpy.run_path(str(Path(__file__).parents[3] / "examples" / "langchain_agent.py"))
    with MockAnthropic(example["SCRIPT"]) as mock, Simulation() as sim:
        more = {"ANTHROPIC_API_URL": mock.url, "ANTHROPIC_CUSTOM_HEADERS": "Connection: close"}
        for name, value in (mock.env | more).items():
            monkeypatch.setenv(name, value)
        assert sim.run(example["shop"], {"prompt": "Tea."}) == "Your tea is paid for."
    assert mock.requests[-1].results[0]["text"] == "charged 450 cents"


APP = '''
    from langchain.agents import create_agent
    from langchain_anthropic import ChatAnthropic

    from actors import actor
    from actors.frameworks.langchain import Perdure

    def charge(cents: int) -> str:
        """Charge the card."""
        return f"charged {{cents}}"

    model = ChatAnthropic(model="claude-opus-4-7", base_url={url!r}, api_key={key!r})
    agent = create_agent(model, [charge], middleware=[Perdure()])

    @actor(asyncio=True)
    async def shop(ctx):
        state = await agent.ainvoke({{"messages": [("user", "Go.")]}})
        return [str(message.text) for message in state["messages"]]
'''


def test_a_killed_agent_repeats_nothing(tmp_path, monkeypatch):
    monkeypatch.setenv("LANGSMITH_TRACING", "false")
    script = [[tool_use("charge", cents=1), tool_use("charge", cents=2)], "Done."]
    with MockAnthropic(script) as mock:
        app = tmp_path / "lang_shop.py"
        app.write_text(textwrap.dedent(APP).format(url=mock.url, key=mock.api_key))
        report = crash_test(f"{app}:shop", sweep=True)
    assert report, str(report)
    assert "repeated" not in [finding.kind for finding in report.findings]


def test_model_calls_take_places_in_a_queue(rig):
    rig.run(create_agent(rig.model(["Hi."]), middleware=[Perdure(queue="model")]))
    assert rig.sim.show("run")["unknown_queues"] == ["model"]
