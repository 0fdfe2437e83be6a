"""An asyncio body gives the same outcome live and in every replay."""

import asyncio
import concurrent.futures
import contextlib
import contextvars
import random
import time
from datetime import timedelta

import anyio
import pytest
import trio
from pydantic import BaseModel

from actors import Done, RunFailed, RunParked, UsageError, actor, current_context, tool
from actors._engine.line import Line
from chaos import Simulation

DAY_S = 86_400


@pytest.fixture(params=[False, True], ids=["live", "replayed"])
def sim(request):
    with Simulation(replay_every_step=request.param) as simulation:
        yield simulation


@pytest.fixture
def effects():
    return []


@pytest.fixture
def charge(effects):
    @tool
    async def charge(what: str, seconds: float = 0) -> str:
        await asyncio.sleep(seconds)
        effects.append(what)
        return what.upper()

    return charge


@tool(idempotent=True)
async def echo(value, seconds: float = 0):
    await asyncio.sleep(seconds)
    return value


def play(sim, body, **options):
    return sim.run(actor(body, asyncio=True), id="run", **options)


def kinds(sim, kind):
    return [event for event in sim.log("run") if event["kind"] == kind]


def took_s(sim, began):
    return (sim.now - began).total_seconds()


def test_any_task_may_take_steps(sim, charge, effects):
    async def body(ctx):
        async def twice(what):
            return [await ctx.call(charge, what + "1", 2), await ctx.call(charge, what + "2")]

        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(twice(what)) for what in "ab"]
        rest = await asyncio.gather(ctx.call(charge, "c"), ctx.map(charge, "de"))
        return [task.result() for task in tasks] + rest

    assert play(sim, body) == [["A1", "A2"], ["B1", "B2"], "C", ["D", "E"]]
    assert sorted(effects) == ["a1", "a2", "b1", "b2", "c", "d", "e"]


def test_tasks_that_share_a_list_see_one_order_whatever_their_sleeps(sim):
    async def body(ctx):
        seen = []

        async def worker(name):
            for _ in range(4):
                await asyncio.sleep(random.random())  # No replay sleeps for as long.
                seen.append(name)
                seen.append(await ctx.call(echo, len(seen), 0.3))

        await asyncio.gather(*map(worker, "abc"))
        return await ctx.call(echo, seen) == seen

    assert play(sim, body) is True


def test_sets_of_tasks_and_coroutines_keep_their_order(sim):
    async def body(ctx):
        calls = [ctx.call(echo, n) for n in range(12)]
        seen = [await each for each in asyncio.as_completed(calls)]
        done, _ = await asyncio.wait([asyncio.create_task(ctx.call(echo, n)) for n in range(12)])
        seen += [task.result() for task in done]
        return sorted(await ctx.call(echo, seen))

    assert play(sim, body) == sorted(2 * list(range(12)))


@pytest.mark.parametrize("way", ["wait_for", "timeout", "anyio"])
def test_a_timeout_cuts_a_call_short_and_no_replay_waits_for_it_again(sim, way):
    async def body(ctx):
        try:
            if way == "wait_for":
                await asyncio.wait_for(ctx.call(echo, "late", DAY_S), 100)
            elif way == "timeout":
                async with asyncio.timeout(100):
                    await ctx.call(echo, "late", DAY_S)
            else:
                with anyio.fail_after(100):
                    await ctx.call(echo, "late", DAY_S)
        except TimeoutError:
            return [await ctx.call(echo, n) for n in range(3)]

    began = sim.now
    assert play(sim, body) == [0, 1, 2]
    assert 100 <= took_s(sim, began) < 110


def test_a_timeout_around_no_step_is_not_waited_out_again(sim):
    async def body(ctx):
        _, pending = await asyncio.wait([asyncio.create_task(asyncio.sleep(DAY_S))], timeout=100)
        return [await ctx.call(echo, len(pending)) for _ in range(3)]

    began = sim.now
    assert play(sim, body) == [1, 1, 1]
    assert took_s(sim, began) < 110


def test_a_cancelled_at_most_once_call_settles_before_its_task_hears(sim, charge, effects):
    async def body(ctx):
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(ctx.call(charge, "card", 5), 1)
        return await ctx.call(echo, list(effects))

    assert play(sim, body) == effects == ["card"]
    assert [event["name"] for event in kinds(sim, "outcome_unseen")] == ["charge"]


def test_a_failing_task_cancels_its_siblings_whose_cleanup_takes_steps(sim, charge, effects):
    async def body(ctx):
        async def book():
            try:
                await ctx.sleep(DAY_S)
            finally:
                await ctx.call(charge, "undo")

        async def fail():
            raise ValueError(await ctx.call(echo, "no room", 1))

        try:
            async with asyncio.TaskGroup() as group:
                group.create_task(book())
                group.create_task(fail())
        except* ValueError as errors:
            said = str(errors.exceptions[0])
        return await ctx.call(echo, said)

    assert (play(sim, body), effects) == ("no room", ["undo"])


