"""What an interpreter does as it exits, for a process that cannot let the interpreter do it.

An actor leaves with ``os._exit``: unwinding would run the ``finally`` blocks of a run that is not
over. So this waits for threads, runs the exit hooks and closes files, in the interpreter's order.
It does so on the main thread, where the import made its objects, and an alarm cuts short whatever
takes too long, so that one stuck hook does not cost the logs their flush.
"""

from __future__ import annotations

import atexit
import contextlib
import faulthandler
import gc
import io
import os
import signal
import sys
import threading
import time
import weakref
from collections.abc import Callable, Iterator
from types import FunctionType
from typing import Any

import sniffio
import trio

from actors._common import limits, linux

_LATE_S = 0.25  # What each hook gets once the time is up.
_FILE: type = io.IOBase.__mro__[1]  # The concrete base of every file, which is quick to test for.
# Of the standard library's finalizers, these complete or remove files. The rest only warn.
_FINALIZED = {"tempfile", "shelve", "dbm", "zipfile", "wave"}
_NOT_FINALIZED = (sys.stdlib_module_names - _FINALIZED) | {"actors", "trio", "anyio"}


class TimeLimit(BaseException):
    """Raised in an exit hook or an import that has used up its time."""


def wind_up(threads_s: float = limits.EXIT_S) -> None:
    """Do all that comes before an exit. Nothing of the app may run afterwards."""
    with _outside_trio(), _last_resort(threads_s + limits.EXIT_S + 2):
        _within(threads_s, threading._shutdown)  # type: ignore[attr-defined]
        _within(limits.EXIT_S, atexit._run_exitfuncs, _close_files)
    flush_output()


@contextlib.contextmanager
def time_limit(limit_s: float, what: str) -> Iterator[None]:
    """Interrupt the main thread with ``TimeLimit``. The alarm is left for the app to use."""

    def interrupt(*_: object) -> None:
        raise TimeLimit(f"{what} took more than {limit_s:g} s")

    timer = threading.Timer(limit_s, signal.pthread_kill, [threading.get_ident(), signal.SIGXCPU])
    timer.daemon = True
    signal.signal(signal.SIGXCPU, interrupt)
    timer.start()
    try:
        with _last_resort(limit_s + limits.EXIT_S):
            yield
    finally:
        timer.cancel()
        timer.join()
        signal.signal(signal.SIGXCPU, signal.SIG_DFL)


def flush_output() -> None:
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(Exception):
            stream.flush()


def disown_finalizers() -> None:
    """What a spawner has made so far is not for its children to clean up."""
    for finalizer in list(weakref.finalize._registry):  # type: ignore[attr-defined]
        finalizer.atexit = False


def has_finalizer(kind: type) -> bool:
    """Whether a class has a ``__del__`` in Python that ``wind_up`` calls."""
    found = next((vars(base)["__del__"] for base in kind.__mro__ if "__del__" in vars(base)), None)
    if not isinstance(found, FunctionType):
        return False
    return str(found.__module__).partition(".")[0] not in _NOT_FINALIZED


@contextlib.contextmanager
def _outside_trio() -> Iterator[None]:
    """A hook may start an event loop of its own, while the attempt's stands still."""
    context = vars(trio._core._run.GLOBAL_RUN_CONTEXT)
    saved, library = dict(context), sniffio.thread_local.name
    context.clear()
    sniffio.thread_local.name = None
    signal.set_wakeup_fd(-1)
    try:
        yield
    finally:
        context.update(saved)
        sniffio.thread_local.name = library


@contextlib.contextmanager
def _last_resort(limit_s: float) -> Iterator[None]:
    """For code that no exception reaches: print where it is, and exit."""
    with contextlib.suppress(RuntimeError):  # No thread can be started.
        faulthandler.dump_traceback_later(limit_s, exit=True, file=2)
    try:
        yield
    finally:
        faulthandler.cancel_dump_traceback_later()


def _within(limit_s: float, *jobs: Callable[[], object]) -> None:
    working = False

    def interrupt(*_: object) -> None:
        if working:
            raise TimeLimit(f"the exit took more than {limit_s:g} s")

    signal.signal(signal.SIGALRM, interrupt)
    signal.setitimer(signal.ITIMER_REAL, limit_s, _LATE_S)
    for job in jobs:
        try:
            working = True
            job()
            working = False
        except BaseException as error:
            working = False
            os.write(2, f"perdure: stopped waiting at exit: {error!r}\n".encode())
    signal.setitimer(signal.ITIMER_REAL, 0)


def _close_files() -> None:
    """The collector lists only what was made since the spawner froze its own objects."""
    objects = gc.get_objects()
    kinds = set(map(type, objects))
    wanted = {kind for kind in kinds if issubclass(kind, _FILE) or has_finalizer(kind)}
    found = [each for each in objects if type(each) in wanted] if wanted else []
    for each in sorted(found, key=_layer):
        with contextlib.suppress(Exception):
            if not isinstance(each, _FILE):
                each.__del__()
            elif _holds_output(each):
                each.close()  # type: ignore[attr-defined]


def _layer(each: object) -> int:
    """Whatever writes through another file is closed before it."""
    if isinstance(each, io.TextIOWrapper):
        return 0
    if isinstance(each, io.FileIO):
        return 3
    return 2 if isinstance(each, io.BufferedWriter | io.BufferedRandom) else 1


def _holds_output(file: Any) -> bool:
    with contextlib.suppress(OSError):
        if file.fileno() in (1, 2):
            file.flush()
            return False
    return bool(file.writable())


def wear_new_tag() -> str:
    """Mark what an import starts, where there is no attempt to be swept with."""
    linux.wear_tag(tag := os.urandom(limits.TAG_CHARS).hex()[: limits.TAG_CHARS])
    return tag


def started_by(leader: int, tag: str) -> dict[int, int]:
    """The other live processes in a leader's session or with its tag, and when each started."""
    found, earliest = {}, linux.started(os.getpid()) or 0
    for pid in linux.pids():
        with contextlib.suppress(OSError):
            start = linux.started(pid) if pid != os.getpid() and os.getsid(pid) else None
            if (
                start
                and start >= earliest
                and (os.getsid(pid) == leader or linux.tag_of(pid) == tag)
            ):
                found[pid] = start
    return found


def kill_started_by(leader: int, tag: str) -> None:
    """Kill those, and all descendants of this process, and wait until they are gone."""
    import psutil

    deadline = time.monotonic() + limits.EXIT_S
    while time.monotonic() < deadline:
        left = started_by(leader, tag)
        for child in psutil.Process().children(recursive=True):
            if start := linux.started(child.pid):
                left[child.pid] = start
        if not left:
            break
        for pid, start in left.items():
            with contextlib.suppress(OSError):
                linux.kill(pid, start)
        time.sleep(0.002)
    with contextlib.suppress(ChildProcessError):
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass
