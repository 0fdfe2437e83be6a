"""``ctx.step``: any function, run as a tool under a key that is a name."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping
from typing import Any

from actors._api.tool import Options, Settings, Tool
from actors._common.errors import UsageError
from actors._engine.line import Line
from actors._engine.tool_call import ToolCall

_BY_NAME = inspect.signature(lambda **args: None)


class _Closure(Tool[..., Any]):
    """A tool whose arguments are just those that it is given. Its defaults are its own affair."""

    def __init__(self, function: Callable[..., Any], settings: Settings, returns: Any) -> None:
        self.__module__ = ""  # Whoever made it, it is not one of Perdure's own.
        self._function, self._settings = function, settings
        self._signature, self._arity, self._names = _BY_NAME, range(0), ("args",)
        self._returns = returns


def check_function(verb: str, function: object) -> None:
    if inspect.iscoroutine(function):
        function.close()
    if not callable(function):
        raise UsageError(
            f"ctx.{verb} takes a function, and found {function!r}; pass it uncalled, "
            "or put 'lambda:' before the call"
        )


def closure(
    function: Any,
    name: str,
    returns: Any,
    options: Options,
    schema: Callable[[], dict[str, Any]] | None = None,
) -> Tool[..., Any]:
    """A ``@tool`` brings its options and its return type."""
    settings = Settings(name)
    if isinstance(function, Tool):
        settings = function._settings.updated({"name": name})
        function, returns = function._function, function._returns if returns is Any else returns
    made = _Closure(function, settings.updated(options) if options else settings, returns)
    made._schema = schema
    return made


async def take(line: Line, key: str, tool: Tool[..., Any], args: Mapping[str, Any] | None) -> Any:
    if not isinstance(args, Mapping | None) or not all(isinstance(x, str) for x in args or ()):
        raise UsageError(f"the args of the step {key!r} must be a dict by name, not {args!r}")
    return await ToolCall(tool, (), dict(args or {})).run(line, line.named_key(key))
