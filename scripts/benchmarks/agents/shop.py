"""The Pydantic AI agent. Its prompt is the number of turns that the model is to take."""

from collections.abc import Sequence
from typing import Any

from pydantic_ai import Agent
from pydantic_ai.usage import UsageLimits

from scripts.benchmarks.agents.tools import MAX_TOKENS, MODEL, look_up, order


def make_agent(capabilities: Sequence[Any], tools: Sequence[Any] = (look_up, order)) -> Agent:
    return Agent(
        f"anthropic:{MODEL}",
        name="shop",
        tools=tools,
        capabilities=capabilities,
        model_settings={"max_tokens": MAX_TOKENS},
    )


async def converse(agent: Agent, turns: int) -> str:
    return (await agent.run(str(turns), usage_limits=UsageLimits(request_limit=None))).output
