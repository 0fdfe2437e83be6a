"""The adapter for the OpenAI Agents SDK, with the real SDK against mocks on loopback."""

import asyncio
import contextlib
import importlib
import io
import os
import queue
import runpy
import sys
import threading
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from types import SimpleNamespace

import agents
import openai
import pytest
from agents import Agent, ModelSettings, RunConfig, RunContextWrapper, Runner, function_tool
from agents.mcp import MCPServerStdio
from pydantic import BaseModel, PrivateAttr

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
from actors._engine.step import Step
from actors.agent import Budget, Price
from actors.frameworks.openai_agents import _tracing, durable
from chaos import Simulation, crash_test
from chaos.mock import Fault, Reply, tool_use
from tests.actors.frameworks.responses_mock import MockResponses

agents.set_tracing_disabled(True)
agents.set_trace_processors([])

EXAMPLE = Path(__file__).parents[3] / "examples/openai_agents_agent.py"


class World:
    """Plays bodies, with a replay after every step, against one mock."""

    def __init__(self, mock, sim):
        self.mock, self.sim, self.script = mock, sim, None
        # No connection is kept, since each replay has a new event loop.
        self.client = openai.AsyncOpenAI(
            base_url=mock.url, api_key=mock.api_key, default_headers={"connection": "close"}
        )

    def model(self, kind=agents.OpenAIResponsesModel, name="gpt-4.1"):
        return kind(name, self.client)

    def play(self, body, script, budget=None, on_asyncio=True):
        self.script = script if callable(script) else lambda request: script[request.turn]
        return self.sim.run(actor(body, asyncio=on_asyncio, budget=budget), id="run")

    def ask(self, agent, script, budget=None, **options):
        async def body(ctx):
            return (await Runner.run(agent, "go", **options)).final_output

        return self.play(body, script, budget)

    def told(self):
        return [each["text"] for each in self.mock.requests[-1].results]


@pytest.fixture
def world(monkeypatch):
    for name in [name for name in os.environ if name.startswith(("OPENAI_", "AZURE_"))]:
        monkeypatch.delenv(name)
    with (
        MockResponses(lambda request: made.script(request)) as mock,
        Simulation(replay_every_step=True) as sim,
    ):
        made = World(mock, sim)
        for name, value in (mock.env | {"OPENAI_AGENTS_DISABLE_TRACING": "1"}).items():
            monkeypatch.setenv(name, value)
        monkeypatch.setattr("agents.models._openai_shared._default_openai_client", made.client)
        yield made


@pytest.fixture
def charged():
    return []


@pytest.fixture
def charge(charged):
    @function_tool
    def charge(cents: int) -> str:
        charged.append(cents)
        return f"charged {cents}"

    return charge


PAY = [tool_use("charge", cents=5), "paid"]


class Weather(BaseModel):
    city: str
    degrees: int


@pytest.mark.parametrize("streamed", [False, True], ids=["whole", "streamed"])
@pytest.mark.parametrize("kind", [agents.OpenAIResponsesModel, agents.OpenAIChatCompletionsModel])
def test_parallel_tools_and_structured_output_are_recorded_once(world, kind, streamed):
    began = []

    @function_tool
    async def weather(city: str) -> Weather:
        began.append(idempotency_key())
        while len(began) < 2:  # Neither ends unless both run at once.
            await asyncio.sleep(0.01)
        return Weather(city=city, degrees=20)

    agent = durable(Agent("sky", model=world.model(kind), tools=[weather], output_type=Weather))
    answer = '{"city": "Oslo", "degrees": 20}'

    async def body(ctx):
        if streamed:
            result = Runner.run_streamed(agent, "go")
            raw = [x.data async for x in result.stream_events() if x.type == "raw_response_event"]
            assert "".join(x.delta for x in raw if x.type == "response.output_text.delta") == answer
        else:
            result = await Runner.run(agent, "go")
        outputs = [x.output for x in result.new_items if x.type == "tool_call_output_item"]
        assert outputs[0] == result.final_output == Weather(city="Oslo", degrees=20)
        await ctx.sleep(1)
        return result.context_wrapper.usage.total_tokens

    tokens = world.play(body, [[tool_use("weather", city=x) for x in ("Oslo", "Rome")], answer])
    assert (len(set(began)), len(began), len(world.mock.requests)) == (2, 2, 2)
    assert world.told() == ["city='Oslo' degrees=20", "city='Rome' degrees=20"]
    usage = world.sim.show("run")["usage"]
    assert usage["tokens"] == tokens == sum(x.tokens for x in world.mock.requests)
    assert usage["cost_usd"] > 0
    assert not [name for name in world.mock.sent[0] if name.startswith("max_")]


