"""A restarted run sees what it saw before, and a started effect is seen through to its record."""

import pytest

from actors import RunCancelled, RunFailed
from tests.support.sandbox import until

APP = """
import random

@tool(idempotent=True)
async def dawdle(label: str, deadly: bool) -> str:
    await trio.sleep(random.random() / 100)
    if deadly:
        die_once(label)
    return label

@actor
async def rounds(ctx: Context, count: int) -> None:
    for round in range(count):
        arrivals = []

        def branch(side):
            async def steps(ctx):
                results = []
                for n in range(2):
                    deadly = f"{side}{n}" == ["a0", "b1", "a1", "b0"][round % 4]
                    results.append(await ctx.call(dawdle, f"{round}{side}{n}", deadly))
                    arrivals.append(results[-1])
                return results
            return steps

        def racer(side):
            async def steps(ctx):
                return await ctx.call(dawdle, side, False)
            return steps

        results = await ctx.gather(branch("a"), branch("b"))
        winner = await ctx.race(racer("x"), racer("y"))
        note(f"{round} {'+'.join(map(','.join, results))} {','.join(arrivals)} {winner}")
        await ctx.call(dawdle, f"{round}end", True)

@actor
async def twice(ctx: Context) -> None:
    await ctx.call(effect, "same")
    die_once()
    await ctx.call(effect, "same")
    await ctx.map(effect, ["mapped", "mapped"])

@tool
async def slow_effect() -> str:
    note("begun")
    await wait_at("gate")
    note("ended")
    return "receipt"

@tool(idempotent=True)
async def once_begun(fail: bool) -> str:
    await wait_at("ledger")
    if fail:
        raise ValueError("the sibling broke")
    return "quick"

async def slow(ctx):
    await ctx.call(slow_effect)
    return await ctx.call(effect, "next step")

@actor
async def raced(ctx: Context, pause_s: float = 0) -> str:
    async def loser(ctx):
        if pause_s:
            await trio.sleep(pause_s)
        return await slow(ctx)
    async def quick(ctx):
        result = await ctx.call(once_begun, False)
        note("won")
        return result
    return await ctx.race(loser, quick)

@actor
async def gathered(ctx: Context) -> None:
    async def broken(ctx):
        await ctx.call(once_begun, True)
    await ctx.gather(slow, broken)

@actor
async def alone(ctx: Context) -> str:
    return await slow(ctx)

@actor
async def patching(ctx: Context) -> list:
    async def first(ctx):
        await ctx.call(effect, "first")
        if first_time("kill"):
            await trio.sleep_forever()
        return await ctx.patched("new")
    return await ctx.gather(first, lambda ctx: ctx.call(pause, "gate"))

@actor
async def iterated(ctx: Context) -> list[str]:
    async def step(ctx: Context, seen: list[str]) -> list[str] | Done[list[str]]:
        values = [str(ctx.uuid()), str(ctx.uuid()), repr(ctx.random.random())]
        note(f"{len(seen) // 3} {' '.join(values)}")
        await ctx.call(effect, "effect")
        if len(seen) == 6:
            die_once()
        return Done(seen + values) if len(seen) == 9 else seen + values
    return await ctx.iterate(step, [])
"""


def test_branches_keep_their_results_order_and_winner_through_50_kills(project):
    run = project.begin("rounds", count=25)
    run.result()

    assert run.show()["attempt"] == 51
    views = {tuple(line.split()) for line in project.ledger()}
    assert sorted(int(view[0]) for view in views) == list(range(25)), "a replay saw something new"
    for n, results, _arrivals, _winner in views:
        assert results == f"{n}a0,{n}a1+{n}b0,{n}b1"
    assert {view[3] for view in views} == {"x", "y"}


def test_identical_calls_are_separate_steps(project):
    project.run("twice")
    assert project.ledger() == ["same", "same", "mapped", "mapped"]


def test_patched_is_true_in_a_new_run_that_was_killed_just_before_it(project):
    run = project.begin("patching")
    until((project.folder / "once-kill").exists)
    project.open("gate")
    until(lambda: "pause" in run.names("step_completed"))
    run.kill()

    assert run.result() == [True, "gate"]


def recorded(run):
    return [e["value"] for e in run.events("step_completed") if e["name"] == "slow_effect"]


def test_the_loser_of_a_race_records_its_effect_and_starts_no_more(project):
    run = project.begin("raced")
    project.noted("won")
    project.open("gate")

    assert run.result() == "quick"
    assert recorded(run) == ["receipt"]
    assert project.ledger() == ["begun", "won", "ended"]


@pytest.mark.parametrize("pause_s", [0, 0.2], ids=["at_once", "after_a_pause"])
def test_a_loser_killed_in_its_effect_parks_the_run(project, pause_s):
    run = project.begin("raced", pause_s=pause_s)
    project.noted("won")
    run.kill()

    assert [step["name"] for step in run.parked()["in_doubt"]] == ["slow_effect"]
    project.api.resolve(run.id, done="receipt")
    assert run.resume().result() == "quick"
    assert set(project.ledger()) == {"begun", "won"}


def test_an_effect_is_recorded_although_its_sibling_raised(project):
    run = project.begin("gathered")
    project.noted("begun")
    until(lambda: run.events("step_failed"))
    project.open("gate")

    with pytest.raises(RunFailed, match="the sibling broke"):
        run.result()
    assert recorded(run) == ["receipt"]


def test_a_cancelled_run_records_its_effect_and_starts_no_more(project):
    run = project.begin("alone")
    project.noted("begun")
    project.api.cancel(run.id)
    project.open("gate")

    with pytest.raises(RunCancelled):
        run.result()
    assert recorded(run) == ["receipt"]
    assert project.ledger() == ["begun", "ended"]
    assert run.events()[-1]["kind"] == "run_cancelled"


def test_an_unknown_outcome_stays_visible_on_a_cancelled_run(project):
    run = project.begin("alone")
    project.noted("begun")
    project.api.cancel(run.id)
    run.kill()

    assert run.end() == "cancelled"
    assert [step["name"] for step in run.show()["in_doubt"]] == ["slow_effect"]
    assert project.ledger() == ["begun"]


def test_an_iteration_draws_the_same_values_after_a_kill_and_no_others_do(project):
    run = project.begin("iterated")
    values = run.result()

    draws = [line.split() for line in project.ledger() if line != "effect"]
    assert [draw[0] for draw in draws] == ["0", "1", "2", "2", "3"]
    assert draws[2] == draws[3]
    assert values[6:9] == draws[2][1:]
    assert len(set(values)) == 12
    assert project.ledger().count("effect") == 4
    assert [point["iteration"] for point in project.api.checkpoints(run.id)] == [1, 2, 3, 4]
