"""Perdure's own ``Agent``, with the same model and tools."""

from actors import tool
from actors.agent import Agent
from scripts.benchmarks.agents import on_perdure
from scripts.benchmarks.agents.tools import MAX_TOKENS, MODEL, look_up, order
from scripts.benchmarks.peers.job import Job

shop = Agent(model=MODEL, tools=[tool(look_up), tool(order)], max_tokens=MAX_TOKENS, max_turns=1000)


def drive(job: Job) -> float:
    return on_perdure.drive(job, shop)
