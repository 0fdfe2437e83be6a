"""The agent as a Perdure app. Both tools run at most once, which is the default."""

from actors import Context, actor
from actors.frameworks.pydantic_ai import Perdure
from scripts.benchmarks.agents.shop import converse, make_agent

agent = make_agent([Perdure()])


@actor(asyncio=True)
async def shop(ctx: Context, prompt: str) -> str:
    return await converse(agent, int(prompt))