def test_the_default_model_gets_the_request_that_it_gets_outside_an_actor(world, charge, charged):
    agent = Agent("shop", instructions="Sell.", tools=[charge])
    world.script = lambda request: PAY[request.turn]
    asyncio.run(Runner.run(agent, "go"))
    asyncio.run(Runner.run(durable(agent), "go"))
    assert (world.ask(agent, PAY), charged) == ("paid", [5, 5, 5])
    assert world.mock.sent[0] == world.mock.sent[2] == world.mock.sent[4]


def test_handoffs_may_form_a_cycle_and_the_last_agent_keeps_its_options(world, charge, charged):
    class Why(BaseModel):
        reason: str

    def note(ctx: RunContextWrapper, why: Why):
        ctx.context.append(why.reason)

    triage = Agent("triage", model=world.model())
    billing = Agent("billing", model=world.model(), tools=[charge], handoffs=[triage])
    durable(triage, tools={"charge": {"approval": True}})
    triage.handoffs.append(agents.handoff(billing, on_handoff=note, input_type=Why))

    async def body(ctx):
        first = await Runner.run(triage, "go", context=(reasons := []))
        assert first.last_agent is billing
        more = [*first.to_input_list(), {"role": "user", "content": "pay"}]
        return [reasons, (await Runner.run(first.last_agent, more)).final_output]

    there = [tool_use("transfer_to_billing", reason=x) for x in "ab"]
    with pytest.raises(RunParked):
        world.play(body, [there[0], tool_use("transfer_to_triage"), there[1], "hello", *PAY])
    assert world.sim.show("run")["approvals"][0]["arguments"] == {"cents": 5}
    for wrong, said in (({"cent": 1}, "did you mean 'cents'"), ({"cents": "lots"}, "integer")):
        with pytest.raises(UsageError, match=said):
            world.sim.approve("run", arguments=wrong)
    world.sim.approve("run")
    assert world.sim.wait("run") == [["a", "b"], "paid"]
    assert (charged, len(world.mock.requests)) == ([5], 6)


def test_an_agent_that_a_handoff_chooses_late_is_recorded(world, charge, charged):
    async def choose(ctx, input):
        return Agent("late", model=world.model(), tools=[charge])

    late = agents.Handoff("pass_on", "", {"type": "object"}, choose, "late")
    assert world.ask(durable(Agent("a", handoffs=[late])), [tool_use("pass_on"), *PAY]) == "paid"
    assert (charged, len(world.mock.requests)) == ([5], 3)


@pytest.mark.parametrize("how", ["as_tool", "streamed", "unrecorded", "recorded"])
def test_a_nested_agent_is_recorded_or_refused(world, charge, charged, how):
    clerk = Agent("clerk", model=world.model(), tools=[charge])

    @function_tool
    async def delegate(input: str) -> str:
        return (await Runner.run(clerk, input)).final_output

    if how in ("as_tool", "streamed"):
        delegate = clerk.as_tool("delegate", "", on_stream=id if how == "streamed" else None)
    options = {"delegate": {"step": False}} if how == "unrecorded" else {}
    agent = durable(Agent("boss", tools=[delegate]), tools=options)
    script = {"go": [[tool_use("delegate", input="pay")] * 2, "done"], "pay": PAY}
    if how == "recorded":
        with pytest.raises(RunFailed, match="inside a recorded tool"):
            world.ask(agent, lambda x: script[x.prompt][x.turn])
    else:
        assert world.ask(agent, lambda x: script[x.prompt][x.turn]) == "done"
        assert (charged, world.told(), len(world.mock.requests)) == ([5, 5], ["paid"] * 2, 6)


@pytest.mark.parametrize("verdict", ["fine", "bad"])
def test_a_guardrails_agent_is_recorded_while_it_races_the_model(world, verdict):
    judge = Agent("judge", instructions="Judge.")

    @agents.input_guardrail
    async def guard(ctx, agent, input):
        said = (await Runner.run(judge, input)).final_output
        return agents.GuardrailFunctionOutput(said, said == "bad")

    agent = durable(Agent("tutor", input_guardrails=[guard]))

    async def body(ctx):
        said = "tripped"
        with contextlib.suppress(agents.InputGuardrailTripwireTriggered):
            said = (await Runner.run(agent, "go")).final_output
        await ctx.sleep(1)
        return said

    said = world.play(body, lambda request: verdict if request.system else "hello")
    assert said == ("tripped" if verdict == "bad" else "hello")
    assert sum(request.system == "Judge." for request in world.mock.requests) == 1


def test_runs_with_equal_prompts_keep_their_replies_when_a_replay_reorders_them(world):
    agent, plays, seen = durable(Agent("poet")), [], {0: set(), 1: set()}

    async def write(index):
        for _ in range(3 * ((index + len(plays)) % 2)):
            await asyncio.sleep(0)
        seen[index].add((await Runner.run(agent, "go")).final_output)

    async def body(ctx):
        plays.append(None)
        await asyncio.gather(write(0), write(1))
        await ctx.sleep(1)
        await ctx.sleep(1)

    world.play(body, lambda request: f"poem {request.attempt}")
    assert sorted([*seen[0], *seen[1]]) == ["poem 1", "poem 2"]


