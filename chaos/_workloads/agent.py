"""The agent workload. It is an app of its own, so that no other workload imports the SDK."""

from actors.agent import Agent, Budget
from chaos._workloads.model import TOOLS

agent = Agent(
    "Pass each number through the tools.",
    model="claude-opus-4-7",
    tools=TOOLS,
    budget=Budget(max_tokens=100_000_000),
)
