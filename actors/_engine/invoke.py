"""Calling a user's function, whether it is sync, trio or asyncio."""

from __future__ import annotations

import contextlib
import contextvars
import functools
import inspect
import math
import threading
from collections.abc import Awaitable, Callable
from types import FunctionType
from typing import TYPE_CHECKING, Any

import outcome
import trio

if TYPE_CHECKING:
    import asyncio

    from actors._engine.host import Host

loop_idents: set[int] = set()  # Of the thread that runs asyncio tools, once there is one.
_tool_tasks: set[asyncio.Task[Any]] = set()  # Those that a step is waiting for.


async def invoke(
    call: functools.partial[Any],
    late: object,
    host: Host,
    *,
    on_asyncio: Callable[[Any], Awaitable[Any]] | None,
    abandon: bool,
    alone: bool,
    timeout_s: float,
) -> Any:
    """The function's result, or ``late`` if it gave way to cancellation after ``timeout_s``.

    The host gives a sync function a thread. The timeout does not abandon it: only the death of
    the process stops a thread.
    """
    deadline = timeout_s if timeout_s == math.inf else trio.current_time() + timeout_s
    if is_async(call.func):
        result = call()
    else:
        result = await host.run_sync(call, abandon=abandon, alone=alone)
        # A plain decorator or a lambda may have hidden an async function.
        if not hasattr(type(result), "__await__"):
            return result
    if on_asyncio:
        result = on_asyncio(result)
    if timeout_s == math.inf:
        return await result
    with trio.move_on_at(deadline):
        return await result
    host.timed_out = True
    return late


def is_async(function: object) -> bool:
    if type(function) is FunctionType:
        return bool(function.__code__.co_flags & inspect.CO_COROUTINE)
    return inspect.iscoroutinefunction(function)


@functools.cache
def _loop() -> asyncio.AbstractEventLoop:
    """One loop for all of a process's asyncio tools, so that they can share clients."""
    import asyncio

    loop = asyncio.new_event_loop()
    thread = threading.Thread(target=loop.run_forever, name="asyncio tools", daemon=True)
    thread.start()
    loop_idents.add(thread.ident or 0)
    return loop


def tool_loop() -> asyncio.AbstractEventLoop | None:
    """That of asyncio tools, if any has run."""
    return _loop() if loop_idents else None


def has_stray_tasks() -> bool:
    """Whether the asyncio loop has a task that is not itself a tool."""
    if (loop := tool_loop()) is None:
        return False
    import asyncio

    return not asyncio.all_tasks(loop) <= _tool_tasks


async def on_asyncio_loop(coroutine: Awaitable[Any]) -> Any:
    loop, token, finished = _loop(), trio.lowlevel.current_trio_token(), trio.Event()
    tasks: list[asyncio.Task[outcome.Maybe[Any]]] = []

    def begin() -> None:
        tasks.append(loop.create_task(outcome.acapture(lambda: coroutine)))
        _tool_tasks.add(tasks[0])
        tasks[0].add_done_callback(_tool_tasks.discard)
        tasks[0].add_done_callback(tell)

    def tell(_: object) -> None:
        with contextlib.suppress(trio.RunFinishedError):
            token.run_sync_soon(finished.set)

    loop.call_soon_threadsafe(begin, context=contextvars.copy_context())
    try:
        await finished.wait()
    except trio.Cancelled:
        loop.call_soon_threadsafe(lambda: tasks[0].cancel())
        with trio.CancelScope(shield=True):
            await finished.wait()
        raise
    return tasks[0].result().unwrap()
