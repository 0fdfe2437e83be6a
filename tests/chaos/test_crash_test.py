"""Crashing a user's own actor, against the real system."""

import json
import re
import shlex
import tempfile
from argparse import Namespace
from pathlib import Path

import pytest

from actors import Context, UsageError, actor, idempotency_key, tool
from chaos import crash_test
from chaos._crash_test import run
from chaos._workloads.model import pointed_at
from chaos.mock import MockAnthropic, thinking, tool_use

APP = """
import os
import random

@tool(idempotent=True)
def look(what: float) -> str:
    return "found"

@tool
def mail(to: str) -> str:
    note(f"mail {to}")
    return "sent"

@tool(reconcile=lambda: None)
def charge() -> str:
    note("charge")
    return "paid"

@actor
async def sound(ctx: Context, to: str) -> list:
    return [await ctx.call(look, ctx.random.random()), await ctx.call(mail, to), ctx.random.random()]

@actor
async def clock(ctx: Context, label: str) -> None:
    async def once(ctx, _):
        await ctx.call(look, time.time())
        await ctx.call(look, 0)
        return Done(None)
    await ctx.iterate(once, 0)

@actor
async def careless(ctx: Context) -> float:
    await ctx.call(charge)
    return random.random()

@actor
async def till(ctx: Context) -> list:
    taken = []
    while (to := await ctx.receive(str, timeout=30)) != "stop":
        taken.append(await ctx.call(mail, to))
    return taken

@actor
async def forgetful(ctx: Context, path: str) -> None:
    while True:
        await ctx.receive(int)
        if not os.path.exists(path):
            open(path, "w").close()
            await ctx.now()

@actor
async def broken(ctx: Context) -> None:
    raise ValueError("always")
"""

AGENT = """
from actors.agent import Agent

@tool(idempotent=True)
def add(a: int, b: int) -> int:
    note(a + b)
    return a + b

adder = Agent("You add.", model="claude-opus-4-7", tools=[add])
"""


@tool(idempotent=True)
def count(path: str) -> int:
    """Wrongly declared: each call changes what the next returns."""
    with open(path, "a+") as file:
        file.write(f"{idempotency_key()}\n")
        file.seek(0)
        return file.read().count(idempotency_key())


@actor
async def counter(ctx: Context, path: str) -> int:
    return await ctx.call(count, path)


@pytest.fixture(autouse=True)
def scratch(sandbox, monkeypatch, tmp_path_factory):
    """Where the stores of the tests go."""
    path = tmp_path_factory.mktemp("t")
    monkeypatch.setattr(tempfile, "tempdir", str(path))
    monkeypatch.chdir(sandbox.folder)
    sandbox.app(APP)
    return path


def command(target, **options):
    unset = dict.fromkeys(["input", "from_run", "store", "user", "kills", "seed", "duration"])
    defaults = {**unset, "send": None, "roles": None, "sweep": False, "json": False}
    return run.main(Namespace(target=target, **defaults | options))


def test_a_deterministic_actor_passes_a_sweep_and_learns_what_crashes_cost(
    sandbox, scratch, capsys
):
    report = crash_test("app.py:sound", {"to": "ada"}, sweep=True)

    assert report, str(report)
    assert (report.kills, report.runs) == (7, 8)
    found = {(x.kind, x.name, x.step, x.fatal) for x in report.findings}
    assert found == {("repeated", "look", "1", False), ("in_doubt", "mail", "2", False)}
    assert sandbox.ledger() == ["mail ada"] * report.runs
    assert capsys.readouterr().err.startswith("The tools of app.py:sound will really run")
    assert list(scratch.iterdir()) == []


def test_the_clock_in_actor_code_is_named_and_the_failure_can_be_repeated(sandbox, capsys):
    input = '{"label": "it\'s $HOME"}'
    assert command("app.py:clock", input=input, kills=2, seed=7, json=True) == 1

    report = json.loads(capsys.readouterr().out)
    named = [x for x in report["findings"] if x["fatal"]]
    assert {(x["kind"], x["name"], x["step"]) for x in named} == {
        ("nondeterminism", "look", "1.i0.1")
    }
    assert "ctx.now()" in named[0]["remedy"]
    repeat = ["app.py:clock", "--input", input, "--seed", "7", "--kills", "2"]
    assert shlex.split(report["command"]) == ["python", "-m", "chaos", *repeat]
    assert Path(report["kept"]).is_file()


def test_a_blind_reconcile_hook_and_a_random_result_both_fail(sandbox, capsys):
    assert command("app.py:careless", kills=2) == 1

    text = capsys.readouterr().out
    assert "FAIL charge (step 1): it had finished, but its reconcile hook returned None" in text
    assert "Non-determinism:\n  FAIL the result was 0." in text
    assert "To repeat the plan: python -m chaos app.py:careless --seed " in text
    assert sandbox.ledger() == ["charge"] * 4  # In three runs.


def test_an_actor_object_whose_tool_is_not_as_idempotent_as_it_says(sandbox):
    report = crash_test(counter, {"path": str(sandbox.folder / "calls")})

    assert not report
    assert "count (step 1): called again, it gave 2; called once, it gives 1" in repr(report)
    assert report.target == f"{__name__}:counter"


