"""What runs in place of a tool."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping
from typing import Any

from actors._api.actor import Actor
from actors._api.tool import Tool, tool
from actors._common.errors import UsageError

Function = Callable[..., Any]


class StandIns:
    """Only the function is replaced. The tool keeps its name, options and declared types."""

    def __init__(self, tools: Mapping[Any, Function] | None) -> None:
        if tools is not None and not isinstance(tools, Mapping):
            raise UsageError(f"tools must map each tool to its stand-in, and is {tools!r}")
        self._by_function: dict[Function, Function] = {}
        self._by_name: dict[str, Function] = {}
        for real, stand_in in (tools or {}).items():
            if isinstance(real, Actor):
                raise UsageError(f"{real!r} is an actor, and only a tool can have a stand-in")
            if not (callable(real) or isinstance(real, str)):
                raise UsageError(
                    f"each key of tools must be a tool, its name or its hook, not {real!r}"
                )
            if not callable(stand_in):
                raise UsageError(
                    f"the stand-in for {real!r} must be a function, not {stand_in!r}; "
                    f"for a fixed result, write lambda *args, **kwargs: {stand_in!r}"
                )
            if isinstance(real, str):
                self._by_name[real] = _function_of(stand_in)
                continue
            function, replacement = _function_of(real), _function_of(stand_in)
            if self._by_function.setdefault(function, replacement) != replacement:
                raise UsageError(
                    f"{real!r} and an earlier key of tools share one function, "
                    "so they cannot have different stand-ins"
                )

    def of(self, function: Function, tool: str) -> Function:
        """A method's stand-in may be given for its class, and is then called without the instance.

        An adapter's step hides the function of the framework's tool, so that is known by its name.
        """
        is_adapted = str(getattr(function, "__module__", "")).startswith("actors.frameworks.")
        for real, stand_in in self._by_function.items():  # Not every callable can be hashed.
            if real == function or real is getattr(function, "__func__", None):
                return stand_in
            if is_adapted and tool == getattr(real, "__name__", None):
                return stand_in
        return self._by_name.get(tool, function)


def _function_of(given: Function) -> Function:
    return given._function if type(given) is Tool else given


def tool_of_mock(given: Any) -> Any:
    """A mock that was patched over a tool, as a tool with the default options.

    Any other function stays as it is, and is refused here as it would be in a real run.
    """
    if not hasattr(given, "assert_called"):
        return given

    async def call(*args: Any, **kwargs: Any) -> Any:
        result = given(*args, **kwargs)
        return await result if inspect.iscoroutine(result) else result

    return tool(call, name=getattr(given, "_mock_name", None) or "mock")
