"""The Pydantic AI agent that `live` weighs."""

from actors import Context, actor
from actors.frameworks.pydantic_ai import Perdure
from scripts.benchmarks.agents.shop import make_agent
from scripts.benchmarks.steps import hold

agent = make_agent([Perdure()], [hold._function])


@actor(asyncio=True)
async def holder(ctx: Context, prompt: str) -> str:
    return (await agent.run(prompt)).output
