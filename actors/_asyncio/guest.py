"""A selector event loop that runs as a guest in trio's thread, a slice at a time."""

from __future__ import annotations

import asyncio
import concurrent.futures
import contextlib
import math
import selectors
import sys
import threading
import time
import traceback
from collections.abc import Awaitable, Callable
from contextvars import Context, copy_context
from functools import partial
from typing import Any

import sniffio
import trio

_MOST_PASSES = 1000  # In one slice, so that a task that spins starves nothing.
_LEAST_NAP_S = 1e-6  # A virtual clock would round a shorter one to nothing.

TimerHook = Callable[[float, Callable[..., object], tuple[Any, ...], Context | None], Any]


def _reports_a_thread() -> bool:
    """A thread's future that is done already calls back in the thread of whoever asks it to."""
    asking = concurrent.futures.Future.add_done_callback.__code__
    return any(frame.f_code is asking for frame, _ in traceback.walk_stack(sys._getframe()))


class _Selector(selectors.EpollSelector):
    """Where the loop would block, it stops the loop instead."""

    def __init__(self, stop: Callable[[], None]) -> None:
        super().__init__()
        self.polls = False  # Whether the next pass looks for I/O.
        self.has_heard = False  # Whether a file has ever been ready.
        self.passes = 0
        self.wait_s: float | None = None  # For how long the loop wanted to block.
        self._stop = stop

    def select(self, timeout: float | None = None) -> list[tuple[selectors.SelectorKey, int]]:
        events = super().select(0) if self.polls else []
        if events:
            self.has_heard = True
        self.polls, self.passes = False, self.passes + 1
        if not events and (timeout != 0 or self.passes >= _MOST_PASSES):
            self.wait_s = timeout
            self._stop()
        return events


class GuestLoop(asyncio.SelectorEventLoop):
    """It follows trio's clock. ``virtual`` says that this clock moves only when nothing can run."""

    def __init__(self, *, virtual: bool) -> None:
        self._thread = threading.get_ident()
        self._guest_selector = _Selector(self.stop)
        super().__init__(self._guest_selector)
        self.timer_hook: TimerHook = lambda *_: None  # It may give the handle for a new timer.
        self.is_replaying: Callable[[], bool] = lambda: False
        self._unheard: list[tuple[Callable[[], object], Context]] = []
        self._virtual = virtual
        self._now = trio.lowlevel.current_clock().current_time
        self._ahead_s = (0 if virtual else time.monotonic()) - self._now()
        self._wake_at = math.inf  # On trio's clock.
        self._nap = trio.CancelScope()
        self._spins = 0  # Slices in a row that did not come to rest.
        self._jobs: set[asyncio.Future[Any]] = set()
        self._own_files = len(self._guest_selector.get_map())

    # Running.

    def run_slice(self, *, poll: bool = False) -> None:
        """Run until no callback is ready. Only with ``poll`` does I/O make any ready."""
        selector = self._guest_selector
        selector.polls, selector.passes, selector.wait_s = poll, 0, 0.0
        library, sniffio.thread_local.name = sniffio.thread_local.name, None
        try:
            with contextlib.suppress(SystemExit, KeyboardInterrupt):  # Its task holds it too.
                self.run_forever()
        finally:
            sniffio.thread_local.name = library
        self._spins = self._spins + 1 if selector.wait_s == 0 else 0
        wait_s: float = math.inf if selector.wait_s is None else selector.wait_s
        if self._spins and self._virtual:  # It may spin until some time has passed.
            wait_s = 2.0 ** min(self._spins - 10, 0)
        wake_at = -math.inf if self._unheard else self._now() + max(wait_s, _LEAST_NAP_S)
        if wake_at != self._wake_at:
            self._nap.deadline = self._wake_at = wake_at

    async def serve(self, wait_for_turn: Callable[[], Awaitable[None]]) -> None:
        """Run a slice whenever a file is ready, a thread has called or a timer is due."""
        while True:
            with trio.move_on_at(self._wake_at) as self._nap:
                await trio.lowlevel.wait_readable(self._guest_selector.fileno())
            await wait_for_turn()
            unheard, self._unheard = self._unheard, []
            for call, context in unheard:
                self.call_soon(call, context=context)
            self.run_slice(poll=True)

    def abandon(self) -> None:
        """Close the loop, and run nothing more."""
        trio.lowlevel.notify_closing(self._guest_selector.fileno())
        if self.in_slice():
            self.stop()
            trio.lowlevel.current_trio_token().run_sync_soon(self.close)
        else:
            self.close()

    def in_slice(self) -> bool:
        """Whether the caller is one of this loop's callbacks or tasks."""
        return threading.get_ident() == self._thread and super().is_running()

    def is_running(self) -> bool:
        """To other threads, the pauses between slices do not show."""
        return super().is_running() or (
            threading.get_ident() != self._thread and not self.is_closed()
        )

    # Time.

    def time(self) -> float:
        return self._now() + self._ahead_s

    def skip_to(self, when: float) -> None:
        self._ahead_s += max(when - self.time(), 0)

    def call_at(  # type: ignore[override]
        self,
        when: float,
        callback: Callable[..., object],
        *args: Any,
        context: Context | None = None,
    ) -> asyncio.TimerHandle:
        handle: asyncio.TimerHandle | None = self.timer_hook(when, callback, args, context)
        return handle or super().call_at(when, callback, *args, context=context)

    def call_at_unhooked(self, when: float, callback: Callable[[], None]) -> asyncio.TimerHandle:
        return super().call_at(when, callback)

    # Work that goes on outside the loop.

    @property
    def has_heard_outside(self) -> bool:
        """Whether a file or a thread has ever woken the loop."""
        return self._guest_selector.has_heard

    def forget_outside(self) -> None:
        """For the next attempt that uses this loop."""
        self._guest_selector.has_heard = False

    def call_soon_threadsafe(  # type: ignore[override]
        self, callback: Callable[..., object], *args: Any, context: Context | None = None
    ) -> asyncio.Handle:
        self._guest_selector.has_heard = True  # The callback may run before the next poll.
        if self.in_slice() and not _reports_a_thread():
            # The body's own call, as in LangGraph's streams, has the same turn in every replay.
            return super().call_soon_threadsafe(callback, *args, context=context)
        own = copy_context() if context is None else context
        return super().call_soon_threadsafe(self._hear, partial(callback, *args), own, context=own)

    def _hear(self, call: Callable[[], object], context: Context) -> None:
        """In a replay, a thread's call waits for ``serve``, as a file does."""
        if self._unheard or self.is_replaying():
            self._unheard.append((call, context))
        else:
            call()

    def run_in_executor(self, executor: Any, func: Any, *args: Any) -> asyncio.Future[Any]:  # type: ignore[override]
        job = super().run_in_executor(executor, func, *args)
        self._jobs.add(job)
        job.add_done_callback(self._jobs.discard)
        return job

    def has_jobs(self) -> bool:
        """Whether anything that was given to an executor is still awaited."""
        return bool(self._jobs)

    def watches_files(self) -> bool:
        return len(self._guest_selector.get_map()) > self._own_files
