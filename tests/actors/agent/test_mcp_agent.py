"""Agents with MCP servers, through the supervisor, the real SDKs and real kills."""

import itertools
import os

import pytest

from chaos.mock import Fault, MockAnthropic, Reply, tool_use
from tests.actors.agent import mcp_server
from tests.support.project import open_project
from tests.support.sandbox import alive, until

APP = f"""
from actors.agent import Agent, MCPServer

def server(name, mode="", **options):
    args = ["-S", {mcp_server.__file__!r}, HERE, name, mode]
    env = {{"TEST_SANDBOX": os.environ["TEST_SANDBOX"]}}
    return MCPServer.stdio(name, sys.executable, args, env=env, **options)

def agent(*servers, **options):
    return Agent(model="claude-opus-4-7", mcp=servers, **options)

@tool
def one__a_b() -> str:
    return "the local tool ran"

plain = agent(server("s"))
odd = agent(server("one", "odd"), server("two", "odd"), tools=[one__a_b])
shrinking = agent(server("s", "shrinking"))
mute = agent(server("s", "mute", timeout=0.3))
overridden = agent(server("s", idempotent={{"send": True, "put": False}}))
guarded = agent(server("s", approval=["send"]))
"""

SCRIPTS = {}
NUMBERS = itertools.count()


def answer(request):
    turn = SCRIPTS[request.prompt][request.turn]
    return turn(request) if callable(turn) else turn


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    with (
        MockAnthropic(answer) as mock,
        open_project(tmp_path_factory.mktemp("mcp"), APP, mock.env) as project,
    ):
        project.mock = mock
        yield project


@pytest.fixture
def project(shared):
    shared.reset()
    shared.mock.requests.clear()
    (shared.folder / "starts").write_text("")
    yield shared
    until(lambda: not any(map(alive, servers(shared))))  # None outlives its actor.


def begin(project, agent, *script):
    os.environ["PYTEST_CURRENT_TEST"] = __name__  # Each distinct environment costs a spawner.
    SCRIPTS[prompt := f"task {next(NUMBERS)}"] = script
    return project.begin(agent, prompt=prompt)


def servers(project):
    return [int(line.split()[-1]) for line in (project.folder / "starts").read_text().splitlines()]


def results(project):
    return [(result["text"], result["is_error"]) for result in project.mock.requests[-1].results]


def kill_in_model_call(project, run):
    until(lambda: any(request.stalled for request in project.mock.requests))
    run.kill()


def test_every_usable_tool_is_reached_under_its_own_name(project):
    def call_all(request):
        return [tool_use(tool["name"]) for tool in request.body["tools"]]

    run = begin(project, "odd", call_all, "done")
    assert run.end() == "completed"
    usable = [tool["name"] for tool in mcp_server.ODD if tool["name"] != "either"]
    expected = [f"{server} did {tool}" for server in ("one", "two") for tool in usable]
    assert sorted(results(project)) == sorted((x, False) for x in [*expected, "the local tool ran"])
    assert [request.status for request in project.mock.requests] == [200, 200]
    assert "skipped tool 'either' of MCP server 'two'" in str(run.events())


def test_a_replay_that_makes_no_new_call_starts_no_server(project):
    run = begin(project, "plain", tool_use("s__send"), Reply("done", faults=[Fault.hang()]))
    kill_in_model_call(project, run)
    assert run.end() == "completed"
    assert results(project) == [("s did send", False)]
    assert (project.ledger(), len(servers(project))) == (["s send"], 1)


def test_turns_replay_after_the_server_drops_their_tool(project):
    again = Reply([tool_use("s__send"), tool_use("s__read")], faults=[Fault.hang()])
    run = begin(project, "shrinking", tool_use("s__send"), again, "done")
    kill_in_model_call(project, run)
    assert run.end() == "completed"
    (text, is_error), read = results(project)
    assert is_error and "Unknown tool: send" in text
    assert read == ("s did read", False)
    assert project.mock.requests[-1].body["tools"] == project.mock.requests[0].body["tools"]
    assert project.ledger() == ["s send", "s read"]


@pytest.mark.parametrize(
    ("agent", "tool"), [("plain", "read"), ("plain", "put"), ("overridden", "send")]
)
def test_an_idempotent_call_is_repeated_after_a_kill(project, agent, tool):
    run = begin(project, agent, tool_use(f"s__{tool}", gate="gate"), "done")
    project.noted(f"s {tool}")
    run.kill()
    project.noted(f"s {tool}", times=2)
    assert [alive(pid) for pid in servers(project)] == [False, True]  # The first was still busy.
    project.open("gate")
    assert run.end() == "completed"
    assert results(project) == [(f"s did {tool}", False)]


@pytest.mark.parametrize(("agent", "tool"), [("plain", "send"), ("overridden", "put")])
def test_any_other_call_is_in_doubt_after_a_kill(project, agent, tool):
    run = begin(project, agent, tool_use(f"s__{tool}", gate="gate"))
    project.noted(f"s {tool}")
    run.kill()
    assert [step["name"] for step in run.parked()["in_doubt"]] == [f"s__{tool}"]
    assert (project.ledger(), len(servers(project))) == ([f"s {tool}"], 1)


def test_a_server_that_exits_in_an_at_most_once_call_parks_the_run(project):
    run = begin(project, "plain", tool_use("s__send", die="now"), tool_use("s__read"), "done")
    assert run.parked()["reason"] == "in_doubt"
    project.cli("resolve", run.id, "--done", '"it went out"')
    assert run.resume().end() == "completed"
    assert project.mock.requests[1].results[0]["text"] == "it went out"
    assert project.ledger() == ["s send", "s read"]


def test_a_server_that_exits_in_an_idempotent_call_is_replaced(project):
    run = begin(project, "plain", tool_use("s__read", die="now"), tool_use("s__send"), "done")
    assert run.end() == "completed"
    (lost,) = project.mock.requests[1].results
    assert lost["is_error"] and "its process ended" in lost["text"]
    assert results(project) == [("s did send", False)]
    assert len(servers(project)) == 2


def test_a_server_that_never_initialises_blocks_the_run(project):
    shown = begin(project, "mute").parked()
    assert shown["reason"] == "blocked"
    assert "MCP server 's' could not be reached: no answer in 0.3 s" in str(shown)
    assert not project.mock.requests


def test_a_call_that_needs_approval_waits_with_no_server_running(project):
    run = begin(project, "guarded", tool_use("s__send", to="ann"), "done")
    (asked,) = run.parked()["approvals"]
    assert (asked["name"], asked["arguments"]) == ("s__send", {"to": "ann"})
    until(lambda: not any(map(alive, servers(project))))
    assert not project.ledger()
    project.api.approve(run.id)
    assert run.resume().end() == "completed"
    assert project.ledger() == ["s send"]
