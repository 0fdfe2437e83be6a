"""Child runs: spawning, waiting, monitoring, cancelling and parking."""

import pytest

from actors import RunCancelled, RunFailed, RunParked
from tests.support.project import kill, project, shared_project
from tests.support.sandbox import until

__all__ = ["project", "shared_project"]

APP = """
from dataclasses import dataclass

@actor
async def leaf(ctx: Context, word: str) -> str:
    if word == "raise":
        raise ValueError("no good")
    if word.startswith("gate"):
        await ctx.call(pause, word)
    return await ctx.call(effect, word)

@actor
async def where(ctx: Context) -> tuple[str, int]:
    return ctx.id, os.getpid()

@actor
async def family(ctx: Context) -> list:
    children = [await ctx.spawn(where), await ctx.spawn(where, id="named")]
    results = [await child.result() for child in children]
    return [[child.id for child in children], results, [type(r).__name__ for r in results]]

@actor
async def guardian(ctx: Context, word: str, id: str | None = None) -> str:
    child = await ctx.spawn(leaf, {"word": word}, id=id)
    try:
        return await child.result()
    except (RunFailed, RunCancelled) as error:
        return f"{type(error).__name__}: {error}"

@dataclass
class Pool:
    children: list[Child]
    results: list[str]

@actor
async def pooled(ctx: Context) -> list[str]:
    async def step(ctx, pool: Pool):
        count = len(pool.children)
        if count < 3:
            child = await ctx.spawn(leaf, {"word": f"word {count}"})
            return Pool([*pool.children, child], [])
        if len(pool.results) == 3:
            return Done(pool.results)
        die_once(len(pool.results))
        return Pool(pool.children, [*pool.results, await pool.children[len(pool.results)].result()])
    return await ctx.iterate(step, Pool([], []))

@actor
async def watcher(ctx: Context, id: str) -> list:
    exit = await ctx.monitor(id)
    return [exit.id, exit.status, exit.result, exit.error]

@tool
def doubtful() -> str:
    note("doubtful")
    die_once()
    return "again"

@actor
async def chain(ctx: Context, depth: int, end: str) -> str:
    if depth:
        child = await ctx.spawn(chain, {"depth": depth - 1, "end": end}, id=f"{ctx.id}+")
        return await child.result()
    if end == "doubt":
        return await ctx.call(doubtful)
    await ctx.call(effect, "listening")
    return await ctx.receive()
"""


def test_each_child_is_a_run_in_its_own_process_with_a_typed_result(project):
    run = project.begin("family")
    ids, results, types = run.result()
    assert ids == [id for id, _ in results] == [f"{run.id}/1", "named"]
    assert len({pid for _, pid in results}) == 2
    assert types == ["tuple", "tuple"]
    assert [project.show(id)["parent"] for id in ids] == [run.id, run.id]
    assert (run.show()["parent"], run.show()["children"]) == (None, [])


def test_a_childs_failure_or_cancellation_is_an_error_that_its_parent_can_catch(project):
    failure = project.run("guardian", word="raise")
    assert failure.startswith("RunFailed") and "no good" in failure

    run = project.begin("guardian", word="gate")
    project.noted("at gate")
    (child,) = run.show()["children"]
    project.api.cancel(child)
    assert run.result().startswith("RunCancelled")


def test_a_spawn_cannot_take_over_the_id_of_a_different_run(project):
    other = project.begin("leaf", word="mine")
    other.result()
    with pytest.raises(RunFailed, match=other.id):
        project.run("guardian", word="yours", id=other.id)
    assert project.ledger() == ["mine"]


def test_handles_survive_checkpoints_and_kills_in_the_state_of_iterate(project):
    run = project.begin("pooled")
    assert run.result() == ["word 0", "word 1", "word 2"]
    assert sorted(project.ledger()) == run.result()
    assert run.show()["attempt"] >= 4


def test_monitor_reports_an_end_that_is_past_or_wakes_for_one_to_come(project):
    failed = project.begin("leaf", word="raise")
    failed.end()
    id, status, result, error = project.run("watcher", id=failed.id)
    assert (id, status, result) == (failed.id, "failed", None) and "no good" in error

    slow = project.begin("leaf", word="gate")
    project.noted("at gate")
    watcher = project.begin("watcher", id=slow.id)
    until(lambda: (project.show(watcher.id) or {}).get("status") == "waiting")
    project.open("gate")
    assert watcher.result() == [slow.id, "completed", "gate", None]


def test_monitoring_an_unknown_run_is_an_error_and_not_an_endless_wait(project):
    with pytest.raises(RunFailed, match="nobody"):
        project.run("watcher", id="nobody")


def test_a_cancel_reaches_every_descendant_though_the_supervisor_is_killed(project):
    run = project.begin("chain", depth=2, end="listen")
    project.noted("listening")
    (supervisor,) = project.pids("supervisor")
    project.api.cancel(run.id)
    kill(supervisor)
    with pytest.raises(RunCancelled):
        run.result()
    ids = [f"{run.id}+", f"{run.id}++"]
    until(lambda: all(project.show(id)["status"] == "cancelled" for id in ids))
    until(lambda: not project.pids("actor"))


def test_a_parked_descendant_ends_the_wait_and_resuming_the_root_goes_on(project):
    run = project.begin("chain", depth=2, end="doubt")
    with pytest.raises(RunParked) as raised:
        run.result()
    assert (raised.value.id, raised.value.reason) == (f"{run.id}++", "in_doubt")
    assert f"resolve {run.id}++" in project.cli("wait", run.id, code=3).stderr

    project.api.resolve(raised.value.id, done="it happened")
    assert run.resume().result() == "it happened"
    assert project.ledger() == ["doubtful"]