def test_equal_streamed_runs_of_one_task_keep_their_replies(world):
    plays, seen = [], {0: set(), 1: set()}

    async def dawdle(ctx, agent):
        for _ in range(9 * ((ctx.context + len(plays)) % 2)):
            await asyncio.sleep(0)
        return "Rhyme."

    agent = durable(Agent("poet", instructions=dawdle))

    async def body(ctx):
        plays.append(None)
        results = [Runner.run_streamed(agent, "go", context=index) for index in seen]
        for index, result in enumerate(results):
            async for _ in result.stream_events():
                pass
            seen[index].add(result.final_output)
        await ctx.sleep(1)

    world.play(body, lambda request: f"poem {request.attempt}")
    assert sorted([*seen[0], *seen[1]]) == ["poem 1", "poem 2"]


def test_watchers_get_live_text_once_and_the_dashboard_gets_the_conversation(
    world, charge, monkeypatch
):
    notices = []
    monkeypatch.setattr(Step, "report", lambda step, *notice: notices.append(notice))
    agent = durable(Agent("shop", tools=[charge]))

    async def body(ctx):
        async for _ in Runner.run_streamed(agent, "go").stream_events():
            pass
        await ctx.sleep(1)

    world.play(body, PAY)
    assert [text for kind, text in notices if kind == "text"] == ["pa", "id"]
    shown = [x["info"]["shown"] for x in world.sim.log("run") if "shown" in x["info"]]
    assert shown == [
        {"agent": "shop", "prompt": "go", "calls": [["charge", '{"cents": 5}']]},
        {"agent": "shop", "text": "paid"},
    ]


def test_equal_runs_that_overlap_in_a_guardrail_are_refused(world):
    @agents.output_guardrail
    async def guard(ctx, agent, output):
        await asyncio.gather(*(Runner.run(Agent("judge"), output) for _ in "ab"))

    with pytest.raises(RunFailed, match=r"ctx\.scope"):
        world.ask(durable(Agent("a", output_guardrails=[guard])), ["hi"])


@pytest.mark.parametrize("how", ["model", "name", "dict", "provider", "clone"])
def test_no_way_of_choosing_the_model_escapes_the_record(world, how):
    agent = durable(Agent("a", model="gpt-4o"))
    config = {
        "model": RunConfig(model=world.model()),
        "name": RunConfig(model="gpt-4.1"),
        "dict": {"model": world.model()},
        "provider": RunConfig(model_provider=SimpleNamespace(get_model=lambda _: world.model())),
    }.get(how)
    agent = agent.clone(model=world.model()) if how == "clone" else agent
    assert world.ask(agent, ["hi"], run_config=config) == "hi"
    assert [body["model"] for body in world.mock.sent] == ["gpt-4.1"]
    assert world.sim.show("run")["usage"]["calls"] == 1


@pytest.mark.parametrize("in_memory", [False, True])
def test_a_session_holds_each_turn_once(world, tmp_path, in_memory):
    agent = durable(Agent("a"))

    async def body(ctx):
        path = ":memory:" if in_memory else tmp_path / "chat.db"
        with contextlib.closing(agents.SQLiteSession("chat", path)) as session:
            for prompt in ("one", "two"):
                await Runner.run(agent, prompt, session=session)
            return len(await session.get_items())

    assert world.play(body, ["first", "second"]) == 4
    assert [len(request.messages) for request in world.mock.requests] == [1, 3]


NOTE = {"role": "user", "content": "note"}


@pytest.mark.parametrize("kind", ["plain", "advanced", "encrypted"])
def test_the_bodys_own_calls_of_a_session_are_steps(world, tmp_path, kind):
    from agents.extensions import memory

    @contextlib.contextmanager
    def opened():
        path = tmp_path / "chat.db"
        store = (
            memory.AdvancedSQLiteSession(session_id="chat", db_path=path, create_tables=True)
            if kind == "advanced"
            else agents.SQLiteSession("chat", path)
        )
        with contextlib.closing(store):
            yield memory.EncryptedSession("chat", store, "key") if kind == "encrypted" else store

    async def body(ctx):
        with opened() as session:
            found = await session.get_items()
            await session.clear_session()
            await session.add_items([NOTE, NOTE])
            popped = await session.pop_item()
            await Runner.run(durable(Agent("a")), "go", session=session)
            await ctx.sleep(1)
            return [found, popped]

    assert world.play(body, ["hello"]) == [[], NOTE]
    with opened() as session:
        assert [x["role"] for x in asyncio.run(session.get_items())] == ["user"] * 2 + ["assistant"]


