"""Agents whose turns, tool calls and budgets outlive any crash."""

from actors._billing.amounts import Budget, Price, Usage
from actors.agent._agent import Agent
from actors.agent._cloud import Bedrock, Vertex
from actors.agent._mcp import MCPServer
from actors.agent._openai import OpenAIChat
from actors.agent._values import AgentError, AgentResult

__all__ = [
    "Agent",
    "AgentError",
    "AgentResult",
    "Bedrock",
    "Budget",
    "MCPServer",
    "OpenAIChat",
    "Price",
    "Usage",
    "Vertex",
]
