"""Agents as the tools of agents, and messages to an agent, against the mock model."""

import json
import threading
from pathlib import Path

import pytest

from actors import RunParked
from chaos.mock import Fault, MockAnthropic, Reply, tool_use
from tests.support.agent_project import Terminal, ask, stalled
from tests.support.project import kill, open_project
from tests.support.sandbox import until

EXAMPLE = Path(__file__).parents[3] / "examples" / "lead_agent.py"
APP = """
from actors.agent import Agent, Budget

@tool(idempotent=True)
def look() -> str:
    return "nothing"

OPTIONS = {"model": "unlisted", "max_tokens": 1000}
helper = Agent("Help.", name="helper", description="Helps.", tools=[look, pause], **OPTIONS)
chief = Agent("Lead.", tools=[helper, pause], budget=Budget(max_tokens=9000), **OPTIONS)
capped = Agent("Cap.", tools=[look], budget=Budget(max_tokens=5000), **OPTIONS)
roomy = Agent("Room.", tools=[look], budget=Budget(max_tokens=6000), **OPTIONS)

@tool
def charge(cents: int) -> None:
    note(f"charged {cents}")

@actor
async def order(ctx: Context, cents: int) -> list[int]:
    await ctx.call(charge, cents)
    await ctx.call(pause, "gate")
    return [cents]

clerk = Agent("Sell.", tools=[order, pause], **OPTIONS)

@actor
async def meeting(ctx: Context, prompt: str) -> str:
    await roomy.converse(ctx, "short")
    await ctx.gather(lambda c: capped.converse(c, "long"), lambda c: helper.converse(c, "short"))
    await roomy.converse(ctx, "short")
    return "adjourned"
"""


@pytest.fixture(scope="module")
def server():
    with MockAnthropic([]) as server:
        yield server


@pytest.fixture(scope="module")
def shared_project(server, tmp_path_factory):
    with open_project(tmp_path_factory.mktemp("project"), APP, server.env) as project:
        yield project


@pytest.fixture
def mock(server):
    server.requests.clear()
    yield server
    assert [request.error for request in server.requests if request.status == 400] == []


@pytest.fixture
def project(shared_project, mock):
    shared_project.reset()
    return shared_project


def delegating(prompts, helping, *more_calls):
    """The chief hands out the prompts, then repeats the results."""

    def script(request):
        if request.system == "Help.":
            return helping(request)
        if request.turn == 0:
            return [tool_use("helper", prompt=prompt) for prompt in prompts] + [*more_calls]
        return json.dumps([[result["text"], result["is_error"]] for result in request.results])

    return script


def billed(mock):
    return sum(request.tokens for request in mock.requests)


def test_a_tool_agent_is_a_child_run_that_outlives_a_kill_of_its_parent(project, mock):
    hold = threading.Event()
    stay = tool_use("pause", gate="gate")  # Or the chief could be suspended before the kill.
    mock.script = delegating(["task"], lambda request: Reply("the answer", hold=hold), stay)
    run = ask(project, "chief")
    stalled(mock, 2)
    (child,) = run.show()["children"]
    assert project.show(child)["pid"] not in (None, run.show()["pid"])
    run.kill()
    hold.set()
    project.open("gate")

    result = run.result()
    assert json.loads(result["output"]) == [["the answer", False], ["gate", False]]
    assert [(r.system, r.turn) for r in mock.requests] == [("Lead.", 0), ("Help.", 0), ("Lead.", 1)]
    assert result["usage"]["tokens"] == billed(mock)
    assert project.show(child)["usage"]["tokens"] == mock.requests[1].tokens
    (offered,) = (tool for tool in mock.requests[0].body["tools"] if tool["name"] == "helper")
    assert "Helps." in offered["description"]
    assert [*offered["input_schema"]["properties"]] == ["prompt"]


def test_a_tool_actor_has_its_effect_once_though_it_and_the_agent_are_killed(project, mock):
    mock.script = [[tool_use("order", cents=5), tool_use("pause", gate="other")], "sold"]
    run = ask(project, "clerk")
    project.noted("at gate")
    (child,) = run.show()["children"]
    kill(project.show(child)["pid"])
    run.kill()
    project.open("gate")
    project.open("other")
    assert run.result()["output"] == "sold"
    assert mock.requests[-1].results[0]["text"] == "[5]"
    assert project.ledger().count("charged 5") == 1