def test_a_sessions_other_calls_must_be_made_in_a_step(world, tmp_path):
    from agents.extensions.memory import AdvancedSQLiteSession

    async def body(ctx):
        session = AdvancedSQLiteSession(session_id="a", db_path=tmp_path / "a", create_tables=True)
        with contextlib.closing(session):
            assert await ctx.step("turns", session.get_conversation_turns) == []
            await session.create_branch_from_turn(1)

    with pytest.raises(RunFailed, match=r"create_branch_from_turn.*ctx\.step"):
        world.play(body, [])


@pytest.mark.parametrize("place", ["tool", "iteration"])
@pytest.mark.parametrize("is_own", [False, True])
def test_an_in_memory_session_is_changed_only_where_it_was_made(world, place, is_own):
    async def body(ctx):
        async def write():
            with contextlib.closing(agents.SQLiteSession("own")) as own:
                await (own if is_own else outer).add_items([NOTE])

        async def turn(ctx, state):
            await write()
            return Done("done")

        with contextlib.closing(agents.SQLiteSession("outer")) as outer:
            if place == "iteration":
                return await ctx.iterate(turn, 0)
            agent = durable(Agent("a", tools=[function_tool(write)]))
            return (await Runner.run(agent, "go")).final_output

    refused = pytest.raises(RunFailed, match="in-memory session 'outer'")
    with contextlib.nullcontext() if is_own else refused:
        assert world.play(body, [tool_use("write"), "done"]) == "done"


@pytest.mark.parametrize("streamed", [False, True])
@pytest.mark.parametrize("idempotent", [False, True])
def test_a_cancelled_run_ends_after_its_tools_have_settled(world, streamed, idempotent):
    paid = []

    async def body(ctx):
        @function_tool
        async def charge(cents: int) -> None:
            await asyncio.sleep(60)
            paid.append(cents)

        class Hooks(agents.RunHooks):
            async def on_tool_start(self, *_):
                limit.reschedule(asyncio.get_running_loop().time() + 5)

        agent = durable(Agent("a", tools=[charge]), tools={"charge": {"idempotent": idempotent}})
        with pytest.raises(TimeoutError):
            async with asyncio.timeout(None) as limit:
                if streamed:
                    async for _ in Runner.run_streamed(agent, "go", hooks=Hooks()).stream_events():
                        pass
                else:
                    await Runner.run(agent, "go", hooks=Hooks())
        return await ctx.step("look", lambda: list(paid))

    assert world.play(body, PAY) == ([] if idempotent else [5])


@dataclass
class ListSession:
    session_id: str = "chat"
    items: list = field(default_factory=list)

    async def get_items(self, limit=None):
        return self.items

    async def add_items(self, items):
        self.items += items


@pytest.mark.parametrize("through_json", [False, True])
def test_the_sdks_own_approval_waits_for_a_message(world, charge, charged, through_json):
    async def is_large(ctx, args, call_id):
        return args["cents"] > 1

    charge.needs_approval = is_large
    agent = durable(Agent("shop", tools=[charge]))

    async def body(ctx):
        result = await Runner.run(agent, "go")
        state = result.to_state()
        if through_json:
            state = await agents.RunState.from_json(agent, state.to_json())
        assert await ctx.receive() == "yes"
        state.approve(*state.get_interruptions())
        return (await Runner.run(agent, state)).final_output

    world.script = lambda x: "paid" if x.turn else [tool_use("charge", cents=n) for n in (1, 5)]
    world.sim.start(actor(body, asyncio=True), id="run")
    world.sim.send("run", "yes")
    assert (world.sim.wait("run"), charged, len(world.mock.requests)) == ("paid", [1, 5], 2)


def test_a_denial_is_told_to_the_model(world, charge, charged):
    with pytest.raises(RunParked):
        world.ask(durable(Agent("a", tools=[charge]), tools={"charge": {"approval": True}}), PAY)
    world.sim.deny("run", reason="too dear")
    assert (world.sim.wait("run"), charged) == ("paid", [])
    assert "too dear" in world.told()[0]


@pytest.mark.parametrize("how", ["reconcile", "done", "fail"])
def test_a_call_in_doubt_is_settled_with_a_plain_value(world, how):
    @function_tool
    def charge(cents: int) -> str:
        raise OutcomeUnknown("the line went dead")

    hook = {"reconcile": lambda cents: Done(f"found {cents}")} if how == "reconcile" else {}
    with contextlib.nullcontext() if hook else pytest.raises(RunParked, match="may or may not"):
        world.ask(durable(Agent("a", tools=[charge]), tools={"charge": hook}), PAY)
    if not hook:
        world.sim.resolve("run", **{how: "found 5"})
    assert world.sim.wait("run") == "paid"
    assert world.told() == ["Resolved: found 5" if how == "fail" else "found 5"]


