"""What only a `Simulation` can do, since it runs actors in the caller's process."""

import asyncio
import gc
import io
import os
import pdb
import subprocess
import sys
import threading
import time
import uuid
import warnings
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from unittest import mock

import coverage
import pytest
import trio

from actors import Done, OutcomeUnknown, RunFailed, RunParked, UsageError, actor, tool
from chaos import Simulation
from chaos.mock import MockAnthropic, Reply, tool_use
from tests.chaos.simulation import agents, app

DAY = timedelta(days=1)


@tool
def send_email(to: str) -> str:
    raise SystemError("the real tool ran")


@actor
async def drip(ctx, to: str) -> list:
    answers = []
    for _ in range(3):
        answers.append(await ctx.call(send_email, to))
        await ctx.sleep(DAY)
    return answers


def run_drip(**options):
    with Simulation(tools={send_email: str.upper}, **options) as sim:
        return sim.run(drip, {"to": "a"})


def calling(given, *args):
    @actor
    async def caller(ctx):
        return await ctx.call(given, *args)

    return caller


# Time.


def test_time_passes_only_when_asked_to():
    sent = []
    with Simulation(tools={send_email: lambda to: sent.append(sim.now - began) or to}) as sim:
        began = sim.now
        id = sim.start(drip, {"to": "a"})
        assert (sent, sim.now) == ([timedelta()], began)
        sim.advance(1.5 * DAY)
        assert (sent, sim.show(id)["status"]) == ([timedelta(), DAY], "waiting")
        with pytest.raises(TimeoutError):
            sim.wait(id, timeout=DAY.total_seconds())
        assert sim.now - began == 2.5 * DAY
        assert (sim.wait(id), sim.now - began) == (["a"] * 3, 3 * DAY)


def test_a_tool_that_hangs_loses_a_race_against_a_long_sleep():
    @actor
    async def patient(ctx):
        hang = send_email.options(idempotent=True)
        return await ctx.race(lambda ctx: ctx.call(hang, "a"), lambda ctx: ctx.sleep(30 * DAY))

    with Simulation(tools={send_email: lambda to: trio.sleep_forever()}) as sim:
        began = sim.now
        assert (sim.run(patient), sim.now - began) == (None, 30 * DAY)


def test_a_run_gives_up_its_process_soon_after_a_long_tool_ends():
    async def slow(to):
        await trio.sleep(1000)
        return to

    @actor
    async def both(ctx):
        await ctx.gather(lambda ctx: ctx.call(send_email, "a"), lambda ctx: ctx.receive())

    with Simulation(tools={send_email: slow}) as sim:
        id = sim.start(both)
        sim.advance(1001)
        assert sim.show(id)["status"] == "running"
        sim.advance(2)
        assert sim.show(id)["status"] == "waiting"


def test_a_wait_that_cannot_end_says_why_and_leaves_the_run_usable():
    with Simulation() as sim:
        with pytest.raises(
            UsageError, match=r"(?s)'p' will not finish.*p: .*ward.*ward: .*message"
        ):
            sim.run(app.guardian, id="p")
        sim.send("ward", "stop")
        assert sim.wait("p") == 0


def test_a_wait_for_a_run_that_never_stops_waking_ends(monkeypatch):
    monkeypatch.setattr("chaos._simulation.world._MOST_JUMPS", 20)

    @actor
    async def restless(ctx):
        await ctx.iterate(lambda ctx, _: ctx.sleep(DAY), None)

    with Simulation() as sim, pytest.raises(UsageError, match="give a timeout"):
        sim.run(restless)


# Stand-ins and patches.


def test_a_stand_in_keeps_the_options_and_types_of_its_tool():
    fake = mock.Mock(side_effect=[OSError(), {"order": 1, "lines": ["x"]}])

    @tool(idempotent=True, retries=1, approval=True)
    def fetch() -> app.Receipt: ...

    @actor
    async def typed(ctx):
        return repr(await ctx.call(fetch))

    with Simulation(tools={fetch: fake}) as sim:
        id = sim.start(typed)
        for tries in range(2):  # Each try needs its own approval.
            sim.advance(60)
            assert (sim.show(id)["reason"], fake.call_count) == ("approval", tries)
            sim.approve(id)
        assert sim.wait(id) == "Receipt(order=1, lines=('x',))"


