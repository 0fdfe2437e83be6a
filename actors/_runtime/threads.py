"""Threads for sync tools. Unlike trio's, they can be waited for without a turn of the event loop."""

from __future__ import annotations

import contextlib
import contextvars
import functools
import threading
from collections.abc import Callable
from typing import Any

import trio

from actors import _limits as limits

_BRIEF_S = 0.025  # Long enough for a quick tool on a busy machine.
_idle: list[_Worker] = []


class _Job:
    value: Any = None
    error: BaseException | None = None
    over = False
    wake: Callable[[], None] | None = None

    def __init__(self, call: Callable[[], Any]) -> None:
        self.call, self.context = call, contextvars.copy_context()
        self.done = threading.Lock()
        self.done.acquire()


class _Worker:
    def __init__(self) -> None:
        self._job: _Job | None = None
        self._go = threading.Lock()
        self._go.acquire()
        threading.Thread(target=self._work, name="sync tool", daemon=True).start()

    def give(self, job: _Job) -> None:
        self._job = job
        self._go.release()

    def _work(self) -> None:
        while self._go.acquire() and (job := self._job):
            try:
                job.value = job.context.run(job.call)
            except BaseException as error:
                job.error = error
            job.over, self._job = True, None
            _idle.append(self)
            job.done.release()
            if job.wake:  # Read after `over` is set, so one of the two sides sees the other.
                job.wake()


@functools.cache
def _limiter() -> trio.CapacityLimiter:
    return trio.CapacityLimiter(limits.TOOL_THREADS)


async def in_thread(call: Callable[[], Any], *, abandon: bool, alone: bool) -> Any:
    """A cancellation either abandons the thread or waits for it. A caller that is ``alone`` holds
    nobody up by blocking for a moment."""
    job = _Job(call)
    if alone:
        (_idle.pop() if _idle else _Worker()).give(job)
        if not job.done.acquire(timeout=_BRIEF_S):
            await _wait(job, abandon)
    else:
        async with _limiter():
            (_idle.pop() if _idle else _Worker()).give(job)
            await _wait(job, abandon)
    if job.error is not None:
        raise job.error
    return job.value


async def _wait(job: _Job, abandon: bool) -> None:
    finished, token = trio.Event(), trio.lowlevel.current_trio_token()

    def wake() -> None:
        with contextlib.suppress(trio.RunFinishedError):
            token.run_sync_soon(finished.set)

    job.wake = wake
    if not job.over:
        with trio.CancelScope(shield=not abandon):
            await finished.wait()
