"""What a run's successor keeps, and what it tries again."""

import asyncio
from collections import Counter

import pytest

from actors import (
    Context,
    Done,
    OutcomeUnknown,
    RunFailed,
    RunParked,
    ToolError,
    UsageError,
    actor,
    idempotency_key,
    tool,
)  # fmt: skip
from actors.agent import Agent, Budget
from chaos import Simulation
from chaos.mock import tool_use

tries, broken, keys = Counter(), set(), []


@pytest.fixture
def sim():
    tries.clear(), broken.clear(), keys.clear()
    with Simulation() as sim:
        yield sim


@tool(idempotent=True, retries=0)
def fetch(name: str) -> str:
    tries[name] += 1
    keys.append((name, idempotency_key()))
    if name in broken:
        raise OSError(f"{name} is down")
    return f"{name}{tries[name]}"


charge = fetch.options(name="charge", idempotent=False)


@actor
async def item(ctx: Context, name: str) -> str:
    return await ctx.call(fetch, f"{name}-") + await ctx.call(fetch, name)


def fail_then_retry(sim, main, *names):
    broken.update(names)
    with pytest.raises(RunFailed):
        sim.run(main, id="r")
    broken.clear()
    return sim.wait(sim.retry("r"))


@actor
async def in_turn(ctx: Context) -> list[str]:
    return [await ctx.call(fetch, name) for name in "abc"]


@actor
async def mapped(ctx: Context) -> list[str]:
    return await ctx.map(fetch, "abc", limit=1)


@actor
async def gathered(ctx: Context) -> list[str]:
    return await ctx.gather(*(lambda ctx, name=name: ctx.call(fetch, name) for name in "abc"))


@actor(asyncio=True)
async def in_tasks(ctx: Context) -> list[str]:
    return await asyncio.gather(*(ctx.call(fetch, name) for name in "abc"))


@actor
async def looped(ctx: Context) -> list[str]:
    async def lap(ctx, got: list[str]):
        got = [*got, await ctx.call(fetch, "abc"[len(got)])]
        return Done(got) if len(got) == 3 else got

    return await ctx.iterate(lap, [])


@pytest.mark.parametrize("main", [in_turn, mapped, gathered, in_tasks, looped])
def test_only_what_failed_is_done_again_and_under_its_own_key(sim, main):
    assert fail_then_retry(sim, main, "b") == ["a1", "b2", "c1"]
    assert len({key for name, key in keys if name == "b"}) == 1


@actor
async def batched(ctx: Context) -> list[str]:
    return await ctx.map(item, "abc", limit=2)


@actor
async def spawned(ctx: Context) -> list[str]:
    children = [await ctx.spawn(item, {"name": name}) for name in "abc"]
    return [await child.result() for child in children]


@actor
async def nested(ctx: Context) -> list[str]:
    return (await ctx.map(batched, [{}]))[0]


@pytest.mark.parametrize("main", [batched, spawned, nested])
def test_children_keep_what_succeeded_in_them(sim, main):
    assert fail_then_retry(sim, main, "b") == ["a-1a1", "b-1b2", "c-1c1"]
    assert sim.verify()["ok"]


@pytest.mark.parametrize("over", [fetch, item])
def test_a_completed_run_is_retried_for_its_failed_items_again_and_again(sim, over):
    @actor
    async def lenient(ctx: Context) -> list[str]:
        ends = await ctx.map(over, "abc", return_exceptions=True)
        good = [end[-2:] for end in ends if isinstance(end, str)]
        return [await ctx.call(fetch, f"report of {len(good)}:"), *good]

    broken.update("ab")
    assert sim.run(lenient, id="r") == ["report of 1:1", "c1"]
    broken.remove("a")
    second = sim.retry("r")
    assert sim.wait(second) == ["report of 2:1", "a2", "c1"]
    broken.clear()
    third = sim.retry(second)
    assert sim.wait(third) == ["report of 3:1", "a2", "b3", "c1"]
    assert (sim.retry("r"), sim.retry(second)) == (second, third) == ("r-retry", "r-retry-2")
    assert (sim.show(second)["retry_of"], sim.show(second)["retried_as"]) == ("r", third)
    with pytest.raises(UsageError, match="no failed item"):
        sim.retry(third)


