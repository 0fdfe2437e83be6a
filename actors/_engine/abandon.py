"""Abandoning an attempt's tasks as a kill would, in a process that goes on.

Cancelling them would run the user's ``finally`` blocks, which no kill does. So each task runs its
coroutine through a driver. When the tasks are abandoned the driver returns, and the coroutine stays
suspended for good. It is never collected, since that too would run those blocks.
"""

from __future__ import annotations

import ctypes
import types
from collections.abc import Callable, Coroutine, Generator
from typing import Any

import trio


class Tasks:
    """Stands in for the nursery that an ``Engine`` is given."""

    def __init__(self, nursery: trio.Nursery) -> None:
        self.abandoned = False
        self._nursery = nursery
        self._tasks: dict[trio.lowlevel.Task, None] = {}

    def start_soon(self, function: Callable[..., Coroutine[Any, Any, object]], *args: Any) -> None:
        if not self.abandoned:
            self._nursery.start_soon(self._run, function, args)

    def abandon(self) -> None:
        """No task runs any further than its next ``await``. Call ``Engine.close`` first."""
        self.abandoned = True
        for task in list(self._tasks):
            _wake_to_end(task)

    async def _run(self, function: Callable[..., Any], args: tuple[Any, ...]) -> None:
        if self.abandoned:
            return
        task = trio.lowlevel.current_task()
        self._tasks[task] = None
        try:
            await self._drive(function(*args))
        finally:
            del self._tasks[task]
        await _outlast_children(task)

    @types.coroutine
    def _drive(self, coroutine: Coroutine[Any, Any, object]) -> Generator[Any, Any, None]:
        sent = None
        while not self.abandoned:
            try:
                request = coroutine.send(sent)
            except StopIteration:
                return
            if self.abandoned:  # By this very task, which must not go to sleep now.
                abort = getattr(request, "abort_func", None)
                if abort is None or abort(_never_raised) is trio.lowlevel.Abort.SUCCEEDED:
                    break
            sent = yield request
        keep_for_ever(coroutine)


def _wake_to_end(task: trio.lowlevel.Task) -> None:
    """The tasks that a tool started have no driver, so each is given another coroutine."""
    for nursery in task.child_nurseries:
        nursery.cancel_scope.cancel()  # For a task that is running now, and so cannot be woken.
        for child in nursery.child_tasks:
            keep_for_ever(child.coro)
            next(last_step := _last_step(child))
            child.coro = last_step  # type: ignore[assignment]
            if child._next_send_fn is not None:
                child._next_send_fn = child.coro.send
            _wake_to_end(child)
    if task._abort_func is not None:  # Otherwise it is due to wake anyway.
        task._attempt_abort(_never_raised)  # Unlike a cancellation, this passes shields.


def _last_step(task: trio.lowlevel.Task) -> Generator[Any, Any, None]:
    yield  # It takes what the task is woken with, and drops it.
    yield from _outlast_children(task).__await__()


async def _outlast_children(task: trio.lowlevel.Task) -> None:
    while any(nursery.child_tasks for nursery in task.child_nurseries):
        await trio.lowlevel.cancel_shielded_checkpoint()
    task._child_nurseries.clear()  # Or trio would report that they were never left.


def keep_for_ever(coroutine: object) -> None:
    """Not even the interpreter's exit collects it."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(coroutine))


def _never_raised() -> Any:
    raise RuntimeError("an abandoned task was resumed")
