"""A race together with approvals, timers, children and `finally`."""

import time

import pytest

from tests.support.project import project, shared_project
from tests.support.sandbox import until

__all__ = ["project", "shared_project"]

APP = r"""
import contextlib

refund = effect.options(approval=True)

@actor
async def waiter(ctx: Context) -> str:
    return await ctx.receive()

@actor
async def late_approval(ctx: Context, rival: str) -> str:
    child = await ctx.spawn(waiter, id=f"{ctx.id}-child") if rival == "child" else None

    async def give_up(ctx):
        await (child.result() if child else ctx.sleep(1))
        if rival == "timer and steps":
            await ctx.call(effect, "tell")
            await ctx.call(effect, "tell")
        return "gave up"

    branches = [give_up, lambda ctx: ctx.call(refund, "refund")]
    return await ctx.race(*branches[:: -1 if rival == "timer second" else 1])

@actor
async def timely_approval(ctx: Context) -> str:
    return await ctx.race(lambda ctx: ctx.sleep(600), lambda ctx: ctx.call(refund, "refund"))

@actor
async def call_then_approval(ctx: Context) -> list:
    return await ctx.gather(lambda ctx: ctx.call(effect, "first"), lambda ctx: ctx.call(refund, "x"))

@tool
async def quote(name: str, after: str) -> None:
    note("began")
    await wait_at(after)
    await trio.sleep(0.05)
    (HERE / f"gate-{name}").touch()

@tool(idempotent=True)
async def quick() -> None:
    while not (HERE / "ledger").exists() or len((HERE / "ledger").read_text().split()) < 3:
        await trio.sleep(0.01)

@actor
async def unwinding(ctx: Context) -> list:
    closed = []

    def vendor(name, after):
        async def branch(ctx):
            try:
                await ctx.call(quote, name, after)
            finally:
                closed.append(name)
        return branch

    async def winner(ctx):
        await ctx.call(quick)
        (HERE / "gate-won").touch()

    await ctx.race(winner, vendor("a", "gate-b"), vendor("b", "gate-c"), vendor("c", "gate-won"))
    await ctx.call(effect, str(closed))
    die_once()
    return closed

@tool(reconcile=lambda: Done(None))
def unlock() -> None:
    note("unlock")
    die_once()

@contextlib.asynccontextmanager
async def locked(ctx):
    await ctx.call(effect, "lock")
    try:
        (HERE / "gate").touch()
        yield
    finally:
        await ctx.call(unlock)
        await ctx.call(effect, "unlocked")

@actor
async def cleaning(ctx: Context, how: str) -> None:
    async def loser(ctx):
        async with locked(ctx):
            if how == "swallows":
                with contextlib.suppress(BaseException):
                    await ctx.sleep(600)
                await ctx.call(effect, "went on")
            await (trio.sleep_forever() if how == "outside" else ctx.sleep(600))

    await ctx.race(loser, lambda ctx: ctx.call(pause, "gate"))
    await ctx.call(effect, "after")
    die_once("after")
"""


@pytest.mark.parametrize("rival", ["timer", "timer second", "timer and steps", "child"])
def test_what_came_before_a_late_approval_wins_and_the_call_is_not_made(project, rival):
    run = project.begin("late_approval", rival=rival)
    assert run.parked()["reason"] == "approval"
    if rival == "child":
        project.api.send(f"{run.id}-child", "done")
        project.api.wait(f"{run.id}-child")
    else:
        (timer,) = run.events("timer_started")
        until(lambda: time.time() > timer["info"]["deadline"])
    project.api.approve(run.id)
    assert run.resume().result() == "gave up"
    assert "refund" not in project.ledger()


def test_an_approval_in_time_wins_against_a_timer(project):
    run = project.begin("timely_approval")
    run.parked()
    project.api.approve(run.id)
    assert run.resume().result() == "refund"


def test_a_call_starts_before_a_later_sibling_parks_the_run(project):
    project.begin("call_then_approval").parked()
    assert project.ledger() == ["first"]


def test_losers_unwind_in_their_own_order_however_their_calls_settle(project):
    assert project.run("unwinding") == ["a", "b", "c"]


@pytest.mark.parametrize("how", ["sleeps", "swallows"])
def test_a_loser_takes_steps_to_clean_up_once_and_no_others(project, how):
    project.run("cleaning", how=how)
    effects = [line for line in project.ledger() if line != "at gate"]
    assert effects == ["lock", "unlock", "unlocked", "after"]


def test_a_loser_that_cannot_clean_up_says_so(project):
    run = project.begin("cleaning", how="outside")
    run.result()
    (warning,) = run.events("log")
    assert "was not taken" in warning["info"]["text"]
    assert f"line {project.place('await ctx.call(unlock)')}" in warning["info"]["text"]
