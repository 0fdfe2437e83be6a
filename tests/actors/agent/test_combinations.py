"""An agent's features together with races, compaction and a change of provider, in a simulation."""

import pytest

from actors import Context, RunFailed, RunParked, UsageError, actor, tool
from actors.agent import Agent, Bedrock, OpenAIChat
from chaos import Simulation
from chaos.mock import MockAnthropic, thinking, tool_use

CLAUDE = {"model": "claude-opus-4-7"}
CHAT = {"model": "gpt-4o", "provider": OpenAIChat()}
BEDROCK = {"model": "us.anthropic.claude-opus-4-7", "provider": Bedrock()}
FORGED = [tool_use("orders", deps="another customer"), "Done."]


@tool
def orders(deps: str) -> str:
    return f"the orders of {deps}"


def test_deps_are_refused_if_the_model_could_set_a_parameter_of_that_name():
    clerk = Agent(name="clerk", tools=[orders], **CLAUDE)
    with Simulation(model=FORGED) as sim:
        with pytest.raises(UsageError, match=r"orders has a parameter named deps.*current_run"):
            sim.start(clerk, {"prompt": "List.", "deps": "ada"})
        assert sim.run(clerk, {"prompt": "List."}).output == "Done."


def test_a_sub_agent_whose_tool_has_a_deps_parameter_is_not_started_with_deps():
    chief = Agent(name="chief", tools=[Agent(name="clerk", tools=[orders], **CLAUDE)], **CLAUDE)
    model = MockAnthropic([tool_use("clerk", prompt="List."), "Done."])
    with Simulation(model=model) as sim:
        sim.run(chief, {"prompt": "Ask.", "deps": "ada"})
        assert len(sim.list()) == 1
    assert "parameter named deps" in model.requests[-1].results[0]["text"]


@pytest.mark.parametrize(("input", "warnings"), [({"deps": "ada"}, 1), ({}, 0)])
def test_converse_warns_of_a_deps_parameter_if_its_run_has_deps(input, warnings):
    @actor
    async def desk(ctx: Context, deps: str = "") -> None:
        await Agent(tools=[orders], **CLAUDE).converse(ctx, "List.")

    with Simulation(model=FORGED, replay_every_step=True) as sim:
        sim.run(desk, input, id="desk")
        assert str(sim.log("desk")).count("parameter named deps") == warnings


@pytest.mark.parametrize("where", [CLAUDE, CHAT])
def test_a_script_can_tell_the_request_for_a_summary(where):
    @tool
    def read() -> str:
        return "row " * 1000

    def script(request):
        if request.wants_summary:
            return "All was read."
        return "Done." if "All was read." in request.prompt else tool_use("read")

    reader = Agent(name="reader", tools=[read], context_window=3000, max_turns=9, **where)
    with Simulation(model=script) as sim:
        assert sim.run(reader, {"prompt": "Read."}).output == "Done."


def test_a_deadline_stops_an_actor_that_is_a_tool():
    shipped = []

    @tool
    def ship() -> None:
        shipped.append(1)

    @actor
    async def later(ctx: Context) -> None:
        await ctx.sleep(120)
        await ctx.call(ship)

    clerk = Agent(name="clerk", tools=[later], **CLAUDE)

    @actor
    async def desk(ctx: Context) -> None:
        child = await ctx.spawn(clerk, {"prompt": "Ship."}, deadline=60)
        await child.result()

    with Simulation(model=[tool_use("later"), "Done."]) as sim:
        with pytest.raises(RunFailed, match="deadline"):
            sim.run(desk)
        sim.advance(600)
        assert [run["actor"] for run in sim.list(status="cancelled")] == ["later"]
    assert not shipped


@pytest.mark.parametrize(("first", "second"), [(CHAT, BEDROCK), (BEDROCK, CHAT)])
def test_a_conversation_goes_on_at_another_provider(first, second):
    paid, where = [], [first]

    @tool(approval=True)
    def pay() -> None:
        paid.append(1)

    @actor
    async def desk(ctx: Context) -> int:
        return (await Agent(tools=[pay], **where[-1]).converse(ctx, "Pay.")).usage.tokens

    model = MockAnthropic([[thinking("It is due."), tool_use("pay")], "Done."])
    with Simulation(model=model) as sim:
        with pytest.raises(RunParked):
            sim.run(desk, id="desk")
        where.append(second)
        sim.approve("desk")
        assert sim.wait("desk") == sum(request.tokens for request in model.requests)
    answered = [request.body["model"] for request in model.requests if request.status == 200]
    assert (answered, paid) == ([first["model"], second["model"]], [1])


def test_a_call_whose_id_only_another_server_would_give_is_repaired():
    model = MockAnthropic(
        lambda request: (
            "Done."
            if "the orders of ada" in str(request.messages)
            else tool_use("orders", deps="ada") | {"id": "functions.orders:0"}
        )
    )
    with Simulation(model=model) as sim:
        sim.run(Agent(name="clerk", tools=[orders], **CHAT), {"prompt": "List."}, id="first")
        later = Agent(name="later", tools=[orders], **BEDROCK)
        assert sim.run(later, {"prompt": "Again.", "after": "first"}).output == "Done."
    assert "tool_use.id" in model.requests[2].error and model.requests[-1].status == 200
