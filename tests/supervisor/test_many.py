"""Commands on many runs at once, and every command that Perdure suggests, run as it is printed."""

import contextlib
import re
import shlex
import uuid

import pytest

from actors import RunCancelled, RunFailed, RunParked
from tests.support.project import project, shared_project

__all__ = ["project", "shared_project"]

APP = """
from actors.agent import Budget, Price, Usage

@tool(idempotent=True)
def fragile() -> str:
    if not (HERE / "gate-mended").exists():
        raise OSError("down")
    return "ok"

@tool
def wire() -> str:
    if first_time("wire"):
        raise OutcomeUnknown("the line went dead")
    return "ok"

@actor
async def failing(ctx: Context) -> str:
    return await ctx.call(fragile)

@actor
async def failing_child(ctx: Context) -> str:
    return await (await ctx.spawn(failing)).result()

@actor
async def failing_item(ctx: Context) -> str:
    return str((await ctx.map(failing, [{}], return_exceptions=True))[0])

@actor
async def doubtful(ctx: Context) -> str:
    return await ctx.call(wire)

@actor
async def asking(ctx: Context) -> str:
    return await ctx.call(effect.options(approval=True), "ok")

@actor
async def listening(ctx: Context) -> str:
    return await ctx.receive()

@actor
async def spending(ctx: Context) -> str:
    return await ctx.model_call(
        "call", lambda granted: "ok", model="own", max_input_tokens=500, max_tokens=10,
        price=Price(1, 1), usage=lambda _: Usage(output_tokens=1),
    )

@actor(budget=Budget(max_tokens=100))
async def capped(ctx: Context) -> str:
    return await (await ctx.spawn(spending)).result()

@actor
async def refused_charge(ctx: Context) -> str:
    return await ctx.call(fragile.options(idempotent=False, name="charge"))
"""
PLACEHOLDERS = {"N": "9000", "RESULT_JSON": '"ok"', "MESSAGE_JSON": '"ok"', "TEXT": "no"}


@pytest.fixture
def user(project):
    """A client and a command line of one new user."""
    name = f"-{uuid.uuid4().hex}"
    with project.client(user=name) as client:
        client.cli = lambda *words, **how: project.cli(*words, f"--user={name}", **how)
        client.begin = lambda actor, id: stopped(client, f"{project.folder}/app.py:{actor}", id)
        yield client


def stopped(client, target, id):
    client.start(target, id=id)
    if not target.endswith("listening"):  # With no daemon, that one stays queued.
        with contextlib.suppress(RunFailed, RunParked):
            client.wait(id, timeout=60)


def suggested(project, shown, when):
    (command,) = (each["command"] for each in shown["next"] if each["when"] == when)
    _, *words = shlex.split(command)
    return project.cli(*(PLACEHOLDERS.get(word, word) for word in words)).stdout.strip()


ODD_ID = "-it's max_cost_usd of run $HOME"


@pytest.mark.parametrize(
    ("actor", "when"),
    [
        ("doubtful", "if it did"),
        ("doubtful", "if it did not"),
        ("asking", "to allow it"),
        ("capped", "to raise it"),
        ("listening", "to go on"),
    ],
)
def test_a_suggested_command_lets_the_run_complete(project, user, actor, when):
    user.begin(actor, ODD_ID)
    if actor == "listening":
        user.send(ODD_ID, "ok")
    suggested(project, user.show(ODD_ID), when)
    assert user.wait(ODD_ID) == "ok"


@pytest.mark.parametrize("actor", ["failing", "failing_child", "failing_item"])
def test_the_suggested_retry_completes_once_the_cause_is_mended(project, user, actor):
    user.begin(actor, ODD_ID)
    project.open("gate-mended")
    is_batch, shown = actor == "failing_item", user.show(ODD_ID)
    again = suggested(project, shown, "to try those again" if is_batch else "to try again")
    assert user.wait(again) == "ok"
    if is_batch:
        assert f"{ODD_ID}/1.0" in suggested(project, shown, "to list what failed")
        assert "failed: ToolError" in suggested(project, shown, "to print its result")
    elif actor == "failing":
        assert "step_failed" in suggested(project, shown, "to find where to fork")
        assert "completed" in suggested(project, user.show(ODD_ID), "to see its retry")


def test_the_suggested_ways_to_refuse_send_and_end(project, user):
    user.begin("asking", "a")
    suggested(project, user.show("a"), "to refuse it")
    with pytest.raises(RunFailed, match="Denied"):
        user.wait("a")
    user.begin("listening", "-l")
    while (shown := user.show("-l"))["status"] != "waiting":
        with contextlib.suppress(TimeoutError):
            user.wait("-l", timeout=3)
    suggested(project, shown, "to send it a message")
    assert user.wait("-l") == "ok"
    user.begin("listening", "m")
    suggested(project, user.show("m"), "to end it")
    with pytest.raises(RunCancelled):
        user.wait("m")


def test_retry_takes_the_filters_of_list_and_says_how_to_go_on(project, user):
    for actor in ("failing", "failing_child", "refused_charge"):
        user.begin(actor, actor)
    rehearsal = user.cli("retry", "--since", "1h", "--dry-run")
    assert rehearsal.stdout.split() == ["failing", "failing_child", "refused_charge"]
    assert "charge (step 1)" in rehearsal.stderr and len(user.list()) == 4
    project.open("gate-mended")
    done = user.cli("retry", "--status", "failed")
    assert done.stdout.split() == [f"{id}-retry" for id in rehearsal.stdout.split()]
    resumed = project.cli(*shlex.split(re.search("to go on: perdure (.*)", done.stderr)[1]))
    assert resumed.stdout.count("completed") == 3
    assert not user.cli("retry", "--status", "failed").stdout


def test_resume_and_cancel_touch_only_the_runs_that_are_chosen(user):
    for actor, id in (("spending", "done"), ("asking", "a"), ("asking", "b"), ("capped", "c")):
        user.begin(actor, id)
    assert user.cli("cancel", "--actor", "asking", "--dry-run").stdout.split() == ["a", "b"]
    assert user.cli("cancel", "--actor", "asking", "--limit", "1").stdout.split() == ["b"]
    refusal = user.cli("resume", "--parent", "c", "--max-tokens", "9000", code=3).stderr
    assert "to raise it: perdure resume c --max-tokens 9000" in refusal
    assert not user.cli("resume", "c", "--max-tokens", "9000", "--no-wait").stdout
    statuses = {run["id"]: run["status"] for run in user.list()}
    assert [statuses[id] for id in ("a", "b", "c/1")] == ["parked", "cancelled", "queued"]
    said = user.cli("resume", "--since", "1h", code=3).stdout
    assert said.split() == ["a", "parked", "c", "completed", "c/1", "completed"]


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["cancel", "--all-users"], "give a run's id, or a filter"),
        (["retry", "x", "--status", "failed"], "not both"),
        (["cancel", "--status", "failed"], "not failed"),
        (["list", "--parent", "nobody"], "no run 'nobody'"),
    ],
)
def test_a_mistake_is_named(user, words, cause):
    user.begin("spending", "x")
    assert cause in user.cli(*words, code=2).stderr
