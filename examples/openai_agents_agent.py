"""An agent of the OpenAI Agents SDK that outlives crashes.

    python examples/openai_agents_agent.py

It needs no key, since it starts a mock of the model. For a real one, drop the mock and the two
``set_`` calls, and set OPENAI_API_KEY.
"""

import os

from agents import Agent, Runner, function_tool, set_default_openai_api, set_tracing_disabled

from actors import Context, actor
from actors.agent import Budget
from actors.frameworks.openai_agents import durable
from chaos.mock import MockOpenAI, tool_use
from supervisor.api import run

set_default_openai_api("chat_completions")
set_tracing_disabled(True)


@function_tool
def search(item: str) -> str:
    """Look up what an item costs."""
    return f"{item} costs 450 cents"


@function_tool
def charge(cents: int) -> str:
    """Charge the customer's card."""
    return f"charged {cents} cents"


agent = Agent("shop", instructions="Buy what is asked.", model="gpt-4.1", tools=[search, charge])
agent = durable(agent, tools={"search": {"idempotent": True}})


@actor(asyncio=True, budget=Budget(max_cost_usd=5))
async def shop(ctx: Context, prompt: str) -> str:
    return (await Runner.run(agent, prompt)).final_output


SCRIPT = [[tool_use("search", item="tea"), tool_use("charge", cents=450)], "I bought the tea."]

if __name__ == "__main__":
    with MockOpenAI(SCRIPT) as mock:
        os.environ.update(mock.env)
        print(run(shop, {"prompt": "Buy some tea."}, store="memory"))