def test_a_receive_that_is_cancelled_swallows_no_message():
    async def body(ctx):
        await ctx.sleep(10)
        await ctx.now()
        first = asyncio.create_task(ctx.now())
        waiter = asyncio.create_task(ctx.receive(str))
        await first  # By now the journal has given the waiter its message.
        waiter.cancel()
        await asyncio.wait([waiter])
        await ctx.sleep(DAY_S)  # The rest is in another attempt.
        return [waiter.cancelled(), await ctx.receive(str), await ctx.receive(str)]

    with Simulation() as sim:
        id = sim.start(actor(body, asyncio=True), id="run")
        sim.send(id, "one")
        sim.send(id, "two")
        assert sim.wait(id) == [True, "one", "two"]
        assert sim.verify()["problems"] == []
        sim.fork(id, at=kinds(sim, "outcome_unseen")[0]["seq"], new_id="fork")
        assert sim.wait("fork") == [True, "one", "two"]


def test_a_run_forks_after_a_loop_was_cancelled_at_its_checkpoint(sim):
    async def body(ctx):
        async def lap(ctx, count: int) -> int:
            return count + 1

        first = asyncio.create_task(ctx.now())
        loop = asyncio.create_task(ctx.iterate(lap, 0))
        await first  # By now the journal has the loop's first checkpoint.
        loop.cancel()
        await asyncio.wait([loop])
        return await ctx.call(echo, loop.cancelled())

    id = sim.start(actor(body, asyncio=True), id="run")
    assert sim.wait(id) is True
    [unseen] = kinds(sim, "outcome_unseen")
    assert unseen["name"] == "ctx.iterate"
    sim.fork(id, at=unseen["seq"], new_id="fork")
    assert sim.wait("fork") is True


def test_race_gather_and_messages_work_as_on_trio(sim, charge, effects):
    @actor(asyncio=True)
    async def doubler(ctx):
        request = await ctx.receive(int)
        await ctx.reply(request, 2 * request.message)
        return "done"

    async def body(ctx):
        child = await ctx.spawn(doubler)
        won = await ctx.race(lambda c: c.call(charge, "slow", 5), lambda c: c.call(echo, "fast", 1))
        both = await ctx.gather(lambda c: c.ask(child.id, 21), lambda c: child.result())
        return [won, list(effects), both]

    assert play(sim, body) == ["fast", ["slow"], [42, "done"]]


def test_a_timer_that_fell_due_during_a_park_beats_a_late_approval(sim, charge, effects):
    async def body(ctx):
        refund = charge.options(approval=True)
        return await ctx.race(lambda c: c.call(refund, "refund"), lambda c: c.sleep(60))

    with pytest.raises(RunParked):
        play(sim, body)
    sim.advance(120)
    sim.approve("run")
    assert (sim.wait("run"), effects) == (None, [])


def test_chance_and_logs_belong_to_each_task(sim):
    async def body(ctx):
        async def one(n):
            ctx.log(n)
            return await ctx.call(echo, [str(ctx.uuid()), ctx.random.random()], n)

        return await asyncio.gather(*map(one, range(3)))

    assert len({str(each) for each in play(sim, body)}) == 3
    assert len(kinds(sim, "log")) == 3


class Tally(BaseModel):
    seen: list[int] = []


def test_a_resumed_loop_skips_what_its_checkpoint_covers(sim):
    laps = []

    async def lap(ctx, tally: Tally) -> Tally | Done[Tally]:
        laps.append(len(tally.seen))
        new = await asyncio.gather(*(ctx.step("n", lambda n=n: n) for n in (1, 2)))
        await ctx.sleep(DAY_S)
        tally = Tally(seen=tally.seen + new)
        return Done(tally) if len(tally.seen) == 8 else tally

    async def body(ctx):
        return (await ctx.iterate(lap, Tally())).seen

    assert play(sim, body) == [1, 2] * 4
    assert laps == sorted(laps)
    assert kinds(sim, "checkpoint")[-1]["info"]["since"] > 0


def test_a_loop_beside_another_task_hides_none_of_its_steps(sim, charge, effects):
    async def lap(ctx, count):
        await ctx.sleep(10)
        return Done(count) if count == 5 else count + 1

    async def body(ctx):
        async def other():
            for what in "abc":
                await ctx.call(charge, what)
                await ctx.sleep(7)

        return await asyncio.gather(ctx.iterate(lap, 0), other())

    assert (play(sim, body), effects) == ([5, None], ["a", "b", "c"])


