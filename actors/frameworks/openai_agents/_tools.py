"""Function tools as steps. Other tools that run here are refused."""

from __future__ import annotations

import contextlib
import copy
import json
from typing import Any

import agents
from agents import FunctionTool, Tool, ToolTimeoutError
from agents import tool as sdk
from agents.tool_context import ToolContext

from actors._common.errors import OutcomeUnknown, ToolError, UsageError
from actors._common.text import check_name
from actors._engine import named_step
from actors.frameworks._shared_state import excused, unchanged
from actors.frameworks.openai_agents import _errors, _mcp, _results, _tracing
from actors.frameworks.openai_agents._run import Run, recording

_HOSTED = (
    agents.CodeInterpreterTool, agents.FileSearchTool, agents.HostedMCPTool,
    agents.ImageGenerationTool, agents.ToolSearchTool, agents.WebSearchTool,
    sdk.ProgrammaticToolCallingTool,
)  # fmt: skip


class ToldToModel(Exception):
    """A tool failed, and this is what its ``failure_error_function`` made of the real error."""


def is_hosted(tool: Tool) -> bool:
    return isinstance(tool, _HOSTED) or (isinstance(tool, agents.ShellTool) and not tool.executor)


def recorded(tool: Tool, run: Run | None) -> Tool:
    if isinstance(tool, FunctionTool):
        if isinstance(tool.on_invoke_tool, _Invoker):
            return tool
        wrapped = copy.copy(tool)
        wrapped.on_invoke_tool = _Invoker(tool)
        wrapped.timeout_seconds = None  # It applies inside the step, where it can stop the tool.
        return wrapped
    if run and not is_hosted(tool) and run.options(tool.name) is not None:
        raise UsageError(
            f"the {type(tool).__name__} {tool.name} cannot be recorded. Make it a function tool, "
            'or give it {"step": False} and wrap its effects in ctx.step'
        )
    return tool


class _Invoker(sdk._FailureHandlingFunctionToolInvoker):
    """The SDK checks an approval's arguments only for an invoker of this class."""

    def __init__(self, tool: FunctionTool) -> None:
        self._tool = tool
        self._raising = sdk.set_function_tool_failure_error_function(copy.copy(tool), None)
        # A FunctionTool that was made by hand has no handler: its errors end the run.
        self._has_handler = hasattr(tool.on_invoke_tool, "__agents_bind_function_tool__")
        self._invoke_tool_impl = getattr(tool.on_invoke_tool, "_invoke_tool_impl", None)  # type: ignore[assignment]

    def __agents_bind_function_tool__(self, function_tool: FunctionTool) -> _Invoker:
        return self

    async def __call__(self, ctx: ToolContext[Any], input: str) -> Any:
        if (run := recording()) is None:
            output, is_error = await _invoke_with_timeout(self._tool, ctx, input)
            setattr(ctx, sdk._DEFAULT_FAILURE_HANDLED_ATTR, is_error)
            return output
        with run.calling():
            return await self._record(run, ctx, input)

    async def _record(self, run: Run, ctx: ToolContext[Any], input: str) -> Any:
        tool = self._tool
        key, options = f"{tool.name}:{ctx.tool_call_id}", run.options(tool.name)
        if tool._is_agent_tool and options:
            raise UsageError(
                f"the tool {tool.name} is an agent, whose calls are steps of their own; give the "
                "options to its tools, or use as_tool(needs_approval=True)"
            )
        if options is None or tool._is_agent_tool:
            with run.ctx.scope(key):
                try:
                    return await excused(self._invoke(ctx, input))
                except ToldToModel as told:
                    return self._tell(ctx, str(told))
        asked = _arguments(input)

        async def call(**args: Any) -> Any:
            is_as_asked = json.dumps(args, sort_keys=True) == json.dumps(asked, sort_keys=True)
            return await self._live(ctx, input if is_as_asked else json.dumps(args))

        try:
            step = named_step.closure(
                call, tool.name, Any, options, lambda: tool.params_json_schema
            )
            outcome = await named_step.take(
                run.ctx._line, check_name("a step's key", key), step, asked
            )
        except ToolError as error:
            return await self._failed(ctx, error)
        result, ctx._custom_data = _results.unpack(outcome)
        return result

    async def _live(self, ctx: ToolContext[Any], input: str) -> Any:
        _tracing.go_live()
        if input != ctx.tool_arguments:
            ctx.tool_arguments, ctx._function_tool_arguments = input, None
        try:
            with unchanged(ctx.context, "context", self._tool.name):
                try:
                    return _results.pack(await self._invoke(ctx, input), ctx._custom_data)
                except Exception as error:  # A tool that fails may have changed it too.
                    failure = error
            raise failure
        except UsageError as error:
            return _results.refusal(error)

    async def _invoke(self, ctx: ToolContext[Any], input: str) -> Any:
        """The handler runs here, since only here does the real exception exist."""
        try:
            output, timed_out = await _invoke_with_timeout(self._raising, ctx, input)
        except (OutcomeUnknown, ToolTimeoutError):
            raise
        except Exception as error:
            for cause in _errors.causes(error):
                if isinstance(cause, UsageError):
                    raise cause from None
                if isinstance(cause, ToolError) and cause.type_name == "UsageError":
                    raise UsageError(cause.message) from None
            if self._tool._mcp_tool_binding and _mcp.got_no_answer(error):
                raise OutcomeUnknown(f"the MCP server did not answer: {error}") from error
            if (text := await self._handled(ctx, error)) is None:
                raise
            raise ToldToModel(text) from error
        if timed_out:
            raise ToldToModel(output)
        return output

    async def _handled(self, ctx: ToolContext[Any], error: Exception) -> str | None:
        if not self._has_handler or isinstance(error, sdk._HandoffGuardrailConfigError):  # type: ignore[attr-defined]
            return None
        return await sdk.maybe_invoke_function_tool_failure_error_function(
            function_tool=self._tool, context=ctx, error=error
        )

    async def _failed(self, ctx: ToolContext[Any], error: ToolError) -> str:
        tool, kind = self._tool, error.type_name
        if kind == ToldToModel.__name__:
            return self._tell(ctx, error.message)
        if kind in ("Denied", "Resolved"):
            setattr(ctx, sdk._DEFAULT_FAILURE_HANDLED_ATTR, True)
            return str(error)
        if kind == "UsageError":
            raise UsageError(error.message)
        if kind == "ToolTimeoutError" and tool.timeout_seconds:
            raise ToolTimeoutError(tool.name, tool.timeout_seconds)
        if (text := await self._handled(ctx, error)) is not None:
            return text
        raise _errors.OF_ONE_TEXT[kind](error.message) if kind in _errors.OF_ONE_TEXT else error

    def _tell(self, ctx: ToolContext[Any], text: str) -> str:
        """The flag exempts the default handler's text from the tool's output schema."""
        is_default = self._tool._use_default_failure_error_function
        setattr(ctx, sdk._DEFAULT_FAILURE_HANDLED_ATTR, is_default)
        return text


async def _invoke_with_timeout(
    tool: FunctionTool, ctx: ToolContext[Any], input: str
) -> tuple[Any, bool]:
    """The output, and whether it is the SDK's own text for an error."""
    result = await sdk._invoke_function_tool_with_metadata(
        function_tool=tool, context=ctx, arguments=input
    )
    return result.output, result.is_sdk_generated_error


def _arguments(input: str) -> dict[str, Any]:
    """What is no JSON object still goes to the tool, which has its own words for the model."""
    with contextlib.suppress(ValueError):
        if isinstance(parsed := json.loads(input or "{}"), dict):
            return parsed
    return {"input": input}
