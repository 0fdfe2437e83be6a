"""The little that the async client needs of an event loop, for asyncio and for trio.

Each library is imported only where it is already running.
"""

from __future__ import annotations

import contextlib
import math
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

T = TypeVar("T")


def _in_trio() -> bool:
    import sniffio

    return sniffio.current_async_library() == "trio"


async def result_of(future: Future[T], timeout_s: float | None = None) -> T:
    """Wait for a future without a thread. Being cancelled, or timing out, cancels the future."""
    try:
        await (_wait_in_trio if _in_trio() else _wait_in_asyncio)(future, timeout_s)
        return future.result(0)
    finally:
        future.cancel()


async def _wait_in_trio(future: Future[T], timeout_s: float | None) -> None:
    import trio

    done, token = trio.Event(), trio.lowlevel.current_trio_token()
    _when_done(future, lambda: token.run_sync_soon(done.set))
    with trio.move_on_after(math.inf if timeout_s is None else timeout_s):
        await done.wait()


async def _wait_in_asyncio(future: Future[T], timeout_s: float | None) -> None:
    import asyncio

    done, loop = asyncio.Event(), asyncio.get_running_loop()
    _when_done(future, lambda: loop.call_soon_threadsafe(done.set))
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(timeout_s):
            await done.wait()


def _when_done(future: Future[T], wake: Callable[[], object]) -> None:
    def on_done(_: Future[T]) -> None:
        with contextlib.suppress(RuntimeError):  # The loop has finished.
            wake()

    future.add_done_callback(on_done)


async def in_pool(function: Callable[[], T]) -> T:
    """Call a short function in the event loop's pool of threads."""
    if _in_trio():
        import trio

        return await trio.to_thread.run_sync(function, abandon_on_cancel=True)
    import asyncio

    return await asyncio.to_thread(function)


async def to_the_end(function: Callable[[], T]) -> T:
    """Call a function in a thread of its own, which goes on even if the caller is cancelled."""
    future: Future[T] = Future()
    future.set_running_or_notify_cancel()

    def work() -> None:
        try:
            future.set_result(function())
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=work, name="perdure call", daemon=True).start()
    return await result_of(future)


async def sleep(seconds: float) -> None:
    await (_wait_in_trio if _in_trio() else _wait_in_asyncio)(Future(), seconds)
