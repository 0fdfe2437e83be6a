"""The agent that `live` weighs, apart from the plain actors so that they load none of it."""

from actors.agent import Agent
from scripts.benchmarks.steps import hold

holder = Agent("Call the tool, then answer.", model="claude-opus-4-7", tools=[hold])
