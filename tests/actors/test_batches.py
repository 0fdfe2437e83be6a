"""`ctx.map` over an actor, errors in an item's place, and the exceptions that a tool declares."""

from dataclasses import dataclass

import pytest

from actors import Context, RunCancelled, RunFailed, RunParked, ToolError, actor, tool
from actors.agent import Agent, Budget
from chaos import Simulation


@dataclass
class Page:
    number: int


@actor
async def read(ctx: Context, number: int, pause: float = 1) -> Page:
    await ctx.sleep(pause)
    if number % 5 == 3:
        raise ValueError(f"page {number} is torn")
    return Page(number)


@actor
async def book(ctx: Context, pages: int, limit: int = 4) -> list[str]:
    ends = await ctx.map(read, range(pages), limit, return_exceptions=True)
    return [end.error if isinstance(end, RunFailed) else repr(end) for end in ends]


def expected(pages):
    return [f"ValueError: page {n} is torn" if n % 5 == 3 else repr(Page(n)) for n in range(pages)]


@pytest.mark.parametrize("pages", [0, 1, 9])
def test_results_keep_their_order_and_types_and_a_failure_stops_no_other(pages):
    with Simulation(replay_every_step=True) as sim:
        assert sim.run(book, {"pages": pages}, id="b") == expected(pages)
        failed = sum(n % 5 == 3 for n in range(pages))
        progress = {"done": pages - failed, "failed": failed, "total": pages}
        assert sim.show("b")["progress"] == progress
        assert len(sim.list(parent="b")) == pages
        assert len(sim.list(parent="b", status="failed")) == failed


def test_the_parent_does_nothing_for_each_child_that_ends():
    with Simulation() as sim:
        assert sim.run(book, {"pages": 520, "limit": 20}, id="b") == expected(520)
        shown = sim.show("b")
    assert shown["attempt"] == 2 and shown["events"] < 15


def test_no_more_children_exist_than_the_limit_and_show_says_how_far_it_is():
    with Simulation() as sim:
        sim.start(book, {"pages": 20}, id="b")
        sim.advance(2.5)
        shown = sim.show("b")
        assert shown["progress"] == {"done": 7, "failed": 1, "total": 20}
        assert len(shown["children"]) == 4 and "12 unfinished items" in shown["why"]
        sim.cancel("b")
        sim.advance(60)
        assert len(sim.list(parent="b")) == 12 and not sim.list(status=["queued", "waiting"])


def test_without_return_exceptions_the_first_failure_is_raised_once_all_have_ended():
    @actor
    async def strict(ctx: Context) -> None:
        await ctx.map(read, [{"number": 8, "pause": 9}, {"number": 3}, {"number": 1, "pause": 20}])

    with Simulation() as sim:
        with pytest.raises(RunFailed, match="page 8 is torn"):
            sim.run(strict, id="s")
        assert [run["status"] for run in sim.list(parent="s")] == ["failed", "failed", "completed"]


def test_a_cancelled_child_is_an_error_in_its_place():
    @actor
    async def kinds(ctx: Context) -> list[str]:
        ends = await ctx.map(
            read, [{"number": n, "pause": 99} for n in (0, 1)], return_exceptions=True
        )
        return [type(end).__name__ for end in ends]

    with Simulation() as sim:
        sim.start(kinds, id="k")
        sim.cancel(sim.list(parent="k")[0]["id"])
        assert sim.wait("k") == [RunCancelled.__name__, "Page"]


def test_an_item_that_does_not_fit_is_named_and_nothing_starts():
    @actor
    async def careless(ctx: Context) -> None:
        await ctx.map(read, [{"number": 1}, {"numbr": 2}])

    with Simulation() as sim:
        with pytest.raises(RunFailed, match=r"item 1 of ctx\.map.*numbr"):
            sim.run(careless, id="c")
        assert not sim.list(parent="c")


def test_a_batch_that_loses_a_race_starts_no_more_children():
    @actor
    async def hurried(ctx: Context) -> None:
        await ctx.race(lambda ctx: ctx.sleep(2.5), lambda ctx: ctx.map(read, [0] * 50, 1))
        await ctx.sleep(100)

    with Simulation() as sim:
        sim.run(hurried, id="h")
        assert len(sim.list(parent="h")) == 3


def test_one_budget_covers_all_the_agents_of_a_batch():
    reader = Agent(model="claude-opus-4-7", max_tokens=100, name="reader")

    @actor(budget=Budget(max_tokens=2000))
    async def survey(ctx: Context) -> list[str]:
        return [each.output for each in await ctx.map(reader, [f"page {n}" for n in range(150)], 5)]

    with Simulation(model=lambda request: request.prompt.upper()) as sim:
        with pytest.raises(RunParked, match=r"sim.resume\('s', max_tokens=N\)"):
            sim.run(survey, id="s")
        assert 0 < sim.show("s")["usage"]["tokens"] <= 2000
        assert sim.resume("s", max_tokens=10**6) == [f"PAGE {n}" for n in range(150)]
        assert sim.show("s")["usage"]["calls"] == 150


def test_a_map_over_a_tool_can_return_its_errors():
    @tool
    def halve(number: int) -> float:
        return 1 / number

    @actor
    async def main(ctx: Context) -> list:
        ends = await ctx.map(halve, [2, 0, 4], return_exceptions=True)
        return [str(end) if isinstance(end, ToolError) else end for end in ends]

    with Simulation(replay_every_step=True) as sim:
        assert sim.run(main) == [0.5, "ZeroDivisionError: division by zero", 0.25]


class Declined(Exception):
    def __init__(self, code: int, *, card: str):
        super().__init__(f"{card} was declined")
        self.code = code


class Stolen(Declined):
    pass


@pytest.mark.parametrize("kind", [Declined, Stolen])
def test_a_declared_exception_is_not_retried_and_keeps_its_class_and_state_in_replay(kind):
    tries = []

    @tool(idempotent=True, retries=3, raises=(Declined,))
    def charge() -> None:
        tries.append(1)
        raise kind(51, card="visa")

    @actor
    async def pay(ctx: Context) -> list:
        try:
            await ctx.call(charge)
        except Declined as error:
            await ctx.sleep(60)
            return [type(error).__name__, error.code, str(error)]

    with Simulation(replay_every_step=True) as sim:
        assert sim.run(pay) == [kind.__name__, 51, "visa was declined"]
    assert tries == [1]


def test_show_names_only_the_item_that_still_needs_approval():
    @tool(approval=True)
    def refund(cents: int) -> None: ...

    @actor
    async def main(ctx: Context) -> None:
        await ctx.map(refund, [1, 2])

    with Simulation() as sim:
        sim.start(main, id="m")
        first, second = (each["step"] for each in sim.show("m")["approvals"])
        sim.approve("m", step=first)
        assert sim.show("m")["why"].endswith(f"): refund (step {second}) needs approval.")