def test_a_failure_that_the_code_handled_stays_one(sim):
    @actor
    async def pay(ctx: Context) -> list[str]:
        try:
            paid = await ctx.call(charge, "visa")
        except ToolError:
            paid = await ctx.call(charge, "amex")
        return [paid, await ctx.call(fetch, "b")]

    assert fail_then_retry(sim, pay, "visa", "b") == ["amex1", "b2"]


def test_it_warns_of_the_at_most_once_calls_that_it_makes_again_in_children_too(sim):
    @actor
    async def bill(ctx: Context, name: str) -> str:
        return await ctx.call(charge, name)

    @actor
    async def billing(ctx: Context) -> list[str]:
        return await ctx.map(bill, "ab")

    with pytest.warns(UserWarning, match=r"effects: charge \(step \S+ of run 'r/\S+\.1'\)$"):
        assert fail_then_retry(sim, billing, "b") == ["a1", "b2"]


@pytest.mark.parametrize("child_is", ["failed", "waiting"])
def test_it_warns_of_a_child_that_it_spawns_anew_however_the_old_one_fares(sim, child_is):
    @actor
    async def refund(ctx: Context) -> None:
        await ctx.call(charge, "refund")
        await ctx.receive(timeout=1 if child_is == "failed" else None)

    @actor
    async def order(ctx: Context) -> None:
        try:
            await ctx.call(fetch, "a")
        finally:
            await ctx.spawn(refund)
            await ctx.sleep(60)

    with pytest.warns(UserWarning, match=r"charge \(step 1 of run 'r/2'\)"):
        fail_then_retry(sim, order, "a")
    assert tries["refund"] == 2


def test_a_call_whose_outcome_was_unknown_stays_in_doubt(sim):
    @tool
    def send() -> str:
        tries["send"] += 1
        raise OutcomeUnknown("the line dropped")

    @actor
    async def mail(ctx: Context) -> str:
        return await ctx.call(send)

    with pytest.raises(RunParked):
        sim.run(mail, id="r")
    with pytest.raises(UsageError, match="is parked"):
        sim.retry("r")
    sim.cancel("r")
    with pytest.raises(RunParked, match="in_doubt"):
        sim.wait(again := sim.retry("r"))
    sim.resolve(again, done="sent")
    assert sim.wait(again) == "sent" and tries["send"] == 1


def test_an_agent_pays_only_for_the_answer_that_failed_against_the_same_budget():
    answers = iter([tool_use("fetch", name="a")])
    agent = Agent(
        model="claude-opus-4-7", tools=[fetch], output=int, budget=Budget(max_tokens=10**5)
    )
    tries.clear(), broken.clear()
    with Simulation(model=lambda _: next(answers, "no number")) as sim:
        with pytest.raises(RunFailed):
            sim.run(agent, {"prompt": "count"}, id="r")
        calls, answers = sim.show("r")["usage"]["calls"], iter(['{"value": 7}'])
        again = sim.retry("r")
        assert sim.wait(again)["output"] == 7
        shown = sim.show(again)
    assert (shown["usage"]["calls"], shown["budget"]["max_tokens"]) == (calls + 1, 10**5)
    assert tries["a"] == 1


def test_prune_keeps_the_children_that_a_retry_would_use(sim):
    broken.add("b")
    with pytest.raises(RunFailed):
        sim.run(batched, id="r")
    broken.clear()
    sim.advance(10)
    assert not sim.prune(older_than=0, status="completed")["removed"]
    assert sim.wait(sim.retry("r")) == ["a-1a1", "b-1b2", "c-1c1"]
    sim.advance(10)
    sim.prune(older_than=0)
    assert not sim.list()


def test_check_passes_a_batch_in_flight_and_a_successor_that_has_spares_left(sim):
    @actor
    async def slow(ctx: Context, name: str) -> str:
        await ctx.sleep(60)
        return await ctx.call(fetch, name)

    @actor
    async def main(ctx: Context) -> list[str]:
        ends = await ctx.map(slow, "ab", return_exceptions=True)
        await ctx.sleep(len([end for end in ends if isinstance(end, str)]) * 100)
        return [await ctx.call(fetch, "z"), *map(str, ends)]

    broken.add("b")
    sim.run(main, id="r")
    broken.clear()
    again = sim.retry("r")
    assert sim.check() == {"ok": True, "runs": 1, "problems": []}
    sim.start(main, id="other")
    assert sim.check() == {"ok": True, "runs": 4, "problems": []}
    assert sim.wait(again) == ["z1", "a1", "b2"]


