"""The agent with no durability."""

import asyncio

from scripts.benchmarks.agents.shop import converse, make_agent
from scripts.benchmarks.peers.job import Job, time_async_runs

agent = make_agent([])


def drive(job: Job) -> float:
    return asyncio.run(time_async_runs(job, lambda id, turns: converse(agent, turns)))
