"""A trio loop in a thread of its own, which runs only while a caller waits for it.

The caller's thread is left alone, so it may be running asyncio or trio itself. Between calls the loop
is blocked outright: nothing moves while a test looks at a run or patches a tool.
"""

from __future__ import annotations

import contextvars
import functools
import queue
import random
import sys
import threading
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from typing import Any, TypeVar

import trio
import trio.testing

from actors._common.errors import UsageError
from actors._common.failure import sole
from chaos._simulation import process_settings

T = TypeVar("T")
_Job = tuple[Callable[[], Awaitable[Any]], Future[Any]]

_STOP_S = 10.0
# A stream that breaks off leaves generators of these packages unfinished, which no user can help.
_STREAMING = ("anthropic.", "openai.", "httpx2.", "chaos.mock.")


class Loop:
    nursery: trio.Nursery  # For tasks that go on from one call to the next.

    def __init__(self, seed: int, start_at: float) -> None:
        self.clock = trio.testing.MockClock()
        self.clock.jump(start_at)
        self._order = random.Random(seed)
        self._jobs: queue.SimpleQueue[_Job | None] = queue.SimpleQueue()
        self._current: Future[Any] = Future()
        self._broken: BaseException | None = None
        self._thread = threading.Thread(
            target=contextvars.copy_context().run, args=[self._run], name="simulation", daemon=True
        )
        self._thread.start()

    def call(self, job: Callable[[], Awaitable[T]]) -> T:
        if threading.current_thread() is self._thread:
            raise UsageError("a simulation cannot be used from inside its own actors or tools")
        if self._broken:
            raise UsageError("this simulation has ended in an error") from self._broken
        self._jobs.put((job, done := Future[T]()))
        return done.result()

    def stop(self, last: Callable[[], Awaitable[None]]) -> None:
        """Run one last job, and cancel every task."""
        self._jobs.put((last, Future()))
        self._jobs.put(None)
        self._thread.join(_STOP_S)  # It may be in a tool that never returns.

    def _run(self) -> None:
        try:
            trio.run(self._serve, clock=self.clock)
        except BaseException as error:
            self._broken = sole(error)
            if not self._current.done():
                self._current.set_exception(self._broken)

    def _finalize(self, close: Any, generator: Any) -> None:
        """Garbage may be collected long after the loop has ended, and in another test."""
        module = generator.ag_frame.f_globals.get("__name__", "")
        if self._thread.is_alive() and not module.startswith(_STREAMING):
            close(generator)

    async def _serve(self) -> None:
        # Or trio would close abandoned generators as it ends, and run their `finally` blocks.
        close = sys.get_asyncgen_hooks().finalizer
        sys.set_asyncgen_hooks(firstiter=None, finalizer=functools.partial(self._finalize, close))
        await trio.testing.wait_all_tasks_blocked()
        async with trio.open_nursery() as self.nursery:
            while taken := self._jobs.get():
                job, self._current = taken
                try:
                    with process_settings.borrowed(self._order):
                        result = await job()
                except Exception as error:
                    self._current.set_exception(error)
                else:
                    self._current.set_result(result)
            self.nursery.cancel_scope.cancel()