def test_a_fork_before_a_batch_warns_of_its_childrens_effects_and_one_after_reads_them(sim):
    @actor
    async def bill(ctx: Context, name: str) -> str:
        return await ctx.call(charge, name)

    @actor
    async def billing(ctx: Context) -> list[str]:
        return await ctx.map(bill, "ab")

    sim.run(billing, id="r")
    ended = next(x["seq"] for x in sim.log("r") if x["kind"] == "step_completed")
    after, before = sim.fork("r", at=ended), sim.fork("r", at=ended - 1)
    assert (after["repeats"], sim.wait(after["id"])) == ([], ["a1", "b1"])
    assert [each["run"] for each in before["repeats"]] == ["r/1.0", "r/1.1"]
    assert sim.wait(before["id"]) == ["a2", "b2"]


@pytest.mark.filterwarnings("ignore:at-most-once calls of charge")
def test_no_uuid_passes_to_another_item_and_later_effects_are_warned_of(sim):
    @actor
    async def bill(ctx: Context) -> list[str]:
        first = ctx.uuid()
        ends = await ctx.map(fetch, "abc", return_exceptions=True)
        orders = [str(ctx.uuid()) for end in ends if isinstance(end, str)]
        return [str(first), *[await ctx.call(charge, order) for order in orders]]

    broken.update("ab")
    first = sim.run(bill, id="r")
    broken.remove("a")
    with pytest.warns(UserWarning, match="calls of charge came after a failure"):
        second = sim.wait(sim.retry("r"))
    broken.clear()
    third = sim.wait(sim.retry("r-retry"))
    assert first[0] == second[0] == third[0]
    assert len({each[:36] for each in first + second + third}) == 1 + 1 + 2 + 3
    assert sim.wait(sim.fork("r-retry-2", at=sim.show("r-retry-2")["events"])["id"]) == third


def test_a_later_read_is_made_again_if_it_has_no_arguments_and_is_otherwise_warned_of(sim):
    @tool(idempotent=True)
    def count() -> int:
        return 3 - len(broken)

    @actor
    async def load(ctx: Context) -> list:
        await ctx.map(fetch, "abc", return_exceptions=True)
        return [await ctx.call(count), await ctx.call(fetch, "table")]

    broken.add("b")
    assert sim.run(load, id="r") == [2, "table1"]
    broken.clear()
    assert sim.wait(sim.retry("r")) == [3, "table1"]
    (line,) = (x["info"]["text"] for x in sim.log("r-retry") if x["kind"] == "log")
    assert line.startswith("warning: fetch (step 3) has the arguments that it had")


@tool(idempotent=True)
async def crawl() -> str:
    await asyncio.sleep(0.3 if broken else 0)
    return "ok"


@actor(asyncio=True)
async def limited(ctx: Context) -> str:
    return await asyncio.wait_for(ctx.call(crawl), 0.1)


@actor(asyncio=True)
async def limited_once(ctx: Context) -> str:
    async with asyncio.timeout(0.1):
        return await ctx.call(crawl.options(idempotent=False))


@actor(asyncio=True)
async def raced(ctx: Context) -> str:
    async def give_up(ctx):
        await ctx.sleep(0.1)
        raise TimeoutError

    return await ctx.race(give_up, lambda ctx: ctx.call(crawl))


@pytest.mark.parametrize("main", [limited, limited_once, raced])
def test_the_time_limit_that_failed_a_run_starts_anew(sim, main):
    assert fail_then_retry(sim, main, "slow") == "ok"


@pytest.mark.parametrize("over", [fetch, item])
def test_an_item_that_the_code_ran_again_itself_is_not_run_a_third_time(sim, over):
    @tool(idempotent=True)
    def mend(name: str) -> None:
        broken.discard(name)

    @actor
    async def twice(ctx: Context) -> None:
        ends = await ctx.map(over, "abc", return_exceptions=True)
        await ctx.call(mend, "b")
        await ctx.map(
            over, [x for x, end in zip("abc", ends, strict=True) if not isinstance(end, str)]
        )

    fail_then_retry(sim, twice, "b", "c")
    assert (tries["a"], tries["b"]) == (1, 2)


def test_a_fork_before_the_first_event_is_refused(sim):
    sim.run(in_turn, id="r")
    with pytest.raises(UsageError, match="has no event 0"):
        sim.fork("r", at=0)