def test_failures_timeouts_and_images_reach_the_model_as_without_perdure(world):
    tries = []

    @function_tool(failure_error_function=lambda ctx, error: f"no {error.args[0]}: {type(error)}")
    def find(key: str) -> str:
        tries.append(key)
        raise KeyError(key)

    @function_tool(timeout=0.01)
    async def slow() -> str:
        return await asyncio.sleep(60, "late")

    @function_tool
    def draw():
        return [agents.ToolOutputImage(image_url="data:image/png;base64,AA==")]

    @function_tool
    def pair():
        return (1, SimpleNamespace(b=2))

    agent = Agent("a", tools=[find, slow, draw, pair])
    calls = [tool_use("find", key="k"), *map(tool_use, ("slow", "draw", "pair"))]
    script = [[*calls, tool_use("find")], "done"]
    world.script = lambda request: script[request.turn]
    asyncio.run(Runner.run(agent, "go"))
    expected = world.told()
    world.ask(durable(agent, tools={"find": {"retries": 1, "idempotent": True}}), script)
    assert (world.told(), len(tries)) == (expected, 1 + 2)
    assert (expected[0], expected[2]) == ("no k: <class 'KeyError'>", "input_image")


def test_a_tool_without_a_handler_fails_the_run(world):
    @function_tool(failure_error_function=None)
    def charge(cents: int) -> str:
        raise ValueError("no card")

    with pytest.raises(RunFailed, match=r"UserError.*no card"):
        world.ask(durable(Agent("a", tools=[charge])), PAY)


@pytest.mark.parametrize("nested", [False, True])
def test_a_tool_that_changes_the_context_stops_the_run(world, nested):
    @function_tool
    def charge(ctx: RunContextWrapper, cents: int) -> None:
        ctx.context.append(cents)

    agent = Agent("a", tools=[charge])
    agent = Agent("boss", tools=[agent.as_tool("ask", "")]) if nested else agent
    durable(agent, tools={"charge": {"retries": 2, "idempotent": True}})
    with pytest.raises(RunFailed, match=r"changed context\[0\]"):
        world.ask(
            agent,
            lambda x: tool_use("ask", input="pay") if nested and x.prompt == "go" else PAY[0],
            context=(cart := []),
        )
    assert cart == [5]


@pytest.mark.parametrize("guilty", [False, True])
@pytest.mark.parametrize("in_thread", [False, True])
@pytest.mark.parametrize("other", ["run_hook", "agent_hook", "guardrail", "tool"])
def test_a_tool_is_blamed_only_for_its_own_change(world, other, in_thread, guilty):
    began, noted = threading.Event(), threading.Event()

    def work(ctx: RunContextWrapper) -> None:
        if guilty:
            ctx.context.append("mine")
        began.set()
        assert noted.wait(30)

    async def awaiting(ctx: RunContextWrapper) -> None:
        await asyncio.to_thread(work, ctx)

    async def note(ctx: RunContextWrapper) -> None:
        assert await asyncio.to_thread(began.wait, 30)
        ctx.context.append("noted")
        noted.set()

    async def guard(ctx, agent, input):
        await note(ctx)
        return agents.GuardrailFunctionOutput(None, False)

    class Hooks(agents.RunHooks if other == "run_hook" else agents.AgentHooks):
        async def on_tool_start(self, ctx, agent, tool):
            if tool.name == "second":
                await note(ctx)

    tools = [
        function_tool(work if in_thread else awaiting, name_override="first"),
        function_tool(note if other == "tool" else lambda: None, name_override="second"),
    ]
    agent = Agent("a", tools=tools, hooks=Hooks() if other == "agent_hook" else None)
    agent.input_guardrails = [agents.InputGuardrail(guard)] if other == "guardrail" else []
    durable(agent, tools={"second": {"step": False}})

    async def body(ctx):
        hooks = Hooks() if other == "run_hook" else None
        await Runner.run(agent, "go", context=(notes := []), hooks=hooks)
        return notes

    world.script = lambda x: "done" if x.turn else [tool_use("first"), tool_use("second")]
    refused = pytest.raises(RunFailed, match=r"first ran and changed context\[0\]")
    with refused if guilty else contextlib.nullcontext():
        assert world.play(body, world.script) == ["noted"]


class Private(BaseModel):
    _held: object = PrivateAttr()


class Client:
    def __init__(self):
        self.lock, self.calls = threading.Lock(), 0


def use_pool(pool):
    if pool.empty():
        pool.put(Client())
    pool.queue[0].calls += 1


@pytest.mark.parametrize(
    ("make", "change", "is_data"),
    [
        (list, lambda x: x.append(1), True),
        (io.StringIO, lambda x: x.write("a"), True),
        (io.BytesIO, lambda x: x.write(b"a"), True),
        (asyncio.Queue, lambda x: x.put_nowait("a"), True),
        (queue.Queue, lambda x: x.put({"a": 1}), True),
        (queue.Queue, use_pool, False),
        (Client, lambda x: setattr(x, "calls", 1), False),
    ],
)
def test_private_data_buffers_and_queues_are_guarded_but_clients_are_not(
    world, make, change, is_data
):
    @function_tool
    def charge(ctx: RunContextWrapper, cents: int) -> None:
        change(ctx.context._held)

    context = Private()
    context._held = make()
    refused = pytest.raises(RunFailed, match=r"changed context\._held")
    with refused if is_data else contextlib.nullcontext():
        assert world.ask(durable(Agent("a", tools=[charge])), PAY, context=context) == "paid"


