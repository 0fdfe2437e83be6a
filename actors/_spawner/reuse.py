"""Whether the process of an ``@actor(reuse=N)`` may serve another attempt.

It may only if the actor's function returned. Any other end leaves the user's code suspended, or cut
off in the middle, with whatever locks and connections it held. The supervisor does not sweep after
an attempt whose process stays, so this is also what makes sure that it left nothing running.
"""

from __future__ import annotations

import contextlib
import gc
import os
import sys
from types import FrameType, ModuleType
from typing import Any

from actors._api import targets
from actors._api.actor import Actor
from actors._common import linux
from actors._common.errors import UsageError
from actors._engine import invoke, leftovers, threads
from actors._engine.engine import Engine
from actors._journal.core.events import Event, Run
from actors._spawner import import_watch
from actors._spawner.sources import Sources, is_library, is_standard


class Reuse:
    """``imported`` has the files of the app's import."""

    def __init__(self, module: ModuleType | Event, run: Run, imported: Sources) -> None:
        self.attempts_left = 1
        self._imported, self._imported_later = imported, Sources()
        self._adopts_orphans = False
        if not (isinstance(module, ModuleType) and _may_be_reused(module, run.code.attribute)):
            return
        with contextlib.ExitStack() as stack, contextlib.suppress(UsageError):
            stack.enter_context(self._imported_later.watching())
            self.attempts_left = targets.find(module, run.code.attribute)[1]._reuse
            if self.attempts_left > 1:
                self._watching = stack.pop_all()  # For good, since a tool may import more.
                self._surroundings = _surroundings()

    def is_outdated(self) -> bool:
        return self._imported.changed() or self._imported_later.changed()

    def obstacle(self, engine: Engine, timed_out: bool) -> str:
        """What keeps the process from going on after an actor has returned, or else ""."""
        if timed_out:
            return "a call timed out"
        if engine.busy or threads.any_busy():
            return "a tool is still running"
        gc.collect(1)  # So that what finalizers print, or start, is this attempt's.
        loops = filter(None, (engine.outside.loop, invoke.tool_loop()))
        if (
            engine.outside.has_unfinished()
            or invoke.has_stray_tasks()
            or any(map(_has_timer, loops))
        ):
            return "an asyncio task or timer has not ended"
        for frame in leftovers.busy_threads():
            if not _awaits_work(frame):
                return f"a thread is still running, in {frame.f_code.co_filename}:{frame.f_lineno}"
        if self._has_descendants():
            return "a process that it started has not ended"
        if import_watch.has_alarm():
            return "an alarm is still set"
        for what, value in _surroundings().items():
            if value != self._surroundings[what]:
                return f"the attempt changed its {what}"
        return ""

    def _has_descendants(self) -> bool:
        """Once it adopts orphans, one system call does the work of a pass over all processes."""
        if not self._adopts_orphans:
            self._adopts_orphans = linux.adopt_orphans()
            if leftovers.has_descendants():
                return True
        return import_watch.has_children()


def _may_be_reused(module: ModuleType, attribute: str) -> bool:
    """A quick look, for every fork. To find an actor that is elsewhere may take an import."""
    actor = vars(module).get(attribute)
    return not isinstance(actor, Actor) or actor._reuse > 1


def _surroundings() -> dict[str, object]:
    os.umask(umask := os.umask(0o077))
    streams = (sys.stdout, sys.stderr)
    return import_watch.setting() | {"umask": umask, "sys.stdout or sys.stderr": streams}


def _has_timer(loop: Any) -> bool:
    """One that calls an installed library is taken for a pool's chore, such as closing a connection."""
    for handle in list(loop._scheduled):
        module = sys.modules.get(getattr(handle._callback, "__module__", ""))
        file = getattr(module, "__file__", None) or ""
        if not handle.cancelled() and (is_standard(file) or not is_library(file)):
            return True
    return False


def _awaits_work(frame: FrameType) -> bool:
    """Whether a thread waits on a queue for good, or is a pool's and waits for its next chore."""
    place = (_module_of(frame), frame.f_code.co_name)
    if place != ("threading", "wait"):
        return place == ("logging.handlers", "dequeue")  # A SimpleQueue has no frame of its own.
    while _module_of(frame) in ("threading", "queue") and frame.f_back:
        if _module_of(frame) == "queue" and frame.f_locals.get("timeout") is None:
            return frame.f_code.co_name == "get"
        frame = frame.f_back
    return "pool" in _module_of(frame) and is_library(frame.f_code.co_filename)


def _module_of(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__"))
