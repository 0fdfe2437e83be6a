"""Whether a try that has ended may have left work running: a thread, an asyncio task or a process.

A timeout cancels only the coroutine. What that handed to ``asyncio.to_thread`` or to a subprocess goes
on, and may have its effect after a ``reconcile`` hook has found none. Nothing says which try such
work belongs to, so all that Perdure cannot account for counts.
"""

from __future__ import annotations

import contextlib
import os
import sys
import threading
from types import FrameType

from actors._common import limits, linux
from actors._engine import invoke, threads

# Where the threads of these pools wait for work, by module and function.
_IDLE = {("concurrent.futures.thread", "_worker"), ("trio._core._thread_cache", "_work")}


def any_running() -> bool:
    """Call this from the event loop."""
    return bool(busy_threads()) or invoke.has_stray_tasks() or has_descendants()


def busy_threads() -> list[FrameType]:
    """Where each is, apart from those that Perdure runs tools on."""
    ours = {threading.get_ident(), *threads.idents, *invoke.loop_idents}
    frames = sys._current_frames()
    return [frame for ident, frame in frames.items() if ident not in ours and not _is_idle(frame)]


def _is_idle(frame: FrameType) -> bool:
    return (frame.f_globals.get("__name__"), frame.f_code.co_name) in _IDLE


def has_descendants() -> bool:
    """As the sweep finds them: by this attempt's session, or by its tag."""
    me, tag = os.getpid(), os.environ.get(limits.TAG)
    for pid in linux.pids() if tag else ():
        with contextlib.suppress(OSError):
            if (
                pid != me
                and (os.getsid(pid) == me or linux.tag_of(pid) == tag)
                and linux.started(pid)
            ):
                return True
    return False
