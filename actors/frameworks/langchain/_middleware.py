"""The middleware that turns an agent's model calls and tool calls into steps."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Mapping
from typing import Any

from langchain.agents.middleware import AgentMiddleware, ModelRequest, ToolCallRequest
from langchain_core.tools import BaseTool

from actors._api.submission import check_queue
from actors._common.errors import UsageError
from actors.frameworks._shared_state import excused
from actors.frameworks._tool_options import ToolOptions
from actors.frameworks.langchain import _model, _watch
from actors.frameworks.langchain._errors import NotDurable
from actors.frameworks.langchain._tools import Handler, ToolStep

# What `create_agent` calls a handler that leads to more middleware. It offers no other sign.
_INNER_HANDLERS = ("inner_handler", "call_inner")


class Perdure(AgentMiddleware[Any, Any, Any]):
    """Makes the agent durable inside an ``@actor(asyncio=True)``. List it last.

    Args:
        tools: By a tool's name, the options of ``@tool``, or ``{"step": False}`` for a tool that
            takes steps itself. A tool runs at most once by default.
        price: For a model that the price list lacks: a ``Price``, or a dict of them by model.
        queue: A queue of the daemon's, in which each model call takes a place.
    """

    def __init__(
        self,
        *,
        tools: Mapping[str, Mapping[str, Any]] | None = None,
        price: _model.PriceGiven = None,
        queue: str | None = None,
    ) -> None:
        _model.check_price(price)
        self._options, self._price = ToolOptions(tools), price
        self._queue = None if queue is None else check_queue(queue)
        self._offered: set[str] = set()  # Other middleware may add tools that the agent lacks.

    async def awrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], Awaitable[Any]]
    ) -> Any:
        if (ctx := _watch.context()) is None:
            return await handler(request)
        _check_is_last(handler)
        self._offered.update(each.name for each in request.tools if isinstance(each, BaseTool))
        name = _watch.agent_run(ctx, request.state["messages"])
        try:
            model = _model.adapted(request.model, self._price, self._queue, name)
        except UsageError as error:
            raise NotDurable(str(error)) from None
        return await handler(request.override(model=model))

    async def awrap_tool_call(self, request: ToolCallRequest, handler: Handler) -> Any:
        if (ctx := _watch.context()) is None or request.tool is None:
            return await handler(request)
        _check_is_last(handler)
        try:
            self._options.check_names(self._offered | {x.name for x in request.runtime.tools})
        except UsageError as error:
            raise NotDurable(str(error)) from None
        name = _watch.agent_run(ctx, request.state["messages"])
        key = f"{name}:{request.tool.name}:{request.tool_call['id']}"
        if (options := self._options.of(request.tool.name)) is not None:
            return await ToolStep(ctx, request, handler).take(key, options)
        with ctx.scope(key):
            return await excused(handler(request))

    def wrap_model_call(self, request: ModelRequest[Any], handler: Callable[..., Any]) -> Any:
        _refuse_in_actor()
        return handler(request)

    def wrap_tool_call(self, request: ToolCallRequest, handler: Callable[..., Any]) -> Any:
        _refuse_in_actor()
        return handler(request)


def _check_is_last(handler: object) -> None:
    """Later middleware could swap the model, repeat a tool, or change what a person approved."""
    if getattr(handler, "__name__", "") in _INNER_HANDLERS:
        raise NotDurable("Perdure() must be the last in the agent's middleware; move it to the end")


def _refuse_in_actor() -> None:
    if _watch.context():
        raise NotDurable(
            "invoke and stream cannot take steps. In an actor, use 'await agent.ainvoke(...)' or "
            "astream, and make the tool or node that calls it async"
        )
