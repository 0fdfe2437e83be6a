"""Keeping LangSmith's bookkeeping on the actor's own loop.

LangChain wraps each middleware in a LangSmith span, and even with tracing off that awaits a thread
before and after every model call and tool call. A thread keeps its own time, so tasks that run
beside the agent would come in another order in a replay.
"""

from __future__ import annotations

import functools
from collections.abc import Awaitable, Callable
from contextvars import Context
from typing import Any

import langsmith

from actors._api.current import current_context


@functools.cache
def keep_off_threads() -> None:
    """The setting is the whole process's, so it is made only once an actor uses LangChain."""
    langsmith.set_runtime_overrides(aio_to_thread=_run)


async def _run(
    in_thread: Callable[..., Awaitable[Any]],
    context: Context,
    function: Callable[..., Any],
    /,
    *args: Any,
    **kwargs: Any,
) -> Any:
    if current_context():
        return context.run(function, *args, **kwargs)
    return await in_thread(context, function, *args, **kwargs)
