"""Durable Pydantic AI agents: add ``capabilities=[Perdure()]``, and run the agent in an actor."""

import importlib.util

if importlib.util.find_spec("pydantic_ai") is None:
    raise ModuleNotFoundError(
        "actors.frameworks.pydantic_ai needs Pydantic AI: pip install 'perdure[pydantic-ai]'",
        name="pydantic_ai",
    )

from actors.frameworks.pydantic_ai._capability import Perdure

__all__ = ["Perdure"]
