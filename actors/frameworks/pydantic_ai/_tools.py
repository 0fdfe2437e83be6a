"""A tool's call as a step."""

from __future__ import annotations

import contextlib
import copy
import json
from collections.abc import Iterator
from contextvars import ContextVar
from dataclasses import dataclass, replace
from typing import Any, NoReturn

from pydantic_ai import RunContext
from pydantic_ai.durable_exec import DurableOperation

from actors._api.tool import Options
from actors._common.errors import UsageError
from actors.frameworks._shared_state import unchanged
from actors.frameworks.pydantic_ai import _operations, _places, _results
from actors.frameworks.pydantic_ai._places import Call


@dataclass
class _Running:
    """The live call of a recorded tool."""

    name: str
    has_delegated: bool = False  # The tool may catch the error that says so.


_running: ContextVar[_Running] = ContextVar("recorded_tool")


def is_running() -> bool:
    """Whether this code is in a recorded tool."""
    return _running.get(None) is not None


def refuse_delegation() -> NoReturn:
    tool = _running.get()
    tool.has_delegated = True
    raise UsageError(
        f"the tool {tool.name} runs an agent or a model, which its step would neither record nor "
        f'bill. Use Perdure(tools={{"{tool.name}": {{"step": False}}}}), and give the inner agent '
        "its own Perdure()"
    )


async def call_tool(
    operation: DurableOperation[Any, Any, Any], params: Any, call: Call, options: Options
) -> Any:
    name, sent = call.part.tool_name, call.part.args_as_dict()

    async def work(**args: Any) -> Any:
        # The copy shows what this tool adds, whatever those beside it do.
        own = replace(params, ctx=replace(params.ctx, usage=copy.deepcopy(params.ctx.usage)))
        if args != sent:
            own = replace(own, tool_args=_validated(own, args))
        failure = None
        try:
            with _watching(own.ctx, name):
                try:
                    result = await operation.handler(own)
                except Exception as error:
                    failure = error
        except UsageError as error:  # Raising it would use up `retries`, and a retry might pass.
            return {_results.REFUSED: str(error)}
        if failure is not None:
            raise failure
        try:
            return _results.dump(operation, result)
        except (ValueError, TypeError, RecursionError) as error:
            return {_results.REFUSED: f"{name} ran, but its result cannot be recorded: {error}"}

    try:
        record = await _operations.take(call.line, name, work, options, sent, lambda: call.schema)
        if _results.is_only(record, _results.REFUSED):
            raise UsageError(record[_results.REFUSED])
    except UsageError as error:
        raise _places.refusal(str(error)) from None
    return _results.load(operation, record)


@contextlib.contextmanager
def _watching(ctx: RunContext[Any], tool: str) -> Iterator[None]:
    """Raises if the tool did what a replay would lose."""
    requests, running = ctx.usage.requests, _Running(tool)
    _running.set(running)  # The step has a context of its own.
    with (
        unchanged(ctx.deps, "ctx.deps", tool),
        unchanged(ctx.metadata, "ctx.metadata", tool),
        unchanged(ctx.usage, "ctx.usage", tool),
        unchanged(ctx.messages, "ctx.messages", tool),
    ):
        yield
        if running.has_delegated or ctx.usage.requests != requests:
            refuse_delegation()


def _validated(params: Any, args: dict[str, Any]) -> Any:
    """Arguments that a person has corrected. A dynamic toolset validates them itself."""
    if (tool := getattr(params, "tool", None)) is None:
        return args
    context = params.ctx.validation_context
    return tool.args_validator.validate_json(json.dumps(args), context=context)
