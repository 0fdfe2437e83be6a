"""`current_run()`."""

import uuid

import pytest
from pydantic import BaseModel, Field

from actors import UsageError, actor, current_run, tool
from chaos import Simulation


class Order(BaseModel):
    items: list[str]
    reference: uuid.UUID = Field(default_factory=uuid.uuid4)


@tool
def meddle() -> list:
    run = current_run()
    run.input["order"].items.append("changed by a tool")
    return [run.id, run.user, run.attempt, run.input["order"].items]


@tool(asyncio=True)
async def reference() -> uuid.UUID:
    return current_run().input["order"].reference


def test_a_tool_reads_the_run_and_its_own_copy_of_the_input():
    @actor
    async def shop(ctx, order: Order) -> list:
        order.items.append("changed by the actor")
        return await ctx.call(meddle)

    with Simulation() as sim:
        assert sim.run(shop, {"order": {"items": ["tea"]}}, id="a") == ["a", None, 1, ["tea"]]


def test_the_input_keeps_the_defaults_that_it_first_had():
    @actor
    async def shop(ctx, order: Order) -> list:
        seen = [await ctx.call(reference), await ctx.call(reference), order.reference]
        return [len(set(seen)), current_run().attempt > 1]

    with Simulation(replay_every_step=True) as sim:
        assert sim.run(shop, {"order": {"items": []}}) == [1, True]


def test_outside_a_run_it_is_refused():
    with pytest.raises(UsageError, match="only in an actor"):
        meddle()
