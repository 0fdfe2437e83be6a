"""The actors that a trial runs, each with a plain function that predicts its outcome.

To add one, write an actor that takes `witness` and `n`, and list it in `WORKLOADS`.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from actors import Context, Done, actor
from chaos._common.history import GENERATED, Expected
from chaos._common.plan import TrialJob
from chaos._workloads import hazards, model, multi_run
from chaos._workloads.probe import Probe, after, keys
from chaos._workloads.tools import charge, compute, fetch, post, send

mailroom, desk, family = multi_run.mailroom, multi_run.desk, multi_run.family
vandal, litter = hazards.vandal, hazards.litter

_CHAIN = (fetch, send, compute, charge, post, fetch, charge, compute)
_WIDTH = 6
_ROUNDS = 4
_NAPS_S = (0.05, 2.3)  # The second is long enough for the run to give up its process.


@actor
async def chain(ctx: Context, witness: str, n: int) -> int:
    return await Probe(witness, ctx.id).branch("link", n, *_CHAIN)(ctx)


def _expect_chain(n: int) -> Expected:
    return Expected([after(len(_CHAIN), n)], keys(len(_CHAIN), "link"))


@actor
async def fan_out(ctx: Context, witness: str, n: int) -> list[int]:
    probe = Probe(witness, ctx.id)
    values = list(range(n, n + _WIDTH))
    for key, tool in (("fetch", fetch), ("send", send), ("charge", charge)):
        values = await probe.map(ctx, tool, key, values)
    return values


def _expect_fan_out(n: int) -> Expected:
    result = [after(3, n + i) for i in range(_WIDTH)]
    return Expected([result], keys(_WIDTH, "fetch", "send", "charge"))


@actor
async def branches(ctx: Context, witness: str, n: int) -> list[int]:
    probe = Probe(witness, ctx.id)
    results = await ctx.gather(
        probe.branch("a", n, fetch, post, compute),
        probe.branch("b", n + 1, charge, fetch, send),
        probe.branch("c", n + 2, compute, charge, fetch),
    )
    return list(results)


def _expect_branches(n: int) -> Expected:
    return Expected([[after(3, n + i) for i in range(3)]], keys(3, "a", "b", "c"))


@actor
async def contest(ctx: Context, witness: str, n: int) -> int:
    probe = Probe(witness, ctx.id)
    winner = await ctx.race(
        probe.branch("a", n, fetch, post, fetch),
        probe.branch("b", n + 1, charge, compute, send),
    )
    probe.saw("winner", winner)
    return await probe.branch("prize", winner, fetch, send, charge)(ctx)


def _expect_contest(n: int) -> Expected:
    return Expected([after(6, n), after(6, n + 1)], keys(3, "prize"))


@actor(reuse=20)
async def reused(ctx: Context, witness: str, n: int) -> int:
    return await contest(ctx, witness, n)


@actor
async def rounds(ctx: Context, witness: str, n: int) -> int:
    probe = Probe(witness, ctx.id)

    async def one_round(ctx: Context, state: tuple[int, int]) -> tuple[int, int] | Done[int]:
        i, value = state
        probe.saw(f"chance{i}", (ctx.uuid(), ctx.random.random()))
        for key, tool in (("fetch", fetch), ("post", post), ("charge", charge)):
            value = await probe.step(ctx, tool, f"{key}{i}", value)
        return Done(value) if i + 1 == _ROUNDS else (i + 1, value)

    return await ctx.iterate(one_round, (0, n))


def _expect_rounds(n: int) -> Expected:
    return Expected([after(3 * _ROUNDS, n)], keys(_ROUNDS, "fetch", "post", "charge"))


@actor
async def sleeper(ctx: Context, witness: str, n: int) -> int:
    probe = Probe(witness, ctx.id)
    for i, nap_s in enumerate(_NAPS_S):
        probe.saw(f"time{i}", await ctx.now())
        await probe.sleep(ctx, f"nap{i}", nap_s)
        n = await probe.step(ctx, send, f"wake{i}", n)
    return n


def _expect_sleeper(n: int) -> Expected:
    return Expected([after(len(_NAPS_S), n)], keys(len(_NAPS_S), "wake"))


def _expect_agent(n: int) -> Expected:
    output = str([after(model.TURNS, n)] * len(model.TOOLS))
    effects = [key for turn in range(model.TURNS) for key in model.keys(turn)]
    return Expected([output], effects, field="output")


WORKLOADS: dict[str, Callable[[int], Expected]] = {
    "chain": _expect_chain,
    "fan_out": _expect_fan_out,
    "branches": _expect_branches,
    "contest": _expect_contest,
    "reused": _expect_contest,
    "rounds": _expect_rounds,
    "sleeper": _expect_sleeper,
    "agent": _expect_agent,
    "mailroom": multi_run.expect_mailroom,
    "desk": multi_run.expect_desk,
    "family": multi_run.expect_family,
    "vandal": hazards.expect_vandal,
    "litter": hazards.expect_litter,
    "edited": hazards.expect_edited,
    GENERATED: lambda n: Expected([], []),  # It has an oracle in place of a prediction.
}


def target(job: TrialJob, witness: str) -> str:
    """Most are reached through this module, so that they share a spawner."""
    if job.workload == "edited":
        return hazards.write_original(witness, job.id)
    return (
        "chaos._workloads.agent:agent" if job.workload == "agent" else f"{__name__}:{job.workload}"
    )


def input_for(job: TrialJob, witness: str) -> dict[str, Any]:
    if job.input is not None:
        return dict(job.input)
    if job.workload == "agent":
        return {"prompt": model.prompt(witness, job.id, job.n)}
    return {"witness": witness, "n": job.n}
