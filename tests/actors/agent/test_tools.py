"""Asyncio tools, client tools and actors as tools, in a simulation."""

import asyncio
import json
from dataclasses import dataclass
from datetime import date, timedelta

import pytest
import trio

from actors import Context, Done, OutcomeUnknown, RunParked, UsageError, actor, current_run, tool
from actors.agent import Agent, Budget
from actors.research import synthesize_findings
from chaos import Simulation
from chaos.mock import MockAnthropic, Reply, tool_use

MODEL = "unlisted"
GO = {"prompt": "go"}
MEMORY = {"type": "memory_20250818", "name": "memory"}


def converse(agent, *calls, input=GO, **options):
    """The model makes the calls in one turn. Returns their results, the warnings and the tools."""
    model = MockAnthropic([list(calls), "done"])
    with Simulation(model=model, **options) as sim:
        id = sim.start(agent, input)
        sim.wait(id)
        log = [json.dumps(event) for event in sim.log(id) if event["kind"] == "log"]
    results = [(result["text"], result["is_error"]) for result in model.requests[-1].results]
    return results, log, model.requests[0].body["tools"]


@tool
async def on_asyncio() -> str:
    await asyncio.sleep(0.001)
    return "slept"


@tool
async def on_trio() -> str:
    await trio.sleep(0.001)
    return "slept"


def test_with_asyncio_the_async_tools_and_their_hooks_run_on_asyncio():
    async def was_sent():
        await asyncio.sleep(0.001)
        return Done("found")

    @tool(reconcile=was_sent)
    def send() -> str:
        raise OutcomeUnknown("the line went dead")

    agent = Agent(model=MODEL, tools=[on_asyncio, send, synthesize_findings], asyncio=True)
    ours = tool_use("synthesize_findings", topic="tides", pages=[])
    results, log, _ = converse(agent, tool_use("on_asyncio"), tool_use("send"), ours)
    assert results[:2] == [("slept", False), ("found", False)]
    assert not results[2][1] and log == []


@pytest.mark.parametrize(
    ("given", "flag", "advice"),
    [(on_asyncio, False, "give asyncio=True to the Agent"), (on_trio, True, "it uses trio")],
)
def test_a_tool_on_the_wrong_loop_is_reported_to_the_developer_once(given, flag, advice):
    agent = Agent(model=MODEL, tools=[given], asyncio=flag)
    results, log, _ = converse(agent, tool_use(given.__name__), replay_every_step=True)
    assert results[0][1]
    assert len(log) == 1 and advice in log[0] and given.__name__ in log[0]


def test_a_client_tool_is_shown_as_defined_and_run_by_its_handler():
    @tool(name="memory")
    def remember(command: str, **rest) -> str:
        return f"{command} {rest['path']}"

    @tool
    def bash(command: str, restart: bool = False) -> str:
        return f"ran {command}"

    shell = {"type": "bash_20250124", "name": "bash"}
    results, _, offered = converse(
        Agent(model=MODEL, tools=[MEMORY, remember, bash, shell]),
        tool_use("memory", command="view", path="/memories"),
        tool_use("bash", command="ls"),
        tool_use("memory", path="/memories"),
    )
    assert offered == [MEMORY, shell]
    assert results[:2] == [("view /memories", False), ("ran ls", False)]
    assert results[2][1] and "wrong arguments for memory" in results[2][0]


@pytest.mark.parametrize(
    ("tools", "advice"),
    [
        ([MEMORY], r"@tool\(name='memory'\)"),
        ([{"type": "text_editor_20250728", "name": "str_replace_based_edit_tool"}], "handler"),
        ([{"type": "computer_20251124", "name": "computer"}], "use an MCP server"),
        ([{"type": "browser_toolset_20260801"}], "use an MCP server"),
        ([{"type": "web_search_20250305", "name": "on_trio"}, on_trio], "is taken"),
    ],
)
def test_a_tool_that_could_never_run_is_refused_when_the_agent_is_defined(tools, advice):
    with pytest.raises(UsageError, match=advice):
        Agent(model=MODEL, tools=tools)


@dataclass
class Booking:
    day: date
    output: str


@actor
async def book(ctx: Context, day: date, nights: int = 1) -> Booking:
    """Book a room.

    Args:
        day: The first night.
    """
    if nights > 9:
        raise ValueError("too long a stay")
    await ctx.sleep(timedelta(days=nights))
    return Booking(day + timedelta(days=nights), "key")


@pytest.mark.parametrize("replay", [False, True])
def test_an_actor_is_a_tool_that_waits_and_whose_result_or_failure_reaches_the_model(replay):
    results, _, (offered,) = converse(
        Agent(model=MODEL, tools=[book]),
        tool_use("book", day="2030-05-01", nights=3),
        tool_use("book", day="2030-05-01", nights=10),
        tool_use("book", day="soon"),
        tool_use("book", day="2030-05-01", pets=1),
        replay_every_step=replay,
    )
    schema = offered["input_schema"]
    assert (offered["name"], offered["description"]) == ("book", "Book a room.")
    assert ([*schema["properties"]], schema["required"]) == (["day", "nights"], ["day"])
    assert schema["properties"]["day"]["description"] == "The first night."
    assert [is_error for _, is_error in results] == [False, True, True, True]
    assert json.loads(results[0][0]) == {"day": "2030-05-04", "output": "key"}
    assert "too long a stay" in results[1][0]
    assert "wrong arguments for book: day" in results[2][0] and "pets" in results[3][0]


