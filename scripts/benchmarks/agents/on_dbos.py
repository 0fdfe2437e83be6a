"""The agent on DBOS. Its adapter records no function tool, so each is made a step."""

import asyncio

from dbos import DBOS, SetWorkflowID
from pydantic_ai.durable_exec.dbos import DBOSDurability

from scripts.benchmarks.agents.shop import converse, make_agent
from scripts.benchmarks.agents.tools import look_up, order
from scripts.benchmarks.peers.job import Job, time_async_runs
from scripts.benchmarks.peers.on_dbos import configure


def drive(job: Job) -> float:
    configure(job)
    agent = make_agent([DBOSDurability()], [DBOS.step()(look_up), DBOS.step()(order)])

    @DBOS.workflow()
    async def shop(turns: int) -> str:
        return await converse(agent, turns)

    async def run(id: str, turns: int) -> None:
        with SetWorkflowID(id):
            await shop(turns)

    async def main() -> float:
        DBOS.launch()
        return await time_async_runs(job, run)

    return asyncio.run(main())
