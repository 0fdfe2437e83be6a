"""The agent on Temporal, with the development server on loopback and its SQLite file."""

import asyncio
import contextlib
import socket
import subprocess
import sys
from collections.abc import AsyncIterator
from typing import Any

from pydantic_ai.durable_exec.temporal import PydanticAIPlugin, TemporalDurability
from temporalio import workflow
from temporalio.client import Client
from temporalio.worker import UnsandboxedWorkflowRunner, Worker

from scripts.benchmarks.agents.shop import converse, make_agent
from scripts.benchmarks.peers.job import Job, time_async_runs

_QUEUE = "bench"
_START_S = 60.0

agent = make_agent([TemporalDurability()])


@workflow.defn
class Shop:
    __pydantic_ai_agents__ = (agent,)

    @workflow.run
    async def run(self, turns: int) -> str:
        return await converse(agent, turns)


def drive(job: Job) -> float:
    return asyncio.run(_time_runs(job))


async def _time_runs(job: Job) -> float:
    async with _server(job) as client:
        # The sandbox only checks the workflow's code, and would cost Temporal time.
        runner = UnsandboxedWorkflowRunner()
        async with Worker(client, task_queue=_QUEUE, workflows=[Shop], workflow_runner=runner):
            return await time_async_runs(
                job, lambda id, n: client.execute_workflow(Shop.run, n, id=id, task_queue=_QUEUE)
            )


@contextlib.asynccontextmanager
async def _server(job: Job) -> AsyncIterator[Any]:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = ["temporal", "server", "start-dev", "--headless", "--db-filename", job.store]
    command += ["--ip", "127.0.0.1", "--port", str(port)]
    command += ["--dynamic-config-value", "frontend.enableServerVersionCheck=false"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=sys.stderr) as server:
        try:
            assert server.stdout
            # It prints its address once it listens. Until then the port may be someone else's.
            lines = iter(server.stdout.readline, b"")
            started = asyncio.to_thread(any, (f":{port}".encode() in line for line in lines))
            if not await asyncio.wait_for(started, _START_S):
                raise RuntimeError("the Temporal server did not start")
            yield await Client.connect(f"127.0.0.1:{port}", plugins=[PydanticAIPlugin()])
        finally:
            server.kill()