@pytest.mark.parametrize("on_asyncio", [False, True])
@pytest.mark.parametrize("kind", [mock.Mock, mock.AsyncMock])
def test_a_stand_in_may_be_sync_or_async(kind, on_asyncio):
    @tool(asyncio=on_asyncio)
    async def real(): ...

    with Simulation(tools={real: kind(return_value=5)}) as sim:
        assert sim.run(calling(real)) == 5


def test_a_method_and_a_hook_can_have_stand_ins():
    def look(cents): ...

    class Bank:
        @tool(reconcile=look)
        def pay(self, cents): ...

    bank, lost = Bank(), mock.Mock(side_effect=OutcomeUnknown())
    for key in (Bank.pay, bank.pay):
        with Simulation(tools={key: lost, look: lambda cents: Done(cents)}) as sim:
            assert sim.run(calling(bank.pay, 5)) == 5
    assert lost.call_args_list == [mock.call(5)] * 2


@pytest.mark.parametrize("how", [{}, {"autospec": True}, {"new_callable": mock.AsyncMock}])
def test_a_tool_can_be_patched(how):
    with mock.patch.object(app, "write", **how) as write, Simulation() as sim:
        write.return_value = "patched"
        assert sim.run(app.receipt, {"ledger": "", "order": 1}).lines == ("patched",) * 2
    assert write.call_args_list == [mock.call("", "a"), mock.call("", "b")]


def test_what_a_tool_uses_can_be_patched():
    with mock.patch.object(app, "note") as note, Simulation() as sim:
        sim.run(app.receipt, {"ledger": "", "order": 1})
    assert note.call_count == 2


def test_a_breakpoint_stops_in_the_actor_and_in_its_tool(monkeypatch):
    typed, shown = io.StringIO("p secret\nc\n" * 2), io.StringIO()

    def stop():
        pdb.Pdb(stdin=typed, stdout=shown, nosigint=True, readrc=False).set_trace(sys._getframe(1))

    @tool
    def inner(secret):
        breakpoint()
        return secret

    @actor
    async def outer(ctx, secret):
        breakpoint()
        return await ctx.call(inner, secret + 1)

    monkeypatch.setattr(sys, "breakpointhook", stop)
    with Simulation() as sim:
        assert sim.run(outer, {"secret": 4141}) == 4142
    assert "(Pdb) 4141" in shown.getvalue() and "(Pdb) 4142" in shown.getvalue()


def test_coverage_sees_actors_and_tools():
    measured = coverage.Coverage(data_file=None, config_file=False, include=[app.__file__])
    with measured.collect(), Simulation() as sim:
        sim.run(app.parallel)
    with open(app.__file__) as file:
        source = [line.strip() for line in file]
    reached = {source[number - 1] for number in measured.get_data().lines(app.__file__)}
    assert {"return 2 * number", "await ctx.race(slow, quick),"} <= reached
    assert 'raise ValueError("no stock")' not in reached


# The model.

OFFLINE = """
import sys
from chaos import Simulation
from chaos.mock import MockAnthropic
from tests.chaos.simulation import agents

def refuse(event, args):
    if event.startswith("socket.") and event != "socket.__new__":  # trio makes itself a socketpair.
        used.append(event)
        raise SystemExit(event)

used, model = [], MockAnthropic(agents.SCRIPT)
sys.addaudithook(refuse)
with Simulation(model=model) as sim:
    print(sim.run(agents.doubler, {"prompt": "21?"}).output, used)
print([request.headers for request in model.requests])
"""


def test_the_model_uses_no_socket_and_no_setting_of_the_machine(pytestconfig):
    env = {
        f"ANTHROPIC_{name}": "dummy-of-the-machine" for name in ("API_KEY", "AUTH_TOKEN", "PROFILE")
    }
    env["ANTHROPIC_CUSTOM_HEADERS"] = "x-team: dummy-of-the-machine"
    env["ANTHROPIC_BASE_URL"] = env["ALL_PROXY"] = "unusable://dummy-of-the-machine"
    done = subprocess.run(
        [sys.executable, "-c", OFFLINE],
        env=env, cwd=pytestconfig.rootpath, capture_output=True, text=True,
    )  # fmt: skip
    assert done.stdout.startswith("It is 42. []\n"), done.stderr
    assert "dummy-of-the-machine" not in done.stdout