def test_a_cancel_reaches_the_child_and_a_cancelled_child_is_an_error_result():
    agent = Agent(model=MODEL, tools=[book])

    def script(request):
        return request.results[0]["text"] if request.turn else tool_use("book", day="2030-05-01")

    with Simulation(model=script) as sim:
        first, second = sim.start(agent, GO), sim.start(agent, GO)
        (one,), (two,) = sim.show(first)["children"], sim.show(second)["children"]
        sim.cancel(first)
        sim.cancel(two)
        assert sim.show(one)["status"] == "cancelled"
        assert "cancelled" in sim.wait(second)["output"]


def test_what_an_actor_spends_counts_against_the_agent_that_called_it():
    inner = Agent("Inner.", model=MODEL, max_tokens=1000)

    @actor
    async def ponder(ctx: Context) -> int:
        for _ in range(10):
            await inner.converse(ctx, "think")
        return 10

    def script(request):
        if request.system == "Inner.":
            return Reply("hm", usage={"output_tokens": min(900, request.body["max_tokens"])})
        return request.results[0]["text"] if request.turn else tool_use("ponder")

    agent = Agent(model=MODEL, tools=[ponder], max_tokens=1000, budget=Budget(max_tokens=5000))
    with Simulation(model=script) as sim:
        id = sim.start(agent, GO)
        with pytest.raises(RunParked, match="budget"):
            sim.wait(id)
        assert 2500 < sim.show(id)["usage"]["tokens"] <= 5000
        assert sim.resume(id, max_tokens=100_000)["output"] == "10"


@pytest.mark.parametrize("now", ["gone", "a function"])
def test_a_child_under_way_is_awaited_though_its_tool_has_been_edited(now):
    @tool(name="book")
    def book_at_once(day: str) -> str:
        return "booked twice"

    tools = [book]

    @actor
    async def desk(ctx: Context) -> str:
        return (await Agent(model=MODEL, tools=tools).converse(ctx, "go")).output

    model = MockAnthropic([tool_use("book", day="2030-05-01"), "done"])
    with Simulation(model=model) as sim:
        id = sim.start(desk)
        sim.advance(timedelta(hours=1))
        tools[:] = [] if now == "gone" else [book_at_once]
        sim.wait(id)
    assert "2030-05-02" in model.requests[-1].results[0]["text"]


def test_a_call_in_doubt_stays_so_when_its_function_becomes_an_actor():
    @tool(name="book")
    def book_at_once(day: str) -> str:
        raise OutcomeUnknown("the line went dead")

    tools = [book_at_once]

    @actor
    async def desk(ctx: Context) -> str:
        return (await Agent(model=MODEL, tools=tools).converse(ctx, "go")).output

    with Simulation(model=[tool_use("book", day="2030-05-01"), "done"]) as sim:
        id = sim.start(desk)
        tools[:] = [book]
        with pytest.raises(RunParked, match="in_doubt"):
            sim.resume(id)
        assert sim.show(id)["children"] == []


@dataclass
class Account:
    token: str


@actor
async def whoami(ctx: Context, deps: Account, loud: bool = False) -> int:
    return len(deps.token)


@actor
async def front(ctx: Context, deps: object = None) -> str:
    return (await Agent(model=MODEL, tools=[whoami]).converse(ctx, "go")).output


@pytest.mark.parametrize("deps", [Account("secret"), {"token": "secret"}])
def test_an_actor_gets_the_deps_which_the_model_can_neither_see_nor_set(deps):
    forged = tool_use("whoami", deps={"token": "x"})
    results, _, offered = converse(front, tool_use("whoami"), forged, input={"deps": deps})
    assert results[0] == ("6", False) and results[1][1]
    assert [*offered[0]["input_schema"]["properties"]] == ["loud"]


def test_the_deps_pass_through_a_sub_agent_to_its_tools_and_reach_no_model():
    @tool
    def peek() -> bool:
        return current_run().input["deps"] == Account("secret")

    helper = Agent("Help.", model=MODEL, name="helper", tools=[peek, whoami])

    def script(request):
        if request.turn:
            return " ".join(result["text"] for result in request.results)
        if request.system == "Help.":
            return [tool_use("peek"), tool_use("whoami")]
        return tool_use("helper", prompt="look")

    model = MockAnthropic(script)
    with Simulation(model=model) as sim:
        result = sim.run(Agent(model=MODEL, tools=[helper]), GO | {"deps": Account("secret")})
    assert result.output == "true 6"
    assert not any("secret" in json.dumps(request.body) for request in model.requests)


@pytest.mark.parametrize(("input", "why"), [({}, "has none"), ({"deps": "secret"}, "do not fit")])
def test_deps_that_are_missing_or_unfit_are_explained_only_to_the_developer(input, why):
    ((text, is_error),), (warning,), _ = converse(front, tool_use("whoami"), input=input)
    assert is_error and "deps" not in text and "secret" not in text
    assert why in warning


def test_an_actor_shows_its_name_and_the_keys_of_its_input():
    assert repr(book) == "<actor book(day, nights)>"
    assert repr(Agent(model=MODEL, name="clerk")).startswith("<agent clerk(prompt, ")


def test_a_later_run_sees_the_whole_result_of_an_actor_that_was_a_tool():
    @actor
    async def report(ctx) -> dict:
        return {"output": "a field like any other", "pages": 3}

    agent = Agent(model="claude-opus-4-7", tools=[report], name="writer")

    def script(request):
        return str(request.messages[2]["content"]) if request.turn else tool_use("report")

    with Simulation(model=script) as sim:
        sim.run(agent, {"prompt": "Report."}, id="first")
        assert '"pages": 3' in sim.run(agent, {"prompt": "Again?", "after": "first"}).output
