"""Times beyond the calendar, timeouts that fall due together, and a child that a fork shares."""

import sys

import pytest

from actors import RunCancelled, RunFailed
from tests.support.project import in_background
from tests.support.sandbox import until

APP = """
@actor
async def sleeper(ctx: Context) -> None:
    await ctx.gather(lambda ctx: ctx.sleep(10**400), lambda ctx: ctx.receive(timeout=1e300))

@tool(idempotent=True, timeout=0.5)
def hang(index: int) -> None:
    time.sleep(600)

@actor
async def hung(ctx: Context) -> str:
    try:
        await ctx.map(hang, range(8))
    except ToolError as error:
        return error.type_name

@actor
async def kid(ctx: Context, to: str) -> None:
    await ctx.send(to, "ready")

@actor
async def elder(ctx: Context) -> str:
    await ctx.spawn(kid, {"to": ctx.id})
    return await ctx.receive()

@actor
async def echo(ctx: Context, word: str) -> str:
    return word

@actor
async def giver(ctx: Context) -> None:
    child = await ctx.spawn(echo, {"word": "old"}, id="reused")
    await child.result()
    await ctx.send("holder", child)

@actor
async def holder(ctx: Context) -> str:
    return await (await ctx.receive()).result()
"""


def test_a_run_that_waits_for_ever_is_shown_and_cancelled(project):
    id = project.api.start(f"{project.folder / 'app.py'}:sleeper", deadline=sys.maxsize)
    waiting = in_background(project.api.wait, id, timeout=sys.maxsize)
    until(lambda: waiting.done() or project.show(id)["status"] == "waiting")
    assert project.show(id)["wake_at"].startswith("9999-12-31")
    project.api.cancel(id)
    assert isinstance(waiting.exception(60), RunCancelled)


def test_timeouts_that_fall_due_together_are_recorded_at_one_kill(project):
    run = project.begin("hung")
    assert run.result() == "TimeoutError"
    assert len(run.events("step_timed_out")) == 8
    assert run.show()["attempt"] < 8  # One for each, if they were recorded in turn.


def test_a_fork_warns_of_a_shared_child_whose_message_it_would_miss(project):
    run = project.begin("elder")
    assert run.result() == "ready"
    spawned = run.events("step_completed")[0]["seq"]
    with pytest.warns(UserWarning, match=f"shares these children with its source: '{run.id}/1'"):
        assert project.api.fork(run.id, at=spawned)["shared_children"] == [f"{run.id}/1"]
    assert project.api.fork(run.id, at=spawned - 1)["shared_children"] == []


def test_a_handle_to_a_pruned_child_does_not_name_a_new_run_with_its_id(project):
    app = project.folder / "app.py"
    project.api.start(f"{app}:holder", id="holder")
    project.run("giver")
    until(lambda: project.api.prune(older_than=0) and not project.show("reused"))
    project.api.run(f"{app}:echo", {"word": "new"}, id="reused")
    with pytest.raises(RunFailed, match="'reused' has been pruned"):
        project.api.wait("holder")