def test_an_agent_gets_the_result_of_a_stand_in():
    model = MockAnthropic([tool_use("double", number=1), "Odd."])
    with Simulation(tools={app.double: lambda number: 3}, model=model) as sim:
        assert sim.run(agents.doubler, {"prompt": "1?"}).output == "Odd."
    assert model.requests[-1].results[0]["text"] == "3"


def test_a_reply_can_be_held():
    go = threading.Event()
    with Simulation(model=[Reply("Now.", hold=go)]) as sim:
        id = sim.start(agents.doubler, {"prompt": "?"})
        sim.advance(60)
        assert sim.show(id)["status"] == "running"
        go.set()
        assert sim.wait(id)["output"] == "Now."


def test_a_missing_or_short_script_is_named():
    with Simulation() as sim, pytest.raises(RunParked, match="has no model"):
        sim.run(agents.doubler, {"prompt": "?"})
    with pytest.raises(IndexError, match="past the script"), Simulation(model=[]) as sim:
        sim.start(agents.doubler, {"prompt": "?"})


# Where it is called from.


async def test_it_works_in_a_trio_test():
    assert run_drip() == ["A"] * 3
    await trio.lowlevel.checkpoint()


def test_it_works_in_an_asyncio_test():
    async def test():
        return run_drip()

    assert asyncio.run(test()) == ["A"] * 3


CELLS = """
import asyncio
from dataclasses import dataclass
from actors import actor
from chaos import Simulation

@dataclass
class Point:
    x: int

@actor
async def child(ctx) -> Point:
    return Point(await ctx.receive())

@actor
async def parent(ctx) -> Point:
    return await (await ctx.spawn(child, id="c")).result()

async def cell():
    sim.start(parent, id="p")

async def next_cell():
    sim.send("c", 5)
    print(sim.run(parent, id="p"))

sim = Simulation()
asyncio.run(cell())
asyncio.run(next_cell())
"""


def test_it_works_in_a_notebook_and_need_not_be_closed(tmp_path):
    done = subprocess.run(
        [sys.executable, "-c", CELLS],
        env={**os.environ, "TMPDIR": str(tmp_path)}, capture_output=True, text=True,
    )  # fmt: skip
    assert (done.stdout, done.stderr, [*tmp_path.iterdir()]) == ("Point(x=5)\n", "", [])


# Abandoned attempts.


def test_no_finally_block_runs_when_an_attempt_is_abandoned():
    seen = []

    async def guarded(name, wait):
        seen.append(name)
        try:
            await wait()
        finally:
            seen.append(f"{name} unwound")

    async def nested():
        async with trio.open_nursery() as nursery:
            nursery.start_soon(guarded, "inner task", trio.sleep_forever)

    @tool
    async def stuck():
        async with trio.open_nursery() as nursery:
            nursery.start_soon(guarded, "task", nested)
            await guarded("tool", trio.sleep_forever)

    @actor
    async def branching(ctx):
        await guarded(
            "actor",
            lambda: ctx.gather(
                lambda ctx: guarded("branch", ctx.receive), lambda ctx: ctx.call(stuck)
            ),
        )

    with Simulation() as sim:
        sim.start(branching)
        loop = sim._loop
    gc.collect()
    assert sorted(seen) == ["actor", "branch", "inner task", "task", "tool"]
    assert not loop._thread.is_alive() and loop._broken is None


@pytest.mark.parametrize("replay_every_step", [False, True])
def test_a_finally_block_runs_only_when_its_try_has_ended(replay_every_step):
    seen = []

    @actor
    async def tidy(ctx):
        try:
            await drip(ctx, "a")
        finally:
            seen.append((sim.now - began, sys.exception()))
            await ctx.call(send_email, "last")

    fake = mock.Mock(return_value="")
    with Simulation({send_email: fake}, replay_every_step=replay_every_step) as sim:
        began = sim.now
        sim.run(tidy, id="t")
        assert sim.show("t")["attempt"] >= 4
    gc.collect()
    assert [call.args[0] for call in fake.call_args_list] == ["a", "a", "a", "last"]
    assert set(seen) == {(3 * DAY, None)}  # A later replay passes through the block again.


# Replay.


