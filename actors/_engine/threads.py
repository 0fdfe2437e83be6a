"""Threads for sync tools. Unlike trio's, they can be waited for without a pass through the event
loop, which halves the CPU that a short step takes.
"""

from __future__ import annotations

import contextlib
import contextvars
import threading
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any

import trio

_BRIEF_S = 0.025  # Long enough for a quick tool on a busy machine.
_idle: list[_Worker] = []
_blocking: list[_Job] = []  # The job for which the event loop is blocked, if there is one.
idents: set[int] = set()  # Of all these threads.


class _Job:
    value: Any = None
    error: BaseException | None = None
    over = False
    wake: Callable[[], None] | None = None

    def __init__(self, call: Callable[[], Any]) -> None:
        self.call, self.context = call, contextvars.copy_context()
        self.done = threading.Lock()
        self.done.acquire()

    def unblock(self) -> None:
        try:  # noqa: SIM105 (every sync step comes this way, and `suppress` is not free)
            self.done.release()
        except RuntimeError:  # It was released already.
            pass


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
        idents.add(threading.get_ident())
        while self._go.acquire() and (job := self._job):
            try:
                job.value = job.context.run(job.call)
            except BaseException as error:
                job.error = error
            job.over, self._job = True, None
            _idle.append(self)
            job.unblock()
            if job.wake:  # Read after `over` is set, so one of the two sides sees the other.
                job.wake()


def any_busy() -> bool:
    return len(_idle) < len(idents)


@contextlib.asynccontextmanager
async def place(places: trio.CapacityLimiter) -> AsyncIterator[None]:
    """A branch that has siblings holds one of these while it uses a thread."""
    try:
        places.acquire_nowait()  # Without yielding, so that calls start in the branches' order.
    except trio.WouldBlock:
        await places.acquire()
    try:
        yield
    finally:
        places.release()


async def in_thread(call: Callable[[], Any], *, abandon: bool, alone: bool) -> Any:
    """A cancellation either abandons the thread or waits for it. A caller that is ``alone`` holds
    nobody up by blocking for a moment."""
    job = _Job(call)
    if alone:
        _blocking.append(job)
    (_idle.pop() if _idle else _Worker()).give(job)
    if alone:
        job.done.acquire(timeout=_BRIEF_S)
        _blocking.remove(job)
    if not (alone and job.over):
        await _wait(job, abandon)
    if job.error is not None:
        raise job.error
    return job.value


def run_in_event_loop(token: trio.lowlevel.TrioToken, work: Callable[[], Awaitable[None]]) -> None:
    """From another thread: run ``work`` in the event loop, and wait for it."""
    for job in _blocking.copy():
        job.unblock()
    done = threading.Event()

    async def run() -> None:
        await work()
        done.set()

    # Not trio.from_thread, which refuses a thread that runs a trio loop of its own.
    token.run_sync_soon(trio.lowlevel.spawn_system_task, run)
    done.wait()


async def _wait(job: _Job, abandon: bool) -> None:
    finished, token = trio.Event(), trio.lowlevel.current_trio_token()

    def wake() -> None:
        with contextlib.suppress(trio.RunFinishedError):
            token.run_sync_soon(finished.set)

    job.wake = wake
    if job.over:
        await trio.lowlevel.cancel_shielded_checkpoint()
    else:
        with trio.CancelScope(shield=not abandon):
            await finished.wait()
