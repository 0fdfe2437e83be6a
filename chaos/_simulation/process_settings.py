"""The settings of the whole process that a simulation needs while it runs.

Simulations in several threads may overlap, so the first to begin takes the settings over, and the last
to end gives them back.
"""

from __future__ import annotations

import contextlib
import random
import sys
import threading
import warnings
from collections.abc import Iterator
from typing import Any

import trio._core._run as trio_internals

from actors._engine import unawaited

_lock = threading.Lock()
_orders: dict[int, random.Random] = {}  # By the thread of each simulation that is running.
_taken = contextlib.ExitStack()


@contextlib.contextmanager
def borrowed(order: random.Random) -> Iterator[None]:
    """In this block, ``order`` decides the order in which trio runs this thread's tasks."""
    with _lock:
        if not _orders:
            _taken.enter_context(_take_over())
        _orders[threading.get_ident()] = order
    try:
        yield
    finally:
        with _lock:
            del _orders[threading.get_ident()]
            if not _orders:
                _taken.close()


class _OrderOfThread:
    def __init__(self, default: random.Random) -> None:
        self._default = default

    def __getattr__(self, name: str) -> Any:
        return getattr(_orders.get(threading.get_ident(), self._default), name)


@contextlib.contextmanager
def _take_over() -> Iterator[None]:
    # trio has no public way to seed the order of its tasks. Hypothesis uses these two as well.
    names: dict[str, Any] = vars(trio_internals)
    ours = {"_r": _OrderOfThread(names["_r"]), "_ALLOW_DETERMINISTIC_SCHEDULING": True}
    theirs, hook = {name: names[name] for name in ours}, sys.unraisablehook
    names.update(ours)
    try:
        with warnings.catch_warnings():
            unawaited.watch()
            yield
    finally:
        names.update(theirs)
        sys.unraisablehook = hook
