"""Outliving SIGTERM, which some platforms send to every process, without passing that on.

The signal is caught and never ignored, so a program that a tool runs starts with the default. A
child that only forks, as ``multiprocessing`` makes them, is given the default by a hook.
"""

from __future__ import annotations

import contextlib
import os
import threading
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import signal
else:  # `signal` wraps these calls in enums, whose pages each forked actor would have to copy.
    import _signal as signal

_react: Callable[[], object] | None = None
_missed = False
_forking = threading.local()


def _handle(*_: object) -> None:
    global _missed
    if _react is None:
        _missed = True
    else:
        _react()


def catch() -> None:
    """From now on the signal is only noted."""
    signal.signal(signal.SIGTERM, _handle)
    signal.siginterrupt(signal.SIGTERM, False)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGTERM])


def react(reaction: Callable[[], object]) -> None:
    """Call ``reaction`` from the signal's handler, and at once if the signal has already come."""
    global _react
    _react = reaction
    if _missed:
        reaction()


@contextlib.contextmanager
def held() -> Iterator[None]:
    """Keep the signal pending. A process forked inside this calls ``catch`` to get it."""
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGTERM])


def spare_children() -> None:
    """Give the default back to every process that is forked from now on."""
    os.register_at_fork(before=_block, after_in_parent=_unblock, after_in_child=_restore)


def _block() -> None:
    """Or a child that is terminated as soon as it is started would catch the signal and go on."""
    before = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
    _forking.was_blocked = signal.SIGTERM in before


def _unblock() -> None:
    if not _forking.was_blocked:
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGTERM])


def _restore() -> None:
    global _react, _missed
    _react, _missed = None, False
    if signal.getsignal(signal.SIGTERM) is _handle:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
    _unblock()
