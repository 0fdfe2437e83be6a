"""How long a unit test with ``chaos.Simulation`` takes, from opening it to closing it."""

from __future__ import annotations

import contextlib
import statistics
import time
from collections.abc import Callable
from datetime import timedelta
from pathlib import Path

from actors import Context, RunParked, actor, tool
from scripts.benchmarks.figure import Figure

TESTS = 21


@tool
def send_email(to: str) -> None:
    raise RuntimeError("only its stand-in runs")


@actor
async def drip(ctx: Context) -> None:
    for _ in range(3):
        await ctx.call(send_email, "ada")
        await ctx.sleep(timedelta(days=1))


@actor
async def careless(ctx: Context) -> None:
    await ctx.call(send_email, str(time.time()))


def measure(folder: Path) -> list[Figure]:
    from actors.agent import Agent  # The other benchmarks are spared these imports.
    from chaos import Simulation
    from chaos.mock import tool_use

    tools = {send_email: lambda to: None}
    agent = Agent(model="claude-opus-4-7", tools=[send_email], name="greeter")

    def sleeps() -> None:
        with Simulation(tools) as sim:
            sim.run(drip)

    def turns() -> None:
        with Simulation(tools, model=[tool_use("send_email", to="ada"), "Done."]) as sim:
            sim.run(agent, {"prompt": "Greet Ada."})

    def diverges() -> None:
        with Simulation(tools, replay_every_step=True) as sim, contextlib.suppress(RunParked):
            sim.run(careless)
            raise RuntimeError("the replay did not diverge")

    return [
        Figure("three calls and three days of sleep", _median_ms(sleeps), "ms"),
        Figure("an agent's two turns and a tool call", _median_ms(turns), "ms"),
        Figure("finding time.time() in an argument", _median_ms(diverges), "ms"),
    ]


def _median_ms(test: Callable[[], None]) -> float:
    samples = []
    for _ in range(TESTS):
        began = time.perf_counter()
        test()
        samples.append((time.perf_counter() - began) * 1000)
    return statistics.median(samples)
