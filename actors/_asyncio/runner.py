"""What the tasks, steps and timers of one asyncio body share, and what the engine asks of them."""

from __future__ import annotations

import asyncio
import contextlib
import contextvars
from collections.abc import Awaitable, Iterator
from typing import Any

import outcome
import trio

from actors._asyncio.errands import Errand
from actors._asyncio.guest import GuestLoop
from actors._asyncio.open_steps import OpenSteps
from actors._asyncio.tasks import waits_for_anyio_thread
from actors._asyncio.timers import Timers
from actors._common import limits
from actors._engine.abandon import keep_for_ever
from actors._engine.attempt_state import AttemptState
from actors._engine.branches import Body, Branch
from actors._engine.outside import Outside
from actors._journal.core.events import Event

Task = asyncio.Task[Any]

_BRIEFLY_S = 1.0


class Runner(Outside):
    watched_files = 1

    def __init__(self, state: AttemptState) -> None:
        self.state = state
        self.loop: GuestLoop = state.host.asyncio_loop or GuestLoop(virtual=state.host.steady_clock)
        self.loop.forget_outside()
        self.steps: dict[str, Errand] = {}  # Those that tasks wait for, by key.
        self.open_steps = OpenSteps(state, self.loop, self.steps)
        self.timers = Timers(state, self.loop, self.open_steps, self._note_activity)
        self.body_tasks: dict[Task, Task | None] = {}  # Oldest first, each with its parent.
        self.step_tasks: dict[Task, bool] = {}  # Tools, which are True, and what tools started.
        self._loops: dict[str, bool] = {}  # For each `iterate`: whether anything else has moved.
        self._unwritten: list[Event] = []
        state.outside, state.recorder.before_send = self, self._write
        state.branches.root.children = []

    def errand(self, work: Body) -> Errand:
        """For work that is no step."""
        return Errand(self.loop, self.state.branches, Branch(self.state.branches.root), work)

    @contextlib.contextmanager
    def taking(self, key: str, errand: Errand) -> Iterator[None]:
        self.timers.write()
        self.open_steps.begin(key)
        self.steps[key] = errand
        try:
            yield
        finally:
            del self.steps[key]
            self._note_activity(key)

    async def run_tool(self, awaitable: Awaitable[Any]) -> Any:
        """From trio: run a tool on the body's loop."""
        task = asyncio.Task(
            outcome.acapture(lambda: awaitable), loop=self.loop, context=contextvars.copy_context()
        )
        self.step_tasks[task] = True
        self.loop.run_slice()
        try:
            if not task.done():
                await self._wait_for(task)
        finally:
            del self.step_tasks[task]
        return task.result().unwrap()

    async def _wait_for(self, task: Task) -> None:
        finished = trio.Event()
        task.add_done_callback(lambda _: finished.set())
        try:
            await finished.wait()
        except trio.Cancelled:
            task.cancel()
            self.loop.run_slice()
            with trio.CancelScope(shield=True):
                await finished.wait()
            raise

    def has_stray_tool_tasks(self) -> bool:
        return not all(self.step_tasks.values())

    # Marks.

    def note_when_live(self, event: Event) -> None:
        """A replay writes nothing, since it may yet turn out to be of the wrong code."""
        self._unwritten.append(event)
        self._write()

    def _write(self) -> None:
        self.timers.write()
        self.open_steps.write()
        if self._unwritten and self.state.branches.live:
            events, self._unwritten = self._unwritten, []
            for event in events:
                self.state.recorder.note(event)

    # Loops.

    def was_alone(self, loop: str) -> bool:
        """Whether nothing outside the loop with this key has moved since this was last asked."""
        inside = f"{loop}."
        disturbed, self._loops[inside] = self._loops[inside], False
        return not disturbed and all(f"{key}.".startswith(inside) for key in self.steps)

    @contextlib.contextmanager
    def watching(self, loop: str) -> Iterator[None]:
        self._loops[f"{loop}."] = False
        try:
            yield
        finally:
            del self._loops[f"{loop}."]

    def _note_activity(self, key: str) -> None:
        for inside in self._loops:
            self._loops[inside] |= not f"{key}.".startswith(inside)

    # What the engine asks.

    def is_working(self) -> bool:
        if self.timers.any_pending() or self._waits_for_thread():
            return True
        return self.loop.watches_files() and self._has_task_beside_steps()

    def has_real_work(self) -> bool:
        return self.loop.watches_files() or self._waits_for_thread()

    def _waits_for_thread(self) -> bool:
        tasks = (*self.body_tasks, *self.step_tasks)
        return self.loop.has_jobs() or any(map(waits_for_anyio_thread, tasks))

    def _has_task_beside_steps(self) -> bool:
        """An idle connection is no reason to keep a process, but a task that may be reading is."""
        explained: set[Task] = set()
        for errand in self.steps.values():
            task = errand.task
            while task and task not in explained:
                explained.add(task)
                task = self.body_tasks.get(task)
        return not self.body_tasks.keys() <= explained

    def has_unfinished(self) -> bool:
        tasks = asyncio.all_tasks(self.loop)
        return bool(tasks) or self.timers.any_pending() or self.loop.has_jobs()

    def on_standstill(self) -> None:
        self.timers.release()

    def patience_s(self) -> float:
        if self._waits_for_thread():
            return limits.STUCK_ON_THREAD_S
        if self.loop.watches_files():
            return limits.STUCK_ON_FILE_S
        may_move = self.timers.any_pending() or self.state.host.has_leftovers()
        return limits.STUCK_REPLAY_S if may_move else _BRIEFLY_S

    def close(self) -> None:
        for task in (*self.body_tasks, *self.step_tasks):
            keep_for_ever(task)
        self.loop.abandon()
