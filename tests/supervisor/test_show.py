"""What `show` says of each status and each crash. test_telemetry.py has a crash's cost."""

import shlex

import pytest

from actors import RunFailed
from supervisor._views import crashes
from tests.support.project import open_project
from tests.support.sandbox import until

APP = """
@tool(reconcile=lambda: None)
def checked() -> str:
    note("checked")
    die_once("checked")
    return "ok"

@tool
def email() -> str:
    die_once("email")
    return "sent"

@tool(idempotent=True)
def quiet(n: int) -> int:
    if n == 0:
        die_once("quiet")
    return n

@actor
async def unlucky(ctx: Context) -> str:
    await ctx.call(checked)
    return await ctx.call(email)

@actor
async def long(ctx: Context, steps: int) -> None:
    await ctx.map(quiet, range(steps), limit=50)
    raise ValueError("too\\x1b[2J long")

@actor
async def listener(ctx: Context) -> None:
    await ctx.call(pause, "gate")
    await ctx.receive(timeout=3600)

@actor
async def writer(ctx: Context, to: str) -> None:
    await ctx.send(to, await ctx.step("draft", lambda: "hello", approval=True))

@actor
async def reader(ctx: Context) -> str:
    await ctx.spawn(writer, {"to": ctx.id}, id="writer")
    note("spawned")
    return await ctx.receive()
"""


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    with open_project(tmp_path_factory.mktemp("show"), APP) as project:
        yield project


def verbs(shown):
    return [shlex.split(choice["command"])[1] for choice in shown["next"]]


def test_each_unfinished_status_has_a_reason_and_a_next_command(project):
    id = project.api.start(f"{project.folder}/app.py:listener", {}, id="it's idle")
    shown = project.api.show(id)
    assert shown["why"].startswith("It has not started yet; no daemon is up")
    assert shlex.split(shown["next"][0]["command"]) == [
        "perdure",
        "resume",
        id,
        "--store",
        project.store,
    ]

    run = project.begin("listener")
    project.noted("at gate")
    assert run.show()["why"].startswith("Attempt 1 has been running since")
    assert verbs(run.show()) == ["log", "cancel"]

    project.open("gate")
    until(lambda: run.show()["status"] == "waiting")
    assert "for a message or its timer" in run.show()["why"]
    assert verbs(run.show()) == ["send", "resume", "cancel"]

    project.api.cancel(run.id)
    assert run.end() == "cancelled"
    assert run.show()["why"].startswith("It was cancelled")
    assert run.show()["crashes"] == []


def test_a_run_that_waits_for_mail_names_a_parked_descendant_and_its_client_waits_on(project):
    run = project.begin("reader")
    project.noted("spawned")
    until(lambda: "Its descendant 'writer' is parked (approval)" in run.show()["why"])
    assert run.show()["blocked_by"] is None
    assert run.show()["next"][0]["command"].startswith("perdure show writer")
    project.api.approve("writer")
    assert run.result() == "hello"


def test_a_call_counts_as_repeated_only_if_it_began_again(project):
    run = project.begin("unlucky")
    shown = run.parked()
    assert "email (step 2) may or may not have taken effect" in shown["why"]
    assert verbs(shown) == ["resolve", "resolve", "resume"]
    text = project.cli("show", run.id).stdout
    assert "cut off and repeated: checked (step 1)" in text
    assert "cut off and not repeated: email (step 2)" in text
    assert f"perdure resolve {run.id} --retry" in text

    project.api.resolve(run.id, done="sent by hand")
    run.resume().result()
    shown = run.show()
    assert shown["why"].startswith("It completed") and verbs(shown) == ["wait"]
    assert [(c["attempt"], c["cause"], c["repeated"], c["tokens"]) for c in shown["crashes"]] == [
        (1, "killed by SIGKILL", [{"step": "1", "name": "checked"}], 0),
        (2, "killed by SIGKILL", [], 0),
    ]
    assert project.ledger().count("checked") == 2 and shown["crashes_since"] is None


def test_show_reads_only_the_end_of_a_long_log_and_says_so(project):
    run = project.begin("long", steps=crashes.WINDOW + 100)
    with pytest.raises(RunFailed):
        run.result()
    shown = run.show()
    assert (shown["attempt"], shown["crashes"]) == (2, [])
    assert shown["crashes_since"] == shown["events"] - crashes.WINDOW + 1
    assert verbs(shown) == ["retry", "log"]
    text = project.cli("show", run.id).stdout
    assert "It failed with ValueError: too" in text and "\x1b" not in text
    assert "only the last 2,000 events were read" in text
