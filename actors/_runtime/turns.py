"""Branches take turns, so that they interleave the same way live and in replay.

One branch at a time is woken, and the next only when that one has yielded to trio. Branches that
are starting or have joined their children go first, then outcomes in journal order. No new step
starts until all recorded history is consumed, so changed code is caught before it has any effect.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Awaitable, Callable, Sequence
from typing import Any

import outcome
import trio
from trio.lowlevel import Abort

from actors._journal.records import Event
from actors._runtime.history import History


class Stopped(BaseException):
    """Unwinds a branch that has lost a race."""


class Branch:
    def __init__(self) -> None:
        self.task: trio.lowlevel.Task | None = None
        self.scope = trio.CancelScope()
        self.children: Sequence[Branch] = ()
        self.stopped = False
        self.parked = False
        self.value: Any = None
        self.error: BaseException | None = None

    def stop(self) -> None:
        self.stopped = True
        for child in self.children:
            child.stop()
        self.scope.cancel()

    def unwrap(self) -> Any:
        if self.error is not None:
            raise self.error
        return self.value


Body = Callable[[Branch], Awaitable[Any]]


class Turns(trio.abc.Instrument):
    def __init__(
        self,
        history: History,
        nursery: trio.Nursery,
        on_live: Callable[[], None],
        on_stuck: Callable[[], None],
    ) -> None:
        self.history = history
        self.live = False
        self.dry = False  # It never goes live, so all new work waits for ever.
        self.shut = False  # No new step may start.
        self.closed = False
        self.busy = 0  # Branches that are not parked here.
        self._nursery = nursery
        self._on_live = on_live
        self._on_stuck = on_stuck
        self._running: Branch | None = None
        self._ready: deque[Branch] = deque()
        self._waiters: dict[str, Branch] = {}
        self._gated: dict[Branch, None] = {}

    @property
    def quiet(self) -> bool:
        return self._running is None and not self._ready

    def awaits(self, step: str) -> bool:
        return step in self._waiters

    def after_task_step(self, task: trio.lowlevel.Task) -> None:
        if self._running is not None:
            if task is not self._running.task:
                return
            self._running = None
        self._next()
        if not self.live:
            if self.history.consumed and not self.dry:
                self._go_live()
            elif not self.busy and self.quiet:
                self._on_stuck()

    def _next(self) -> None:
        while self._ready and self._ready[0].stopped and not self._ready[0].children:
            self._ready.popleft()
        if self._ready:
            if self._ready[0].parked:
                self._running = self._ready.popleft()
                self._wake(self._running, None)
        elif (head := self.history.head()) and head.step in self._waiters:
            self._running = self._waiters.pop(head.step)
            self._wake(self._running, self.history.release())

    def _go_live(self) -> None:
        self.live = True
        self._on_live()
        for branch in self._gated:
            self._wake(branch, None)
        self._gated.clear()

    def _wake(self, branch: Branch, value: Event | None) -> None:
        if branch.task is None:
            raise RuntimeError("a branch was woken before it started")
        branch.parked = False
        self.busy += 1
        trio.lowlevel.reschedule(branch.task, outcome.Value(value))

    async def _park(self, branch: Branch, let_go: Callable[[], object] = lambda: True) -> Any:
        """``let_go`` says whether a cancellation may end the wait, and tidies up if so."""

        def abort(_: object) -> Abort:
            if not (let_go() or self.closed):
                return Abort.FAILED
            branch.parked = False
            self.busy += 1
            return Abort.SUCCEEDED

        branch.parked = True
        self.busy -= 1
        return await trio.lowlevel.wait_task_rescheduled(abort)

    def next_recorded(self, branch: Branch, step: str, name: str) -> Event | None:
        """The short way through a replay: the step's outcome, if it is to be released next anyway."""
        if self.live or branch.stopped or self._ready or self._running not in (None, branch):
            return None
        head = self.history.head()
        return head if head is not None and head.step == step and head.name == name else None

    async def wait_outcome(self, branch: Branch, step: str) -> Event:
        if branch.stopped:
            raise Stopped
        head = self.history.head()
        if head and head.step == step and not self._ready and self._running in (None, branch):
            return self.history.release()  # It would be next anyway.
        self._waiters[step] = branch
        event: Event = await self._park(branch, lambda: self._waiters.pop(step))
        return event

    async def wait_replayed(self, branch: Branch, *, settling: bool = False) -> None:
        """Wait for history to be consumed. A lost race does not end the wait of one ``settling``."""
        if not self.live:
            self._gated[branch] = None
            await self._park(branch, lambda: not settling and self._gated.pop(branch) is None)

    def is_open(self, branch: Branch) -> bool:
        return self.live and not (self.shut or branch.stopped)

    async def wait_open(self, branch: Branch) -> None:
        """Wait until a new step may start."""
        if not self.live:
            await self.wait_replayed(branch)
        if branch.stopped:
            raise Stopped
        if self.shut:
            await self._park(branch)

    async def wait_forever(self, branch: Branch) -> None:
        await self._park(branch, lambda: False)

    def start(self, branch: Branch, body: Body, on_end: Callable[[Branch], None]) -> None:
        self.busy += 1
        self._ready.append(branch)
        self._nursery.start_soon(self._run, branch, body, on_end)

    async def _run(self, branch: Branch, body: Body, on_end: Callable[[Branch], None]) -> None:
        branch.task = trio.lowlevel.current_task()
        with branch.scope:
            try:
                await self._park(branch)
                branch.value = await body(branch)
            except BaseException as error:  # Whoever joins the branch decides what it means.
                branch.error = error
        self.busy -= 1
        on_end(branch)

    async def fork(
        self,
        parent: Branch,
        bodies: Sequence[Body],
        on_end: Callable[[int], None] = lambda index: None,
    ) -> Sequence[Branch]:
        """Run each body in a branch of its own, and wait for them all."""
        children = parent.children = [Branch() for _ in bodies]
        left = {child: index for index, child in enumerate(children)}

        def ended(child: Branch) -> None:
            on_end(left.pop(child))
            if not left:
                self._ready.append(parent)

        for child, body in zip(children, bodies, strict=True):
            self.start(child, body, ended)
        if children:
            await self._park(parent, lambda: not parent.stopped)
        parent.children = ()
        if parent.stopped:
            raise Stopped
        return children
