"""Keeping a graph's streams the same in every replay.

``astream`` and ``astream_events`` are fed by callback handlers, the *feeders*. What one heard in the
middle of a step would reach the actor's body, though no replay repeats it. So a step runs without
them, and they are told of it afterwards, from its record.
"""

from __future__ import annotations

import asyncio
import contextvars
from collections.abc import Awaitable, Callable
from typing import TypeVar

import langsmith
from langchain_core.callbacks import AsyncCallbackManager, BaseCallbackManager, Callbacks
from langchain_core.messages import ToolCall

T = TypeVar("T")


def split(callbacks: Callbacks) -> tuple[Callbacks, AsyncCallbackManager | None]:
    """The handlers for inside a step, and the feeders if there are any."""
    if not isinstance(callbacks, BaseCallbackManager):
        callbacks = AsyncCallbackManager([*(callbacks or ())], [*(callbacks or ())])
    # LangChain knows them by this method too.
    feeders = [each for each in callbacks.handlers if hasattr(each, "tap_output_aiter")]
    if not feeders:
        return callbacks, None
    others = callbacks.copy()
    for each in feeders:
        others.remove_handler(each)
    return others, AsyncCallbackManager(
        feeders,
        list(feeders),
        callbacks.parent_run_id,
        tags=list(callbacks.tags),
        metadata=dict(callbacks.metadata),
        inheritable_tags=list(callbacks.inheritable_tags),
        inheritable_metadata=dict(callbacks.inheritable_metadata),
    )


async def for_feeders_alone(tell: Callable[[], Awaitable[T]]) -> T:
    """LangChain adds handlers from the context, such as a tracer, which would hear a call twice."""

    async def untraced() -> T:
        with langsmith.tracing_context(enabled=False):
            return await tell()

    return await asyncio.create_task(untraced(), context=contextvars.Context())


async def around_tool(
    feeders: AsyncCallbackManager, call: ToolCall, take_step: Callable[[], Awaitable[T]]
) -> T:
    """Tell of a tool's start and end, as the tool itself would have."""
    name, args = call["name"], call["args"]
    run = await for_feeders_alone(
        lambda: feeders.on_tool_start(
            {"name": name}, str(args), name=name, inputs=args, tool_call_id=call["id"]
        )
    )
    try:
        result = await take_step()
    except Exception as error:
        await run.on_tool_error(error, tool_call_id=call["id"])
        raise
    await run.on_tool_end(result, name=name)
    return result