def test_hidden_retries_are_durable_and_the_error_keeps_its_type(world):
    agent = durable(Agent("a"))

    async def body(ctx):
        with pytest.raises(openai.RateLimitError) as caught:
            await Runner.run(agent, "go")
        await ctx.sleep(1)
        return [caught.value.status_code, caught.value.code]

    assert world.play(body, [Fault.error(429, retry_after=30)]) == [429, "rate_limit_exceeded"]
    failed = [event for event in world.sim.log("run") if event["kind"] == "step_failed"]
    assert len(failed) == len(world.mock.requests) == 3


def test_the_sdks_retry_policy_sees_a_recorded_error(world):
    world.client.max_retries = 0
    retry = agents.ModelRetrySettings(
        max_retries=1, policy=agents.retry_policies.http_status([503])
    )
    agent = durable(Agent("a", model_settings=ModelSettings(retry=retry)))
    assert world.ask(agent, [Reply("hi", faults=[Fault.error(503)])]) == "hi"
    assert [request.status for request in world.mock.requests] == [503, 200]


def test_a_budget_limits_the_reply_and_then_parks_the_run(world, charge):
    agent = durable(Agent("a", model="mine", tools=[charge]), price={"mine": Price(1000, 1000)})
    script = [Reply(PAY[0], usage={"output_tokens": 1200}), "paid"]
    with pytest.raises(RunParked, match="budget"):
        world.ask(agent, script, Budget(max_cost_usd=2))
    assert 1000 < world.mock.sent[0]["max_output_tokens"] < 2000
    assert world.sim.resume("run", max_cost_usd=100) == "paid"
    assert world.mock.sent[1]["max_output_tokens"] == 16_384


@pytest.mark.parametrize("streamed", [False, True], ids=["whole", "streamed"])
@pytest.mark.parametrize("kind", [agents.OpenAIResponsesModel, agents.OpenAIChatCompletionsModel])
def test_a_reply_that_the_budget_cuts_short_is_no_answer(world, kind, streamed):
    agent, essay = durable(Agent("a", model=world.model(kind))), "word " * 3000

    async def body(ctx):
        if not streamed:
            return (await Runner.run(agent, "go")).final_output
        async for _ in (result := Runner.run_streamed(agent, "go")).stream_events():
            pass
        return result.final_output

    with pytest.raises(RunParked, match="budget"):
        world.play(body, [essay], Budget(max_tokens=2000))
    assert world.sim.resume("run", max_tokens=100_000) == essay
    assert world.sim.show("run")["usage"]["tokens"] == sum(x.tokens for x in world.mock.requests)


def test_a_reply_cut_short_by_a_limit_that_the_user_did_not_set_stops_the_run(world):
    agent = durable(Agent("a", model=world.model(agents.OpenAIChatCompletionsModel)))
    with pytest.raises(RunFailed, match=r"cut short.*max_tokens="):
        world.ask(agent, ["word " * 20_000], Budget(max_tokens=1_000_000))


def test_a_dearer_tier_is_billed_at_its_price(world):
    settings = agents.ModelSettings(extra_args={"service_tier": "priority"})
    reply = Reply("hi", usage={"input_tokens": 1000, "output_tokens": 0})
    world.ask(durable(Agent("a", model=world.model(), model_settings=settings)), [reply])
    assert world.sim.show("run")["usage"]["cost_usd"] == pytest.approx(0.0035)


def test_a_loose_budget_bounds_a_reply_from_the_first_attempt(world):
    world.ask(durable(Agent("a")), ["hi"], Budget(max_tokens=1_000_000))
    assert world.mock.sent[0]["max_output_tokens"] == 16_384


SERVER = """
import json, sys
for line in sys.stdin:
    asked = json.loads(line)
    method, answer = asked["method"], {"error": {"code": -32601, "message": "unknown"}}
    print(method, file=open(sys.argv[1], "a"), flush=True)
    if method == "initialize":
        answer = {"result": {"protocolVersion": asked["params"]["protocolVersion"],
            "capabilities": {"tools": {}}, "serverInfo": {"name": "till", "version": "1"}}}
    elif method == "tools/list":
        answer = {"result": {"tools": [{"name": "charge", "inputSchema": {"type": "object"}}]}}
    elif method == "tools/call":
        if not asked["params"]["arguments"]["cents"]:
            break
        answer = {"result": {"content": [{"type": "text", "text": "charged"}]}}
    if "id" in asked:
        print(json.dumps({"jsonrpc": "2.0", "id": asked["id"], **answer}), flush=True)
"""


