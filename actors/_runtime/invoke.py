"""Calling a user's function, whether it is sync, trio or asyncio."""

from __future__ import annotations

import contextvars
import functools
import inspect
import math
import threading
from collections.abc import Awaitable
from typing import TYPE_CHECKING, Any

import outcome
import trio

from actors import _limits as limits

if TYPE_CHECKING:
    import asyncio


async def invoke(
    call: functools.partial[Any], on_asyncio: bool, abandon: bool, timeout_s: float, late: object
) -> Any:
    """The function's result, or ``late`` if it gave way to cancellation after ``timeout_s``.

    A sync function gets a thread, which a cancellation from outside either abandons or waits for.
    The timeout does neither: only the death of the process stops a thread.
    """
    deadline = trio.current_time() + timeout_s
    if inspect.iscoroutinefunction(call.func):
        result = call()
    else:
        # Boxed, since trio refuses a coroutine from a thread, and a plain decorator may return one.
        (result,) = await trio.to_thread.run_sync(
            lambda: (call(),), abandon_on_cancel=abandon, limiter=_threads()
        )
        if not inspect.iscoroutine(result):
            return result
    if on_asyncio:
        result = _on_asyncio(result)
    if timeout_s == math.inf:
        return await result
    with trio.move_on_at(deadline):
        return await result
    return late


@functools.cache
def _threads() -> trio.CapacityLimiter:
    return trio.CapacityLimiter(limits.TOOL_THREADS)


@functools.cache
def _loop() -> asyncio.AbstractEventLoop:
    """One loop for all of a process's asyncio tools, so that they can share clients."""
    import asyncio

    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name="asyncio tools", daemon=True).start()
    return loop


async def _on_asyncio(coroutine: Awaitable[Any]) -> Any:
    loop, token, finished = _loop(), trio.lowlevel.current_trio_token(), trio.Event()
    tasks: list[asyncio.Task[outcome.Maybe[Any]]] = []

    def begin() -> None:
        tasks.append(loop.create_task(outcome.acapture(lambda: coroutine)))
        tasks[0].add_done_callback(lambda _: token.run_sync_soon(finished.set))

    loop.call_soon_threadsafe(begin, context=contextvars.copy_context())
    try:
        await finished.wait()
    except trio.Cancelled:
        loop.call_soon_threadsafe(lambda: tasks[0].cancel())
        with trio.CancelScope(shield=True):
            await finished.wait()
        raise
    return tasks[0].result().unwrap()
