"""Pydantic AI's durable operations other than tool calls, such as listing a server's tools."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Mapping
from typing import Any

from pydantic_ai import durable_exec as durable
from pydantic_ai.exceptions import ToolFailed

from actors._api.tool import Options
from actors._common.errors import ToolError
from actors._engine import named_step
from actors._engine.line import Line
from actors.frameworks.pydantic_ai import _errors, _places

_REPEATABLE = (
    durable.ToolsetGetToolsId,
    durable.ToolsetGetInstructionsId,
    durable.ToolsetValidateToolArgumentsId,
    durable.EventStreamHandlerId,
)


async def take(
    line: Line,
    name: str,
    work: Callable[..., Awaitable[Any]],
    options: Options,
    args: Mapping[str, Any] | None = None,
    schema: Callable[[], dict[str, Any]] | None = None,
) -> Any:
    """``work`` as a step. ``args`` makes it a tool's, so that a person's refusal goes to the model."""

    async def function(**given: Any) -> Any:
        try:
            with durable.durable_unit_scope():
                return await work(**given)
        except Exception as error:
            raise _errors.with_classes(error) from None

    try:
        return await named_step.take(
            line, name, named_step.closure(function, name, Any, options, schema), args
        )
    except ToolError as error:
        if (raised := _errors.original(error)) is error:
            raise
        if raised is not None:
            raise raised from error
        if args is not None and error.type_name in ("Denied", "Resolved"):
            raise ToolFailed(str(error)) from error
        raise


async def perform(operation: durable.DurableOperation[Any, Any, Any], params: Any) -> Any:
    """A kind that is not known to be harmless, such as a capability's own, runs at most once."""

    async def work() -> Any:
        return operation.result_codec.dump(await operation.handler(params))

    ctx = getattr(params, "ctx", None) or getattr(params, "run_context", None)
    line = _places.line_of(ctx and ctx.run_id)
    options = Options(idempotent=isinstance(operation.operation_id, _REPEATABLE))
    name = _name(operation.operation_id, ctx)
    return operation.result_codec.load(await take(line, name, work, options))


def _name(id: durable.DurableOperationId, ctx: Any) -> str:
    match id:
        case durable.ToolsetGetToolsId():
            return f"{id.toolset_id}:list_tools"
        case durable.ToolsetGetInstructionsId():
            return f"{id.toolset_id}:instructions"
        case durable.ToolsetValidateToolArgumentsId():
            return f"{ctx.run_step}:{ctx.tool_call_id}:validate"
        case durable.CapabilityOperationId():
            return f"{id.capability_id}:{id.operation}"
        case durable.EventStreamHandlerId():
            return "event_stream_handler"
    return type(id).__name__
