"""A LangChain agent that survives crashes. It needs no key: python examples/langchain_agent.py"""

import os

from langchain.agents import create_agent
from langchain.tools import tool

from actors import Context, actor
from actors.agent import Budget
from actors.frameworks.langchain import Perdure
from chaos.mock import MockAnthropic, tool_use
from supervisor.api import run


@tool
def search(item: str) -> str:
    """Look up an item's price."""
    return f"{item} costs 450 cents"


@tool
def charge(cents: int) -> str:
    """Charge the customer's card."""
    return f"charged {cents} cents"


@actor(asyncio=True, budget=Budget(max_cost_usd=5))
async def shop(ctx: Context, prompt: str) -> str:
    agent = create_agent(
        "anthropic:claude-opus-4-7",
        tools=[search, charge],
        middleware=[Perdure(tools={"search": {"idempotent": True}})],
    )
    state = await agent.ainvoke({"messages": [{"role": "user", "content": prompt}]})
    return str(state["messages"][-1].text)


SCRIPT = [tool_use("search", item="tea"), tool_use("charge", cents=450), "Your tea is paid for."]

if __name__ == "__main__":
    with MockAnthropic(SCRIPT) as mock:
        os.environ.update(mock.env, ANTHROPIC_API_URL=mock.url, LANGSMITH_TRACING="false")
        print(run(shop, {"prompt": "Buy me some tea."}, store="memory"))
