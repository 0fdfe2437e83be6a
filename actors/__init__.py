"""Durable actors: write an ``@actor``, give it ``@tool``s, and call them through its ``Context``."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING

from actors._errors import (
    DeliveryError,
    OutcomeUnknown,
    PerdureError,
    RunCancelled,
    RunFailed,
    RunParked,
    StoreError,
    ToolError,
    UsageError,
)

if TYPE_CHECKING:
    from actors._actor import Actor, actor
    from actors._context import Context
    from actors._handles import Child, Exit, Request
    from actors._tool import Done, Tool, idempotency_key, tool

__all__ = [
    "Actor",
    "Child",
    "Context",
    "DeliveryError",
    "Done",
    "Exit",
    "OutcomeUnknown",
    "PerdureError",
    "Request",
    "RunCancelled",
    "RunFailed",
    "RunParked",
    "StoreError",
    "Tool",
    "ToolError",
    "UsageError",
    "actor",
    "idempotency_key",
    "tool",
]

# The journal and the command line import this package too, and must not pay for trio.
_HOMES = {
    "Actor": "_actor",
    "actor": "_actor",
    "Context": "_context",
    "Child": "_handles",
    "Exit": "_handles",
    "Request": "_handles",
    "Done": "_tool",
    "Tool": "_tool",
    "idempotency_key": "_tool",
    "tool": "_tool",
}

if not TYPE_CHECKING:

    def __getattr__(name):
        if name not in _HOMES:
            raise AttributeError(f"module 'actors' has no attribute {name!r}")
        return getattr(importlib.import_module(f"actors.{_HOMES[name]}"), name)

    def __dir__():
        return __all__
