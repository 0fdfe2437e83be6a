"""Times beyond the calendar, timeouts that fall due together, and a child that a fork shares."""

import sys

import pytest

from actors import RunCancelled, RunFailed
from tests.cases.rig import in_background
from tests.lab import until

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


def test_a_run_that_waits_for_ever_is_shown_and_cancelled(rig):
    id = rig.api.start(f"{rig.folder / 'app.py'}:sleeper", deadline=sys.maxsize)
    waiting = in_background(rig.api.wait, id, timeout=sys.maxsize)
    until(lambda: waiting.done() or rig.show(id)["status"] == "waiting")
    assert rig.show(id)["wake_at"].startswith("9999-12-31")
    rig.api.cancel(id)
    assert isinstance(waiting.exception(60), RunCancelled)


def test_timeouts_that_fall_due_together_are_recorded_at_one_kill(rig):
    run = rig.begin("hung")
    assert run.result() == "TimeoutError"
    assert len(run.events("step_timed_out")) == 8
    assert run.show()["attempt"] < 8  # One for each, if they were recorded in turn.


def test_a_fork_warns_of_a_shared_child_whose_message_it_would_miss(rig):
    run = rig.begin("elder")
    assert run.result() == "ready"
    spawned = run.events("step_completed")[0]["seq"]
    with pytest.warns(UserWarning, match=f"shares these children with its source: '{run.id}/1'"):
        assert rig.api.fork(run.id, at=spawned)["shared_children"] == [f"{run.id}/1"]
    assert rig.api.fork(run.id, at=spawned - 1)["shared_children"] == []


def test_a_handle_to_a_pruned_child_does_not_name_a_new_run_with_its_id(rig):
    app = rig.folder / "app.py"
    rig.api.start(f"{app}:holder", id="holder")
    rig.run("giver")
    until(lambda: rig.api.prune(older_than=0) and not rig.show("reused"))
    rig.api.run(f"{app}:echo", {"word": "new"}, id="reused")
    with pytest.raises(RunFailed, match="'reused' has been pruned"):
        rig.api.wait("holder")
