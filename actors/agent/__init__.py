"""Claude agents whose turns, tool calls and budgets outlive any crash."""

from actors.agent._agent import Agent
from actors.agent._mcp import MCPServer
from actors.agent._values import AgentError, AgentResult, Budget, Price, Usage

__all__ = ["Agent", "AgentError", "AgentResult", "Budget", "MCPServer", "Price", "Usage"]
