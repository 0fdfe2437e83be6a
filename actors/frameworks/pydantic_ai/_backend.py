"""Where Pydantic AI hands over its durable operations."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from pydantic_ai import ToolDefinition
from pydantic_ai.durable_exec import DurableOperation, DurableOperationBackend, ToolsetCallToolId

from actors._api.tool import Options
from actors.frameworks._tool_options import ToolOptions
from actors.frameworks.pydantic_ai import _operations, _places, _tools

METADATA_KEY = "perdure"


class Backend(DurableOperationBackend[Options]):
    def __init__(self, tools: Mapping[str, Mapping[str, Any]] | None) -> None:
        self.options = ToolOptions(tools)
        self._named = frozenset(tools or ())

    def options_of(self, tool: ToolDefinition, *names: str) -> Options | None:
        """Those in ``tools=`` under the first of the tool's names, or else those in its metadata."""
        if name := next((name for name in names if name in self._named), None):
            return self.options.of(name)
        given = (tool.metadata or {}).get(METADATA_KEY, {})
        return ToolOptions({tool.name: {"step": False} if given is False else given}).of(tool.name)

    def bind(self, operation: DurableOperation[Any, Any, Any]) -> Any:
        return _Bound(operation)

    def config_for_tool(
        self, operation: DurableOperation[Any, Any, Any], *, tool: Any, tool_name: str
    ) -> Options | Literal[False]:
        if not isinstance(operation.operation_id, ToolsetCallToolId):
            return {}
        call = _call_of(tool_name)
        call.reached_tool = True
        options = self.options_of(tool.tool_def, call.part.tool_name, tool_name)
        return False if options is None else options

    def registrations(self) -> Sequence[Callable[..., object]]:
        return ()


@dataclass(frozen=True)
class _Bound:
    operation: DurableOperation[Any, Any, Any]

    async def __call__(self, params: Any, *, config: Any = None) -> Any:
        if isinstance(self.operation.operation_id, ToolsetCallToolId):
            return await _tools.call_tool(self.operation, params, _call_of(params.name), config)
        return await _operations.perform(self.operation, params)


def _call_of(tool: str) -> _places.Call:
    if (call := _places.current_call()) is None:
        raise _places.refusal(f"the tool {tool} was called on its toolset; use ctx.tool_manager")
    return call
