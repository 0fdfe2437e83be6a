"""Durable actors: write an ``@actor``, give it ``@tool``s, and call them through its ``Context``."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING

from actors._common.errors import (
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
    from actors._api.actor import Actor, actor
    from actors._api.approval import Approval
    from actors._api.current import current_context, current_run
    from actors._api.tool import Done, Tool, idempotency_key, tool
    from actors._common.handles import Child, Exit, Request
    from actors._context import Context

__all__ = [
    "Actor",
    "Approval",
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
    "current_context",
    "current_run",
    "idempotency_key",
    "tool",
]

# The journal and the command line import this package too, and must not pay for trio.
_HOMES = {
    "Actor": "_api.actor",
    "actor": "_api.actor",
    "Approval": "_api.approval",
    "current_context": "_api.current",
    "current_run": "_api.current",
    "Context": "_context",
    "Child": "_common.handles",
    "Exit": "_common.handles",
    "Request": "_common.handles",
    "Done": "_api.tool",
    "Tool": "_api.tool",
    "idempotency_key": "_api.tool",
    "tool": "_api.tool",
}

if not TYPE_CHECKING:

    def __getattr__(name):
        if name not in _HOMES:
            raise AttributeError(f"module 'actors' has no attribute {name!r}")
        return getattr(importlib.import_module(f"actors.{_HOMES[name]}"), name)

    def __dir__():
        return __all__
