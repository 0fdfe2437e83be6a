"""Makes an agent of the OpenAI Agents SDK durable. See docs/openai-agents.md."""

from __future__ import annotations

import importlib.util
from collections.abc import Mapping
from typing import Any, TypeVar

if importlib.util.find_spec("agents") is None:
    raise ImportError("this adapter needs an extra: pip install 'perdure[openai-agents]'")

from agents import Agent

from actors._api import targets
from actors._billing.amounts import Price
from actors._common.errors import UsageError
from actors.frameworks.openai_agents import _agents, _callbacks, _model, _runner, _sessions
from actors.frameworks.openai_agents._run import Policy

__all__ = ["durable"]

_A = TypeVar("_A", bound=Agent[Any])


def durable(
    agent: _A,
    *,
    tools: Mapping[str, Mapping[str, Any]] | None = None,
    price: Price | Mapping[str, Price] | None = None,
    queue: str | None = None,
) -> _A:
    """Have actors record the runs of ``agent``, and of the agents that it reaches. Returns it.

    Args:
        agent: It is changed in place, and behaves as before outside an actor.
        tools: The options of ``@tool`` by a tool's name, or ``{"step": False}`` to leave it
            unrecorded. A tool that is not named runs at most once.
        price: For models that the price list lacks: one for all, or a dict by a model's name.
        queue: A queue of the daemon's, in which each model call takes a place.
    """
    if not isinstance(agent, Agent):
        raise UsageError(f"durable takes an Agent of the OpenAI Agents SDK, not {agent!r}")
    _agents.govern(Policy(agent, tools, price, queue))
    _runner.install()
    return agent


# Not in `durable`, since a body may use a session before it calls that.
_sessions.install()
_callbacks.install()
if targets.loading:
    targets.warm_ups.append(_model.warm_up)