@pytest.mark.parametrize("source", [time.time, uuid.uuid4])
@pytest.mark.parametrize("idempotent", [False, True])
def test_replay_every_step_names_the_line_that_breaks_the_rules(source, idempotent):
    @tool(idempotent=idempotent)
    def keep(value): ...

    @actor
    async def careless(ctx):
        await ctx.call(keep, source())

    with Simulation() as sim:
        sim.run(careless)
    with Simulation(replay_every_step=True) as sim, pytest.raises(RunParked) as caught:
        sim.run(careless)
    assert caught.value.reason == "diverged"
    assert f'{__file__}", line {careless.__wrapped__.__code__.co_firstlineno + 2}' in str(
        caught.value
    )


# Seeds, and several simulations.


def history(seed, meet=lambda: None):
    @tool
    async def jitter(number):
        meet()
        for _ in range(3):
            await trio.lowlevel.checkpoint()
        return number

    @actor
    async def child(ctx) -> app.Receipt:
        await ctx.map(jitter, range(6))
        return app.Receipt(ctx.random.randrange(10**9), (str(ctx.uuid()),))

    @actor
    async def parent(ctx):
        children = [await ctx.spawn(child) for _ in range(2)]
        return [(await each.result()).order for each in children]

    with Simulation(seed=seed, model=agents.SCRIPT) as sim:
        sim.start(agents.doubler, {"prompt": "21?"})
        sim.run(parent)
        sim.advance(60)
        return [(sim.show(run["id"])["target"], run, sim.log(run["id"])) for run in sim.list()]


def test_one_seed_gives_one_history():
    assert history(1) == history(1) != history(2)


def test_simulations_in_two_threads_keep_their_histories_and_restore_the_process():
    def settings():
        return sys.unraisablehook, [*warnings.filters], trio._core._run._r

    alone, before, barrier = [history(1), history(2)], settings(), threading.Barrier(2)
    with ThreadPoolExecutor() as pool:
        assert [*pool.map(history, [1, 2], [lambda: barrier.wait(60)] * 2)] == alone
    assert settings() == before


def test_two_open_simulations_share_nothing():
    with Simulation({send_email: str.upper}) as one, Simulation({send_email: str.lower}) as two:
        for sim in (one, two):
            sim.start(drip, {"to": "aB"}, id="same")
        assert (one.wait("same"), two.show("same")["status"]) == (["AB"] * 3, "running")
        assert one.now - two.now == 3 * DAY
        assert two.wait("same") == ["ab"] * 3


# Misuse.


@pytest.mark.parametrize(
    ("options", "error"),
    [
        ({"tools": [send_email]}, "must map each tool"),
        ({"tools": {3: print}}, "must be a tool"),
        ({"tools": {drip: print}}, "is an actor"),
        ({"tools": {send_email: "sent"}}, "must be a function"),
        ({"model": "Hello."}, "list of replies"),
        ({"model": Reply("Hello.")}, "list of replies"),
        ({"model": tool_use("add")}, "list of replies"),
        ({"seed": None}, "seed must be an integer"),
        ({"max_actors": 0}, "max_actors"),
        ({"queues": {"q": 1}}, "queues"),
    ],
)
def test_a_bad_argument_is_refused(options, error):
    with pytest.raises(UsageError, match=error):
        Simulation(**options)


def test_misuse_of_an_open_or_closed_simulation_is_refused():
    with Simulation({send_email: lambda to: sim.advance(1)}) as sim:
        with pytest.raises(UsageError, match="advance takes"):
            sim.advance(-1)
        with pytest.raises(RunFailed, match="inside its own actors"):
            sim.run(drip, {"to": "a"})
    for use in (lambda: sim.advance(1), lambda: sim.run(app.failing), sim.check):
        with pytest.raises(UsageError):
            use()


def test_a_run_parks_when_the_loser_of_a_recorded_race_diverges():
    code = {"to": "ada"}

    @tool
    async def greet(to: str, seconds: float) -> None:
        await trio.sleep(seconds)

    @actor
    async def contest(ctx):
        await ctx.race(lambda c: c.call(greet, code["to"], 2), lambda c: c.call(greet, "", 1))
        return await ctx.receive()

    with Simulation() as sim:
        id = sim.start(contest)
        sim.advance(60)
        code["to"] = "grace"
        sim.send(id, "go")
        with pytest.raises(RunParked, match="other arguments"):
            sim.wait(id)
