"""What a `Simulation` tells its user to do can be done in a `Simulation`."""

import uuid

import pytest

from actors import RunFailed, RunParked, UsageError, actor
from chaos import Simulation
from tests.chaos.simulation import app

ID = "Ada's --store order"


def parked(sim, *run):
    with pytest.raises(RunParked) as caught:
        sim.run(*run, id=ID)
    assert "perdure " not in str(caught.value)
    return [line[line.index("sim.") :] for line in str(caught.value).splitlines() if "sim." in line]


def follow(sim, *calls):
    names = {"sim": sim, "RESULT": "found", "TEXT": "no", "MESSAGE": "stop"}
    return [eval(call, names) for call in calls][-1]


@pytest.mark.parametrize(
    ("name", "choice", "result"),
    [
        ("refund", 0, "refunded"),
        ("refund", 1, ["Denied", "a person denied this call: no"]),
        ("charge", 0, "found"),
        ("charge", 1, "charged"),
    ],
)
def test_the_calls_that_a_parked_run_suggests_let_it_finish(tmp_path, name, choice, result):
    args = [str(tmp_path / "ledger"), *([7] if name == "refund" else [])]
    with Simulation() as sim:
        calls = parked(sim, app.calling, {"name": name, "args": args})
        assert calls == [each["command"] for each in sim.show(ID)["next"]]
        assert follow(sim, calls[choice], calls[-1]) == result


def test_the_advice_picks_one_of_a_childs_steps(tmp_path):
    @actor
    async def child(ctx):
        async def pay(ctx):
            return await ctx.call(app.refund, str(tmp_path / "ledger"), 1)

        return await ctx.gather(pay, pay)

    @actor
    async def parent(ctx):
        return await (await ctx.spawn(child)).result()

    with Simulation() as sim:
        calls = parked(sim, parent)
        follow(sim, calls[0], calls[2])
        assert sim.wait(ID) == ["refunded", "refunded"]


def test_show_suggests_calls_for_runs_that_wait_and_that_have_ended():
    with Simulation() as sim:
        sim.start(app.counter, id=ID)
        sim.advance(60)
        send, watch, cancel = (each["command"] for each in sim.show(ID)["next"])
        assert (watch, cancel) == (f"sim.follow({ID!r})", f"sim.cancel({ID!r})")
        follow(sim, send)
        assert follow(sim, sim.show(ID)["next"][0]["command"]) == 0
        with pytest.raises(RunFailed):
            sim.run(app.failing, id="failed")
        assert follow(sim, sim.show("failed")["next"][0]["command"]) == "failed-retry"


@pytest.mark.parametrize("method", ["show", "log", "wait", "cancel", "checkpoints"])
def test_an_unknown_id_points_to_the_simulations_list(method):
    with Simulation() as sim, pytest.raises(UsageError, match=r"; sim\.list\(\) shows"):
        getattr(sim, method)("nobody")


def test_a_divergence_under_replay_names_the_likely_cause():
    @actor
    async def careless(ctx):
        await ctx.call(app.double, uuid.uuid4().int)

    with Simulation(replay_every_step=True) as sim, pytest.raises(RunParked, match=r"ctx\.uuid"):
        sim.run(careless)


def test_two_stand_ins_for_one_function_are_refused():
    twin = app.double.options(name="twin")
    with pytest.raises(UsageError, match="share one function"):
        Simulation(tools={app.double: abs, twin: str})
    Simulation(tools={app.double: abs, twin: abs}).close()
