"""How a conversation ends."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Generic, TypeVar

from actors._billing.amounts import Usage

T = TypeVar("T")


@dataclass(frozen=True)
class AgentResult(Generic[T]):
    """An agent's answer, as ``output``, and what its run has spent, as ``usage``."""

    output: T
    usage: Usage


class AgentError(Exception):
    """The conversation cannot reach an answer."""
