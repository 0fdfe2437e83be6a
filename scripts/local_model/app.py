"""The agents that check.py kills. Their tool notes each call in the file that LEDGER names."""

import os

from actors import tool
from actors.agent import Agent, OpenAIChat, Price


@tool
def get_weather(city: str) -> str:
    """Get the weather in a city."""
    with open(os.environ["LEDGER"], "a") as ledger:
        print(city, file=ledger)
    return "sunny"


def forecaster(name: str, provider: OpenAIChat | None) -> Agent[str]:
    return Agent(
        "Use the tools to answer.", model="local", provider=provider, name=name, tools=[get_weather],
        context_window=4096, max_tokens=100, max_turns=4, price=Price(0, 0), cache=False,
    )  # fmt: skip


chat = forecaster("chat", OpenAIChat())
messages = forecaster("messages", None)
