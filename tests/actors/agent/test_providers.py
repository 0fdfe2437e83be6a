"""One suite of agent scenarios, on every provider: logic in a simulation, and kills for real."""

import base64
import contextlib
import json
import os
import signal
from dataclasses import dataclass
from datetime import timedelta

import pytest

from actors import RunFailed, RunParked, tool
from actors.agent import Agent, Bedrock, Budget, OpenAIChat, Price, Vertex
from chaos import Simulation
from chaos._workloads.model import pointed_at
from chaos.mock import Fault, MockAnthropic, MockOpenAI, Reply, thinking, tool_use
from tests.actors.agent import mcp_server
from tests.support.crash_points import open_crashpoints
from tests.support.project import open_project
from tests.support.sandbox import until

PROVIDERS = {"anthropic": lambda: None, "openai": OpenAIChat, "bedrock": Bedrock, "vertex": Vertex}
PIXEL = "R0lGODlhAQABAIAAAAAAAP///yH5BAEAAAAALAAAAAABAAEAAAIBRAA7"
PDF = base64.b64encode(b"%PDF-1.4\n1 0 obj <</Type /Page>> endobj\n%%EOF").decode()
GO = {"prompt": "Go."}

ran = []


@tool
def add(a: int, b: int) -> int:
    """Add two numbers."""
    ran.append((a, b))
    return a + b


@tool(idempotent=True)
def read(size: int) -> str:
    return "x" * size


@tool(approval=True)
def pay(amount: int) -> str:
    ran.append(amount)
    return "paid"


@dataclass
class Verdict:
    score: int
    reasons: list[str]


@pytest.fixture(params=PROVIDERS)
def name(request):
    return request.param


@pytest.fixture
def agent(name):
    def make(**options):
        usual = {"tools": [add, read, pay], "price": Price(10, 50, 1), "context_window": 100_000}
        return Agent("Be brief.", model="unlisted", provider=PROVIDERS[name](), **usual | options)

    ran.clear()
    return make


@contextlib.contextmanager
def simulate(script, **options):
    mock = MockAnthropic(script, **options)
    with Simulation(model=mock) as sim:
        yield sim, mock.requests


def statuses(requests):
    return [request.status for request in requests]


def test_tools_run_once_and_each_result_reaches_the_model(agent, name):
    calls = [thinking("Both."), "I will.", tool_use("add", a=1, b=2), tool_use("add", a="x", b=2)]
    mock = MockAnthropic([calls, "It is 3."])
    with Simulation(model=mock, replay_every_step=True) as sim:
        assert sim.run(agent(), GO).output == "It is 3."
    first, last = mock.requests
    assert ("max_completion_tokens" in first.body) == (name == "openai")
    assert (first.system, first.prompt, ran) == ("Be brief.", "Go.", [(1, 2)])
    good, bad = last.results
    assert (good["text"], good["is_error"], bad["is_error"]) == ("3", False, True)
    assert "wrong arguments for add" in bad["text"]
    assert last.messages[1]["content"][0]["thinking"] == "Both."


@pytest.mark.parametrize("tools", [[], [add]])
def test_an_answer_of_the_wrong_shape_is_asked_for_again(agent, tools):
    with simulate(['{"score": "high"}', '{"score": 3, "reasons": ["a"]}']) as (sim, requests):
        assert sim.run(agent(output=Verdict, tools=tools), GO).output == Verdict(3, ["a"])
    assert "reasons" in json.dumps(requests[0].body)
    assert statuses(requests) == [200, 200]


def test_cached_tokens_are_billed_once_at_their_own_price(agent):
    usage = {"input_tokens": 100, "cache_read_input_tokens": 900, "output_tokens": 20}
    reply = Reply("Done.", usage=usage | {"cache_creation_input_tokens": 0})
    with simulate([reply]) as (sim, _):
        spent = sim.run(agent(), GO).usage
    assert (spent.tokens, spent.input_tokens, spent.cache_read_tokens) == (1020, 100, 900)
    assert spent.cost_usd == pytest.approx((100 * 10 + 900 * 1 + 20 * 50) / 1e6)


def test_a_dollar_cap_parks_before_it_is_passed_and_can_be_raised(agent):
    costly = Reply(tool_use("read", size=1), usage={"output_tokens": 900})
    capped = agent(max_tokens=1000, budget=Budget(max_cost_usd=0.15))
    with simulate([costly] * 5 + ["Done."]) as (sim, requests):
        with pytest.raises(RunParked) as parked:
            sim.run(capped, GO, id="a")
        assert parked.value.reason == "budget"
        assert 0.04 < sim.show("a")["usage"]["cost_usd"] <= 0.15
        result = sim.resume("a", max_cost_usd=5)
    assert result["usage"]["tokens"] == sum(request.tokens for request in requests)


def test_each_passing_fault_is_waited_out_and_runs_no_half_read_call(agent):
    free = [Fault.error(429, retry_after=3600), Fault.error(503)]
    billed = [Fault.early_end(), Fault.drop(), Fault.error_event(), Fault.hang()]
    script = [Reply(tool_use("add", a=1, b=2), faults=free + billed), "Done."]
    with simulate(script) as (sim, requests):
        began = sim.now
        usage = sim.run(agent(), GO).usage
        assert sim.now - began > timedelta(hours=1)
    assert (ran, len(requests), usage.calls, usage.cut_off_calls) == ([(1, 2)], 8, 2, len(billed))


