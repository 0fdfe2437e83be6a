"""LoomFlow, whose steps are coroutines. It fixes synchronous=NORMAL, so a step is not synced."""

import asyncio

from loomflow.runtime import SqliteRuntime
from loomflow.runtime.journaled import resuming_last_run

from scripts.benchmarks.peers.job import Job, time_async_runs, work


async def step(index: int, transcript: list[str]) -> str:
    return work(index)


def drive(job: Job) -> float:
    return asyncio.run(_time_runs(job))


async def _time_runs(job: Job) -> float:
    runtime, room = SqliteRuntime(job.store), asyncio.Semaphore(job.width)

    async def run(id: str, steps: int) -> None:
        transcript: list[str] = []
        with resuming_last_run():
            async with room, runtime.session(id):
                for index in range(steps):
                    result = await runtime.step("step", step, index, transcript)
                    if job.transcript:
                        transcript.append(result)

    return await time_async_runs(job, run)