@pytest.mark.parametrize("cents", [5, 0], ids=["answers", "dies"])
def test_an_mcp_servers_tools_are_listed_approved_and_called_once(world, tmp_path, cents):
    log = tmp_path / "methods"
    params = {"command": sys.executable, "args": ["-S", "-c", SERVER, str(log)]}

    async def body(ctx):
        async with MCPServerStdio(params, client_session_timeout_seconds=None) as server:
            agent = durable(Agent("a", mcp_servers=[server]), tools={"charge": {"approval": True}})
            return (await Runner.run(agent, "go")).final_output

    with pytest.raises(RunParked, match="approval"):
        world.play(body, [tool_use("charge", cents=cents), "paid"])
    world.sim.approve("run")
    if not cents:
        with pytest.raises(RunParked, match="may or may not"):
            world.sim.wait("run")
        world.sim.resolve("run", done="charged")
    assert (world.sim.wait("run"), world.told()) == ("paid", ["charged"])
    assert log.read_text().count("tools/call") == 1


@pytest.mark.parametrize(
    ("make", "options", "cause"),
    [
        (lambda: Agent("a"), {}, r"pass it to durable\(\)"),
        (lambda: durable(Agent("a"), tools={"pay": {}}), {}, "no such tool"),
        (
            lambda: durable(Agent("a", tools=[agents.WebSearchTool()]), tools={"web_search": {}}),
            {},
            "no such tool",
        ),
        (
            lambda: durable(
                Agent("a", tools=[Agent("b").as_tool("charge", "")]),
                tools={"charge": {"approval": True}},
            ),
            {},
            "is an agent",
        ),
        *[
            (lambda tool=tool: durable(Agent("a", tools=[tool])), {}, "Make it a function tool")
            for tool in (
                agents.ShellTool(print),
                agents.LocalShellTool(print),
                agents.ApplyPatchTool(SimpleNamespace()),
                agents.ComputerTool(lambda run_context: None),
                agents.CustomTool("raw", "", print),
            )
        ],
        (
            lambda: durable(
                Agent("a", mcp_servers=[MCPServerStdio({"command": "true"}, max_retry_attempts=2)])
            ),
            {},
            "max_retry_attempts",
        ),
        (lambda: durable(Agent("a")), {"session": ListSession()}, "in memory"),
        (lambda: durable(Agent("a")), {"session": SimpleNamespace(run_compaction=id)}, "database"),
    ],
)
def test_what_cannot_be_recorded_is_refused_with_the_remedy(world, make, options, cause):
    with pytest.raises(RunFailed, match=cause):
        world.ask(make(), [tool_use("charge", input="x")], **options)


def test_a_local_tool_that_is_no_step_is_let_through(world):
    agent = Agent("a", tools=[agents.ShellTool(print), agents.WebSearchTool()])
    assert world.ask(durable(agent, tools={"shell": {"step": False}}), ["hi"]) == "hi"


def test_a_trio_actor_is_told_what_to_add(world):
    async def body(ctx):
        await Runner.run(durable(Agent("a")), "go")

    with pytest.raises(RunFailed, match=r"asyncio=True"):
        world.play(body, [], on_asyncio=False)


def test_other_options_for_the_same_agent_are_refused():
    with pytest.raises(ValueError, match="durable already"):
        durable(durable(Agent("a"), tools={"charge": {"approval": True}}))


def test_a_replay_passes_on_no_span_of_what_it_replays(world):
    """Tracing stays off, so hooks play the part of the SDK's spans."""
    sent = []
    gate = _tracing.Gate(SimpleNamespace(on_span_start=id, on_span_end=sent.append))

    class Spans(agents.RunHooks):
        async def on_llm_end(self, context, agent, response):
            gate.on_span_start(response.response_id)
            gate.on_span_end(response.response_id)

    async def body(ctx):
        for prompt in "ab":
            await Runner.run(durable(Agent("a")), prompt, hooks=Spans())
            await current_context().sleep(1)

    world.play(body, ["hi"])
    assert len(sent) == len(set(sent)) == 2
    assert isinstance(agents.tracing.get_trace_provider()._multi_processor, _tracing.Gate)


def test_without_the_sdk_the_import_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "agents", None)
    monkeypatch.delitem(sys.modules, "actors.frameworks.openai_agents")
    with pytest.raises(ImportError, match=r"perdure\[openai-agents\]"):
        importlib.import_module("actors.frameworks.openai_agents")


# Agents in the shapes that the SDK's docs teach. Each gives its agent, context and script.


