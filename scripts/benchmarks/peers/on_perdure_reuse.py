"""The same steps in an actor whose processes are reused."""

from actors import Context, actor
from scripts.benchmarks.peers import on_perdure
from scripts.benchmarks.peers.job import Job


@actor(reuse=1000)
async def reused(ctx: Context, steps: int) -> None:
    await on_perdure.take_steps(ctx, steps)


def drive(job: Job) -> float:
    return on_perdure.drive(job, reused)
