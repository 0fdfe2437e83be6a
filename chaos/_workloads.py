"""The actors that are put under fire, each with a plain function that predicts its outcome.

To add one, write an actor that takes `witness` and `n`, and list it in `WORKLOADS`.
"""

from __future__ import annotations

import os
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any

from actors import Context, Done, Tool, actor
from chaos import _model, _witness
from chaos._history import Expected, Note
from chaos._plan import Job
from chaos._tools import Call, amount, charge, compute, fetch, post, send

_CHAIN = (fetch, send, compute, charge, post, fetch, charge, compute)
_WIDTH = 6
_ROUNDS = 4
_NAPS_S = (0.05, 2.3)  # The second is long enough for the run to give up its process.


@dataclass(frozen=True)
class Probe:
    """Makes steps, and tells the witness each value that the actor is handed."""

    witness: str
    run: str

    def saw(self, key: str, value: object) -> None:
        _witness.write(self.witness, Note("seen", self.run, key, os.getpid(), str(value)))

    async def step(self, ctx: Context, tool: Tool[..., Any], key: str, n: int) -> int:
        receipt = await ctx.call(tool, Call(self.witness, self.run, key, n))
        self.saw(key, receipt)
        return amount(receipt)

    async def map(self, ctx: Context, tool: Tool[..., Any], key: str, ns: list[int]) -> list[int]:
        calls = [Call(self.witness, self.run, f"{key}{i}", n) for i, n in enumerate(ns)]
        receipts = await ctx.map(tool, calls, limit=3)
        for call, receipt in zip(calls, receipts, strict=True):
            self.saw(call.key, receipt)
        return [amount(receipt) for receipt in receipts]

    def branch(self, key: str, n: int, *tools: Tool[..., Any]) -> Callable[..., Awaitable[int]]:
        """A branch that passes `n` through each tool in turn."""

        async def steps(ctx: Context) -> int:
            value = n
            for i, tool in enumerate(tools):
                value = await self.step(ctx, tool, f"{key}{i}", value)
            return value

        return steps


def _after(steps: int, n: int) -> int:
    """What `n` becomes when it passes through that many tools."""
    return ((n + 1) << steps) - 1


def _keys(count: int, *prefixes: str) -> list[str]:
    return [f"{prefix}{i}" for prefix in prefixes for i in range(count)]


@actor
async def chain(ctx: Context, witness: str, n: int) -> int:
    return await Probe(witness, ctx.id).branch("link", n, *_CHAIN)(ctx)


def _expect_chain(n: int) -> Expected:
    return Expected([_after(len(_CHAIN), n)], _keys(len(_CHAIN), "link"))


@actor
async def fan_out(ctx: Context, witness: str, n: int) -> list[int]:
    probe = Probe(witness, ctx.id)
    values = list(range(n, n + _WIDTH))
    for key, tool in (("fetch", fetch), ("send", send), ("charge", charge)):
        values = await probe.map(ctx, tool, key, values)
    return values


def _expect_fan_out(n: int) -> Expected:
    result = [_after(3, n + i) for i in range(_WIDTH)]
    return Expected([result], _keys(_WIDTH, "fetch", "send", "charge"))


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
    return Expected([[_after(3, n + i) for i in range(3)]], _keys(3, "a", "b", "c"))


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
    return Expected([_after(6, n), _after(6, n + 1)], _keys(3, "prize"))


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
    return Expected([_after(3 * _ROUNDS, n)], _keys(_ROUNDS, "fetch", "post", "charge"))


@actor
async def sleeper(ctx: Context, witness: str, n: int) -> dict[str, int]:
    probe = Probe(witness, ctx.id)
    woke_early = 0
    for i, nap_s in enumerate(_NAPS_S):
        before = await ctx.now()
        probe.saw(f"time{i}", before)
        await ctx.sleep(nap_s)
        woke_early += (await ctx.now() - before).total_seconds() < nap_s
        n = await probe.step(ctx, send, f"wake{i}", n)
    return {"value": n, "woke_early": woke_early}


def _expect_sleeper(n: int) -> Expected:
    result = {"value": _after(len(_NAPS_S), n), "woke_early": 0}
    return Expected([result], _keys(len(_NAPS_S), "wake"))


def _expect_agent(n: int) -> Expected:
    output = str([_after(_model.TURNS, n)] * len(_model.TOOLS))
    effects = [key for turn in range(_model.TURNS) for key in _model.keys(turn)]
    return Expected([output], effects, field="output")


WORKLOADS: dict[str, Callable[[int], Expected]] = {
    "chain": _expect_chain,
    "fan_out": _expect_fan_out,
    "branches": _expect_branches,
    "contest": _expect_contest,
    "rounds": _expect_rounds,
    "sleeper": _expect_sleeper,
    "agent": _expect_agent,
}


def target(workload: str) -> str:
    return "chaos._agent:agent" if workload == "agent" else f"{__name__}:{workload}"


def input_for(job: Job, witness: str) -> dict[str, Any]:
    if job.workload == "agent":
        return {"prompt": _model.prompt(witness, job.id, job.n)}
    return {"witness": witness, "n": job.n}
