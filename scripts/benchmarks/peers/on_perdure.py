"""Perdure through its public interface, with no daemon and no settings."""

from actors import Actor, Context, actor, tool
from scripts.benchmarks.peers.job import Job, current, time_runs, work
from supervisor.api import connect


@tool(idempotent=True)  # The peers, too, run an interrupted step again.
def step(index: int, transcript: list[str]) -> str:
    return work(index)


async def take_steps(ctx: Context, steps: int) -> None:
    transcript: list[str] = []
    keep = current().transcript
    for index in range(steps):
        result = await ctx.call(step, index, transcript)
        if keep:
            transcript.append(result)


@actor
async def plain(ctx: Context, steps: int) -> None:
    await take_steps(ctx, steps)


def drive(job: Job, target: Actor[None] = plain) -> float:
    with connect(store=job.postgres_url or job.store) as client:
        return time_runs(job, lambda id, steps: client.run(target, {"steps": steps}, id=id))
