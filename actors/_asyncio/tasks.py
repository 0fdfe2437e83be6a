"""Tasks that come out of a set in the same order in every attempt.

A set orders tasks and coroutines by their addresses. asyncio goes through such sets to start the
tasks of ``as_completed`` and to cancel those of a ``TaskGroup``, and users go through the sets that
``asyncio.wait`` returns.
"""

from __future__ import annotations

import asyncio
import gc
import inspect
import zlib
from collections.abc import Collection, Iterable
from typing import Any

_AWAITING_WRAPPERS = {
    "async_generator_asend",
    "async_generator_athrow",
    "anext_awaitable",
    "coroutine_wrapper",
}


class BodyTask(asyncio.Task[Any]):
    """A task of the actor's body, whose steps have keys that start with ``prefix``."""

    def __init__(self, prefix: str, coroutine: Any, **options: Any) -> None:
        self._hash = zlib.crc32(prefix.encode())
        super().__init__(coroutine, **options)

    def __hash__(self) -> int:
        return self._hash


def waits_for_anyio_thread(task: asyncio.Task[Any]) -> bool:
    """anyio has threads of its own, of which the loop learns nothing until they are done."""
    link: Any = task.get_coro()
    while link is not None:
        if inspect.iscoroutine(link) and link.cr_code.co_name == "run_sync_in_worker_thread":
            return True
        link = _awaited_by(link)
    return False


def _awaited_by(link: Any) -> Any:
    if type(link).__name__ in _AWAITING_WRAPPERS:  # No attribute tells what one of these wraps.
        return next(iter(gc.get_referents(link)), None)
    names = ("cr_await", "ag_await", "gi_yieldfrom")
    return next((getattr(link, name) for name in names if hasattr(link, name)), None)


def _set_or_coroutines_in_order(items: Iterable[Any] = ()) -> Collection[Any]:
    unique = dict.fromkeys(items)
    return unique if any(map(asyncio.iscoroutine, unique)) else set(unique)


def keep_coroutines_in_order() -> None:
    """A coroutine's hash cannot be chosen, so ``as_completed`` is given another ``set`` to call.

    No other use of that name in its module accepts coroutines.
    """
    vars(asyncio.tasks)["set"] = _set_or_coroutines_in_order