def test_an_agent_is_tested_on_recorded_replies_without_asking_the_model(sandbox, monkeypatch):
    sandbox.app(AGENT, "agent.py")
    script = [[thinking("Easy."), tool_use("add", a=2, b=3)], "It is 5."]
    with MockAnthropic(script) as model:
        input = '{"prompt": "2+3?"}'
        sandbox.cli("run", "agent.py:adder", "--id", "paid", "--input", input, env=model.env)
        for name, value in model.env.items():
            monkeypatch.setenv(name, value)

        report = crash_test("agent.py:adder", from_run="paid", store=sandbox.store, kills=4)

        assert len(model.requests) == 2
    assert report, str(report)
    assert report.kills == 4
    found = sorted((x.kind, x.name) for x in report.findings)
    assert found == [("paid_twice", "agent.turn")] * 2 + [("repeated", "add")]
    assert sandbox.ledger() == ["5"] * 7  # The recorded run, five more, and one repeat.


def test_messages_arrive_once_and_in_order_whichever_process_is_killed(sandbox):
    roles = ["actor", "journal", "supervisor"]
    messages = ["ada", "bob", "stop", "unread"]
    report = crash_test("app.py:till", messages=messages, roles=roles, kills=6, seed=1)

    assert report, str(report)
    assert report.killed == dict.fromkeys(roles, 2)
    assert "Killed: actor 2, journal 2, supervisor 2\nMessages: 4 sent, 3 received" in str(report)
    assert sandbox.ledger() == ["mail ada", "mail bob"] * 7


def test_the_supervisors_death_leaves_a_call_in_doubt_and_the_journals_does_not():
    report = crash_test("app.py:sound", {"to": "ada"}, roles=["journal", "supervisor"], kills=4)

    assert report.killed == {"journal": 2, "supervisor": 2}
    assert {x.kind for x in report.findings} == {"repeated", "in_doubt"}
    for finding in report.findings:
        assert finding.times == 1
        assert finding.crash.startswith("with a kill of the supervisor at actor.after_tool")


def test_an_actor_that_never_ends_is_compared_up_to_its_wait_for_more(sandbox, capsys):
    Path("one.json").write_text("1")
    input = json.dumps({"path": str(sandbox.folder / "seen")})
    options = {"send": ["@one.json"], "roles": ("journal",), "kills": 1, "json": True}
    assert command("app.py:forgetful", input=input, seed=1, **options) == 1

    report = json.loads(capsys.readouterr().out)
    assert [x["what"] for x in report["findings"]] == ["step 2 of the undisturbed run was left out"]
    assert report["command"].endswith("--roles journal --seed 1 --kills 1 --send=@one.json")


def test_an_agent_is_told_each_message_once_in_every_run(sandbox):
    sandbox.app(AGENT, "agent.py")
    with MockAnthropic(lambda _: "It is 5.") as model, pointed_at(model):
        report = crash_test("agent.py:adder", {"prompt": "2+3?"}, messages=["Hi", "Ho"], kills=2)

    assert report, str(report)
    assert report.received == 2
    told = [re.findall("H[io]", json.dumps(x.messages)) for x in model.requests]
    assert told == [["Hi", "Ho"]] * 4  # Three runs, of which one lost its reply.


def test_an_actor_that_fails_undisturbed_gets_no_verdict(capsys):
    assert command("app.py:broken") == 3
    assert "failed: ValueError: always" in capsys.readouterr().out


def test_bad_usage_names_its_cause_and_runs_no_tool(sandbox, scratch, capsys):
    for target, options, cause in [
        ("app.py", {}, "a target is file.py:name"),
        ("gone.py:sound", {}, "no such file: gone.py"),
        ("app.py:sounds", {}, "did you mean 'sound'"),
        ("app.py:sound", {"input": '{"too": "ada"}'}, "too"),
        ("app.py:sound", {"input": "{"}, "--input is not valid JSON"),
        ("app.py:sound", {"input": "[1]"}, "must be an object"),
        ("app.py:sound", {"input": "@gone.json"}, "cannot read gone.json"),
        ("app.py:sound", {"from_run": "nobody", "store": sandbox.store}, "nobody"),
        ("app.py:sound", {"store": sandbox.store}, "--from-run"),
        ("app.py:sound", {"sweep": True, "kills": 1}, "no number of kills"),
        ("app.py:till", {"send": ["stop"]}, "--send is not valid JSON"),
    ]:
        assert command(target, **options) == 2
        assert cause in capsys.readouterr().err.partition("error: ")[2]
    with pytest.raises(UsageError, match="not an actor"):
        crash_test(count)
    with pytest.raises(UsageError, match="messages must be a list, not str"):
        crash_test("app.py:till", messages="stop")
    with pytest.raises(UsageError, match="roles must list some of actor, journal, supervisor"):
        crash_test("app.py:till", roles=["spawner"])
    assert sandbox.ledger() == []
    assert list(scratch.iterdir()) == []
