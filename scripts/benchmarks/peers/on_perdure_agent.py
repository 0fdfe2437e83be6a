"""The same steps in an app that holds an ``Agent``, and so imports the SDK. No model is called."""

from actors import Context, actor
from actors.agent import Agent
from scripts.benchmarks.peers import on_perdure
from scripts.benchmarks.peers.job import Job

assistant = Agent(model="claude-opus-4-7")


@actor
async def beside_agent(ctx: Context, steps: int) -> None:
    await on_perdure.take_steps(ctx, steps)


def drive(job: Job) -> float:
    return on_perdure.drive(job, beside_agent)