def test_an_answer_is_printed_once_on_a_terminal(project, mock):
    mock.script = ["Zebra."]
    screen = Terminal(project, "run", "app.py:helper", "--input", '{"prompt": "hi"}').finish()
    assert screen.count("Zebra.") == 1 and "tokens" in screen


def test_a_child_that_fails_or_cannot_start_is_an_error_result(project, mock):
    mock.script = delegating(["task", " "], lambda request: Reply("No.", stop_reason="refusal"))
    results = json.loads(ask(project, "chief").result()["output"])
    assert [is_error for _, is_error in results] == [True, True]
    assert "refus" in results[0][0] and "empty" in results[1][0]


def test_three_children_never_exceed_the_budget_that_they_share(project, mock):
    def helping(request):
        faults = [Fault.hang()] if (request.prompt, request.turn) == ("a", 0) else []
        content = tool_use("look") if request.turn < 4 else request.prompt
        output = min(900, request.body["max_tokens"])
        return Reply(content, usage={"output_tokens": output}, faults=faults)

    mock.script = delegating("abc", helping)
    run = ask(project, "chief")
    until(lambda: any(request.stalled for request in mock.requests))
    children = map(project.show, run.show()["children"])
    kill(next(child["pid"] for child in children if child["input"]["prompt"] == "a"))
    with pytest.raises(RunParked) as raised:
        run.result()
    assert raised.value.reason == "budget" and project.show(raised.value.id)["parent"] == run.id
    assert 4500 < billed(mock) <= run.show()["usage"]["tokens"] <= 9000

    result = project.api.resume(run.id, max_tokens=100_000)
    assert json.loads(result["output"]) == [[prompt, False] for prompt in "abc"]
    assert len(mock.requests) == 2 + 3 * 5 + 1
    assert result["usage"]["cut_off_calls"] == 1


def test_no_budget_lifts_another_and_a_raise_outlasts_replay_and_the_conversation(project, mock):
    def script(request):
        more = request.prompt == "long" and request.turn < 10
        output = min(600, request.body["max_tokens"])
        return Reply(tool_use("look") if more else "done", usage={"output_tokens": output})

    mock.script = script
    run = ask(project, "meeting")
    parked = run.parked()
    assert (parked["reason"], parked["budget"]["max_tokens"]) == ("budget", 5000)
    assert billed(mock) <= 5000
    assert project.api.resume(run.id, max_tokens=100_000) == "adjourned"
    assert billed(mock) > 6000


def test_a_message_joins_the_next_turn_once_though_the_agent_is_killed(project, mock):
    mock.script = [
        tool_use("pause", gate="gate"),
        Reply(tool_use("look"), faults=[Fault.hang()]),
        "done",
    ]
    run = ask(project, "helper")
    project.noted("at gate")
    project.api.send(run.id, "use metric units")
    project.open("gate")
    stalled(mock, 2)
    run.kill()
    assert run.result()["output"] == "done"
    counts = [json.dumps(request.messages).count("use metric units") for request in mock.requests]
    assert counts == [0, 1, 1, 1]
    assert "use metric units" in json.dumps(mock.requests[1].messages[-1])


def test_a_message_that_arrives_during_the_last_reply_is_not_dropped(project, mock):
    hold = threading.Event()
    mock.script = [Reply("in feet", hold=hold), "in metres"]
    run = ask(project, "helper")
    stalled(mock, 1)
    project.api.send(run.id, "use metric units")
    hold.set()
    assert run.result()["output"] == "in metres"


def test_the_example_fans_out_to_researchers_that_work_side_by_side(sandbox):
    parts, together = ["moon", "sun", "coast"], threading.Barrier(3, timeout=60)

    def script(request):
        if request.prompt in parts:
            together.wait()
            return f"about the {request.prompt}"
        if request.turn == 0:
            return [tool_use("researcher", prompt=part) for part in parts]
        return "; ".join(result["text"] for result in request.results)

    with MockAnthropic(script) as mock:
        done = sandbox.finish(sandbox.python(EXAMPLE, "Why tides?", "--id", "tides", env=mock.env))
    assert done.stdout.splitlines() == [
        "about the moon; about the sun; about the coast",
        f"5 model calls, {billed(mock)} tokens",
    ]
    with sandbox.client() as client:
        assert [run["actor"] for run in client.list()] == ["lead"] + ["researcher"] * 3