def test_a_run_that_only_waits_is_suspended_unless_it_has_a_timer():
    async def body(ctx, heartbeat: bool):
        beating = asyncio.create_task(asyncio.sleep(DAY_S if heartbeat else 0))
        await ctx.sleep(timedelta(hours=1))
        beating.cancel()

    with Simulation() as sim:
        ids = [sim.start(actor(body, asyncio=True), {"heartbeat": x}) for x in (False, True)]
        sim.advance(60)
        assert [sim.show(id)["status"] for id in ids] == ["waiting", "running"]


def test_a_step_that_nothing_waited_for_is_reported(sim, charge, effects):
    async def body(ctx):
        asyncio.create_task(ctx.call(charge, "forgotten"))  # noqa: RUF006

    play(sim, body)
    (line,) = kinds(sim, "log")
    assert ("nothing waited" in line["info"]["text"], effects) == (True, [])


def test_a_step_runs_in_its_callers_context_and_has_no_ctx(sim):
    request_id = contextvars.ContextVar("request_id")

    async def inside():
        return [request_id.get(), current_context() is None]

    async def body(ctx):
        request_id.set("r1")
        return [await current_context().step("look", inside), await ctx.step("get", request_id.get)]

    assert play(sim, body) == [["r1", True], "r1"]
    assert current_context() is None


@pytest.mark.parametrize("way", ["await", "async for", "anext"])
def test_a_replay_waits_for_a_thread_of_anyios(sim, way):
    async def work():
        await anyio.to_thread.run_sync(time.sleep, 0.05)

    async def stream():
        yield await work()

    async def body(ctx):
        if way == "async for":
            return [await ctx.call(echo, n) async for _ in stream() for n in range(2)]
        await (work() if way == "await" else anext(stream(), None))
        return [await ctx.call(echo, n) for n in range(2)]

    assert play(sim, body) == [0, 1]


@pytest.mark.parametrize("ends", ["in the step", "in the thread"])
@pytest.mark.parametrize("by", ["timeout", "race"])
def test_a_task_that_passes_through_a_thread_is_cancelled_where_it_was(by, ends, charge, effects):
    """In a replay, the threads take as long as they must to change the order."""
    attempts, is_far = [], ends == "in the step"
    limit_s = 100 if is_far else 0.05

    async def work(ctx):
        await ctx.call(echo, "first")
        await asyncio.to_thread(time.sleep, 0.3 if (len(attempts) == 1) != is_far else 0)
        await ctx.call(echo, "second", DAY_S)

    async def limit(ctx):
        await asyncio.to_thread(time.sleep, 0 if len(attempts) == 1 or is_far else 0.1)
        await ctx.call(echo, "limit", limit_s)

    async def body(ctx):
        attempts.append(1)
        await ctx.sleep(1)  # Until the test waits, threads take no virtual time.
        if by == "race":
            await ctx.race(work, limit)
        else:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(limit_s):
                    await work(ctx)
        await ctx.call(charge, "after")
        await ctx.sleep(DAY_S)
        return len(attempts)

    with Simulation() as sim:
        assert play(sim, body) == 2
        assert effects == ["after"]
        sim.fork("run", at=kinds(sim, "step_completed")[-1]["seq"], new_id="fork")
        assert sim.wait("fork") == 3


@pytest.mark.parametrize("unreached", ["after", "other"])
@pytest.mark.parametrize("threads_before", [0, 1])
def test_a_thread_that_is_quick_in_a_replay_does_not_outrun_its_timeout(
    threads_before, unreached, charge, effects
):
    attempts = []

    def thread(is_done):
        future = concurrent.futures.Future()
        if is_done:
            future.set_result(None)
        return asyncio.wrap_future(future)

    async def body(ctx):
        attempts.append(1)
        await ctx.call(echo, "first")
        for _ in range(threads_before):
            await thread(is_done=True)
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(1):
                await thread(is_done=len(attempts) > 1)
                await ctx.call(charge, unreached)
        await ctx.call(charge, "after")
        await ctx.sleep(DAY_S)
        return len(attempts)

    with Simulation() as sim:
        assert (play(sim, body), effects) == (2, ["after"])


def test_a_replay_is_not_stuck_while_it_takes_in_a_slow_journals_answer(monkeypatch):
    """The answer has come, but the replay is checked before the code has had its turn."""
    look_up = Line.look_up

    async def slowly(line, id):
        sim._world.journal.busy_until = trio.current_time() + 2.5
        run = await look_up(line, id)
        await trio.sleep(0.6)
        return run

    async def body(ctx):
        await ctx._line.look_up(ctx.id)  # As an agent does for its usage.
        return await ctx.sleep(DAY_S)

    monkeypatch.setattr(Line, "look_up", slowly)
    with Simulation() as sim:
        assert play(sim, body) is None