def test_a_call_cut_at_the_token_limit_is_not_run(agent):
    script = [tool_use("add", a=1, b=10**60), "Done."]
    with simulate(script) as (sim, requests):
        assert sim.run(agent(max_tokens=10), GO).output == "Done."
    assert ran == []
    assert "cut off" in json.dumps(requests[1].messages[-1])


def test_a_bad_key_parks_until_a_person_resumes(agent):
    with simulate([Reply("Done.", faults=[Fault.error(401, "bad key")])]) as (sim, _):
        with pytest.raises(RunParked, match="bad key"):
            sim.run(agent(), GO, id="a")
        assert sim.resume("a")["output"] == "Done."


def test_a_refusal_is_no_answer(agent):
    script = [Reply("I", stop_reason="refusal")]
    with simulate(script) as (sim, _), pytest.raises(RunFailed, match="refusal"):
        sim.run(agent(), GO)


def test_an_overflow_is_compacted_and_the_work_goes_on(agent):
    def script(request):
        if request.system.startswith("Summarize"):
            return "Much was read."
        return "Done." if "Much was read." in request.prompt else tool_use("read", size=5000)

    with simulate(script, context_window=4000) as (sim, requests):
        assert sim.run(agent(max_tokens=500), GO).output == "Done."
    assert statuses(requests)[-3:] == [400, 200, 200]


def test_an_image_and_a_pdf_in_the_prompt_reach_the_model(agent):
    files = [
        {"type": "image", "source": {"type": "base64", "media_type": "image/gif", "data": PIXEL}},
        {
            "type": "document",
            "source": {"type": "base64", "media_type": "application/pdf", "data": PDF},
        },
    ]
    with simulate(["Seen."]) as (sim, requests):
        sim.run(agent(), {"prompt": [*files, {"type": "text", "text": "Look."}]})
    assert requests[0].messages[0]["content"][:2] == files


def test_a_request_refused_for_its_content_can_fail_the_run(agent):
    script = [Fault.error(400, "it breaks a policy")]
    with simulate(script) as (sim, _), pytest.raises(RunFailed, match="breaks a policy"):
        sim.run(agent(on_rejection="fail"), GO)


def test_a_call_waits_for_its_approval(agent):
    with simulate([tool_use("pay", amount=5), tool_use("pay", amount=6), "Done."]) as (
        sim,
        requests,
    ):
        id = sim.start(agent(), GO)
        assert (sim.show(id)["reason"], ran) == ("approval", [])
        sim.approve(id)
        sim.deny(id, reason="too much")
        assert sim.wait(id)["output"] == "Done."
    assert ran == [5]
    assert "too much" in requests[-1].results[0]["text"]


# With real processes, which share one supervisor.

APP = f"""
from actors.agent import *

def agent(name, provider):
    options = {{"tools": [effect, pause], "mcp": [server]}}
    return Agent(model="unlisted", context_window=100_000, provider=provider, name=name, **options)

server = MCPServer.stdio(
    "s", sys.executable, ["-S", {mcp_server.__file__!r}, HERE, "s"],
    env={{"TEST_SANDBOX": os.environ["TEST_SANDBOX"]}},
)
anthropic = agent("anthropic", None)
openai = agent("openai", OpenAIChat())
bedrock = agent("bedrock", Bedrock())
vertex = agent("vertex", Vertex())
"""


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    with (
        MockAnthropic([]) as messages,
        MockOpenAI([]) as chat,
        open_crashpoints() as points,
        pointed_at(messages, chat),
        open_project(tmp_path_factory.mktemp("providers"), APP, points.env) as project,
    ):
        yield project, points, {"openai": chat, None: messages}


@pytest.fixture
def real(shared, name):
    project, points, mocks = shared
    project.reset()
    mock = mocks.get(name, mocks[None])
    mock.requests.clear()
    return project, points, mock


def test_kills_in_a_reply_in_a_tool_and_between_turns_repeat_no_effect(real, name):
    project, points, mock = real
    picture = {"type": "image", "data": PIXEL, "mimeType": "image/gif"}
    mock.script = [
        Reply(tool_use("effect", line="first"), faults=[Fault.hang()]),
        tool_use("pause", gate="gate"),
        tool_use("s__send", reply={"result": {"content": [picture]}}),
        "Done.",
    ]
    with points.trap("actor.after_record", name="s__send") as between_turns:
        run = project.begin(name, prompt=f"Go, {name}.")
        until(lambda: mock.requests and mock.requests[0].stalled)
        run.kill()
        project.noted("at gate")
        run.kill()
        project.open("gate")
        os.kill(between_turns.wait()["pid"], signal.SIGKILL)
    result = run.result()

    assert (result["output"], run.show()["attempt"]) == ("Done.", 4)
    assert project.ledger() == ["first", "at gate", "at gate", "s send"]
    assert [request.turn for request in mock.requests] == [0, 0, 1, 2, 3]
    assert (result["usage"]["calls"], result["usage"]["cut_off_calls"]) == (4, 1)
    assert PIXEL in json.dumps(mock.requests[-1].messages[-1])
    assert mock.api_key not in json.dumps(run.events())