def homework_triage(effects):
    class Verdict(BaseModel):
        is_homework: bool

    checker = Agent("Guardrail check", instructions="check", output_type=Verdict)

    async def homework_only(ctx, agent, input):
        verdict = (await Runner.run(checker, input, context=ctx.context)).final_output_as(Verdict)
        return agents.GuardrailFunctionOutput(verdict, not verdict.is_homework)

    @function_tool
    def history_fact() -> str:
        effects.append("fact")
        return "Sharks are older than trees."

    tutors = [
        Agent("History Tutor", "For history", instructions="history", tools=[history_fact]),
        Agent("Math Tutor", "For math", instructions="math"),
    ]
    guard = agents.InputGuardrail(homework_only)
    script = {
        "check": ['{"is_homework": true}'],
        "triage": [tool_use("transfer_to_history_tutor")],
        "history": [None, tool_use("history_fact"), "Sharks came first."],
    }
    triage = Agent("Triage", instructions="triage", handoffs=tutors, input_guardrails=[guard])
    return triage, None, script


def translators_as_tools(effects):
    @function_tool
    async def glossary(word: str) -> str:
        effects.append(word)
        return word.upper()

    words = {"spanish": "hola", "french": "salut"}
    tools = [
        Agent(x, instructions=x, tools=[glossary]).as_tool(f"to_{x}", "Translate.") for x in words
    ]
    script = {x: [tool_use("glossary", word=word), word] for x, word in words.items()}
    script["lead"] = [[tool_use(f"to_{x}", input="hello") for x in words], "hola, salut"]
    return Agent("Orchestrator", instructions="lead", tools=tools), None, script


def assistant_with_context(effects):
    @dataclass
    class User:
        name: str
        is_pro: bool

    @function_tool(is_enabled=lambda ctx, agent: ctx.context.is_pro)
    async def fetch_age(ctx: RunContextWrapper[User]) -> str:
        effects.append(ctx.context.name)
        return f"{ctx.context.name} is 47"

    agent = Agent[User](
        "Assistant",
        instructions=lambda ctx, agent: f"help {ctx.context.name}",
        tools=[fetch_age],
        model_settings=ModelSettings(tool_choice="fetch_age"),
        tool_use_behavior="stop_on_first_tool",
    )
    return agent, User("user-1", True), {"help user-1": [tool_use("fetch_age")]}


@pytest.mark.parametrize("shape", [homework_triage, translators_as_tools, assistant_with_context])
def test_an_agent_from_the_sdks_docs_does_in_an_actor_just_what_it_did_outside(world, shape):
    agent, context, script = shape(effects := [])
    world.script = lambda request: script[request.system][request.turn]
    expected = asyncio.run(Runner.run(agent, "go", context=context)).final_output
    asked, done = len(world.mock.requests), sorted(effects)
    assert world.ask(durable(agent), world.script, context=context) == expected
    assert done and sorted(effects) == sorted(done * 2)
    assert len(world.mock.requests) - asked == asked == world.sim.show("run")["usage"]["calls"]


# The example, and real kills.


def test_the_example(world, monkeypatch):
    monkeypatch.setattr("agents.models._openai_shared._use_responses_by_default", True)
    example = runpy.run_path(str(EXAMPLE))
    world.script = lambda request: example["SCRIPT"][request.turn]
    assert world.sim.run(example["shop"], {"prompt": "Tea."}) == "I bought the tea."
    assert world.told() == ["tea costs 450 cents", "charged 450 cents"]


APP = """
import agents, openai
from actors.frameworks.openai_agents import durable

note("import")
agents.set_tracing_disabled(True)
client = openai.AsyncOpenAI(base_url={url!r}, api_key={key!r})
agents.set_default_openai_client(client, use_for_tracing=False)

@agents.function_tool
async def charge(cents: int) -> str:
    note(idempotency_key())
    return "charged"

agent = durable(agents.Agent("shop", model="gpt-4.1", tools=[charge]))

@actor(asyncio=True)
async def main(ctx):
    return (await agents.Runner.run(agent, "go")).final_output
"""


def test_a_kill_at_any_point_repeats_no_tool_and_no_recorded_reply(world, sandbox):
    script = [[tool_use("charge", cents=n) for n in (1, 2)], "paid"]
    world.script = lambda request: script[request.turn]
    app = sandbox.app(APP.format(url=world.mock.url, key=world.mock.api_key))
    report = crash_test(f"{app}:main", sweep=True)
    assert report, str(report)
    assert "repeated" not in {finding.kind for finding in report.findings}
    ledger = Counter(sandbox.ledger())
    assert ledger.pop("import") == 1  # Every attempt was forked from it.
    assert set(ledger.values()) == {1} and len(ledger) > report.runs
    # Only a call that a kill cut off before its reply was recorded is made again.
    again = len(world.mock.requests) - len(script) * len(ledger) // 2  # Each run charges twice.
    cut_off = sum(x.times for x in report.findings if x.kind == "paid_twice")
    assert 0 < again <= cut_off < report.kills


def test_model_calls_take_places_in_a_queue(world):
    assert world.ask(durable(Agent("a"), queue="model"), ["hi"]) == "hi"
    assert world.sim.show("run")["unknown_queues"] == ["model"]