def test_threads_in_the_body_do_not_move_keys(sim):
    async def body(ctx):
        async def one(n):
            await asyncio.to_thread(time.sleep, random.random() / 200)
            return await ctx.call(echo, n)

        return await asyncio.gather(*map(one, range(4)))

    assert play(sim, body) == [0, 1, 2, 3]


def test_a_task_that_spins_starves_no_step(sim):
    async def body(ctx):
        call = asyncio.create_task(ctx.call(echo, "done", 0.1))
        while not call.done():
            await asyncio.sleep(0)
        return call.result()

    assert play(sim, body) == "done"


class TestEdits:
    """The run waits for a message, and its code is changed meanwhile."""

    @pytest.fixture
    def deploy(self):
        code = {}

        @actor(asyncio=True)
        async def app(ctx):
            return [await code["body"](ctx), await ctx.receive()]

        with Simulation() as self.sim:

            def deploy(body):
                code["body"] = body
                self.sim.start(app, id="run")
                self.sim.advance(1000)

            yield deploy

    def finish(self):
        self.sim.send("run", "go")
        return self.sim.wait("run")[0]

    def test_a_replay_that_is_stuck_beside_a_heartbeat_parks_and_a_revert_heals_it(self, deploy):
        async def old(ctx):
            return await ctx.step("first", lambda: 1)

        async def new(ctx):
            async def beat():
                while True:
                    await asyncio.sleep(0.5)

            async with asyncio.TaskGroup() as group:
                group.create_task(beat())
                await ctx.step("renamed", lambda: 2)

        deploy(old)
        deploy(new)
        with pytest.raises(RunParked, match=r"recorded first \(step 0.first.1\)"):
            self.finish()
        deploy(old)
        assert self.sim.resume("run") == [1, "go"]

    def test_code_that_no_longer_cancels_a_step_parks(self, deploy):
        async def old(ctx):
            with pytest.raises(TimeoutError):
                async with asyncio.timeout(1):
                    await ctx.call(echo, 1, 5)

        deploy(old)
        deploy(lambda ctx: ctx.call(echo, 1, 5))
        with pytest.raises(RunParked, match="diverged"):
            self.finish()

    def test_named_steps_may_start_in_another_order(self, deploy):
        def in_order(names):
            async def body(ctx):
                got = await asyncio.gather(*(ctx.step(x, lambda x=x: x.upper()) for x in names))
                return dict(zip(names, got, strict=True))

            return body

        deploy(in_order("abc"))
        deploy(in_order("cab"))
        assert self.finish() == {"a": "A", "b": "B", "c": "C"}

    def test_patched_is_false_before_recorded_named_steps_and_true_after_them(self, deploy):
        def version(patched):
            async def body(ctx):
                seen = []
                for lap in range(3):
                    if patched and await ctx.patched("audit"):
                        seen.append(await ctx.step("audit", lambda lap=lap: lap))
                    await ctx.step("wait", lambda: None)
                    await ctx.sleep(600)
                return seen

            return body

        deploy(version(patched=False))
        deploy(version(patched=True))
        assert self.finish() == [2]


def test_a_fork_fires_the_copied_timers_where_they_fired(sim, charge, effects):
    async def body(ctx):
        seen = []

        async def tick():
            for _ in range(5):
                await asyncio.sleep(10)
                seen.append("tick")

        async def work():
            for what in "ab":
                seen.append(await ctx.call(charge, what, 17))

        await asyncio.gather(tick(), work())
        return await ctx.call(echo, seen)

    result = play(sim, body)
    sim.fork("run", at=kinds(sim, "step_completed")[-1]["seq"], new_id="fork")
    assert (sim.wait("fork"), effects) == (result, ["a", "b"])


def test_asyncio_in_a_trio_actor_is_told_what_to_add(sim):
    @actor
    async def plain(ctx):
        await asyncio.sleep(1)

    @actor
    async def caller(ctx):
        await actor(plain._function, asyncio=True)(ctx)

    with pytest.raises(RunFailed, match=r"use @actor\(asyncio=True\)"):
        sim.run(plain)
    with pytest.raises(RunFailed, match="give its caller asyncio=True"):
        sim.run(caller)
    with pytest.raises(UsageError, match="True or False"):
        actor(plain._function, asyncio="yes")


def test_a_threadsafe_call_from_the_body_itself_keeps_its_turn_in_a_replay(sim):
    @actor(asyncio=True)
    async def body(ctx):
        heard = []
        asyncio.get_running_loop().call_soon_threadsafe(heard.append, "chunk")
        await asyncio.sleep(0)
        early = list(heard)
        await ctx.call(echo, 1)
        await ctx.call(echo, 2)
        return early

    assert sim.run(body) == ["chunk"]
