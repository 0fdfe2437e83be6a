"""A Pydantic AI agent that survives crashes. It needs no key: python examples/pydantic_ai_agent.py"""

import os

from pydantic_ai import Agent

from actors import Context, actor
from actors.agent import Budget
from actors.frameworks.pydantic_ai import Perdure
from chaos.mock import MockAnthropic, tool_use
from supervisor.api import run


def search(item: str) -> str:
    """Look up an item's price."""
    return f"{item} costs 450 cents"


def charge(cents: int) -> str:
    """Charge the customer's card."""
    return f"charged {cents} cents"


agent = Agent(
    "anthropic:claude-opus-4-7",
    name="shop",
    tools=[search, charge],
    capabilities=[Perdure(tools={"search": {"idempotent": True}})],
    defer_model_check=True,  # The mock's address is not known yet.
)


@actor(asyncio=True, budget=Budget(max_cost_usd=5))
async def shop(ctx: Context, prompt: str) -> str:
    return (await agent.run(prompt)).output


SCRIPT = [tool_use("search", item="tea"), tool_use("charge", cents=450), "Your tea is paid for."]

if __name__ == "__main__":
    with MockAnthropic(SCRIPT) as mock:
        os.environ.update(mock.env, PYDANTIC_AI_NO_BANNER="1", PYDANTIC_AI_NO_VERSION_CHECK="1")
        print(run(shop, {"prompt": "Buy me some tea."}, store="memory"))
