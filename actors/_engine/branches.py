"""The branch scheduler: it makes branches interleave the same way live and in replay.

A branch is one line of steps: the actor's body, or one function given to ``gather`` or ``race``.
Each is a trio task, and trio runs its tasks in a random order. Branches may share variables, so that
order would decide what a replay sees. This module takes the choice away from trio.

**One at a time.** Whenever a branch waits for a step, it blocks here. One blocked branch is woken,
and the next only when that one has yielded to trio, which this module learns as a trio instrument.
Branches in the ready queue go first: those that are starting, that have joined their children, or
that are unwinding. After them, outcomes are handed over in journal order. So the order in which the
user's code runs depends on the log alone.

**Three phases.** First an attempt *replays*: no new work starts until the code has come back to every
step in the log, so changed code is caught before it has any effect. From then on it is *live*. Second,
it *catches up*: timers that fell due, and messages and ends of runs that came while there was no
process, are recorded and handed over. Third, new calls start. So a race that was lost meanwhile makes
no call.

**Losing a race.** ``stop`` cancels what a branch's current step is doing, but the branch stays blocked
in that step, and none of the user's code runs. Calls settle at times that a replay cannot repeat, so
the losers wait until the race's outcome is handed over. Then ``join`` raises ``Stopped`` in each, in
order, and their ``finally`` blocks run and may take steps.
"""

from __future__ import annotations

import contextlib
import sys
from collections import deque
from collections.abc import Awaitable, Callable, Iterable, Iterator, Sequence
from typing import Any, NoReturn

import outcome
import trio
from trio.lowlevel import Abort

from actors._engine.history import History
from actors._journal.core.events import Event


class Stopped(BaseException):
    """Unwinds a branch that has lost a race."""


class Branch:
    """One line of steps, and where it stands."""

    def __init__(self, parent: Branch | None = None, *, contends: bool = False) -> None:
        self.parent = parent
        self.contends = contends  # Its parent is a race.
        self.racing: bool = contends or bool(parent and parent.racing)  # So it can be stopped.
        self.children: list[Branch] = []
        self.task: trio.lowlevel.Task | None = None
        self.body: Any = None  # Kept only to say where its code stands.
        self.scope = trio.CancelScope()  # Around its whole body.
        self.work: trio.CancelScope | None = None  # Around a racing branch's step in progress.
        self.step = ""  # The latest step whose outcome it waited for.
        self.blocked = False  # It waits for this module to wake it.
        self.joining = False  # It waits for its children.
        self.stopped = False  # It has lost a race, and has not been told yet.
        self.unwinding = False  # It has been told.
        self.may_clean_up = True  # Whether it may take steps while it unwinds.
        self.loses_in_log = False  # The log says that it loses its race.
        self.overdue = False  # It, or a branch in it, was woken while the attempt caught up.
        self.frozen = False  # It stays where it is, since the attempt is ending.
        self.ended = False
        self.value: Any = None
        self.error: BaseException | None = None

    @property
    def at_rest(self) -> bool:
        """It does nothing, and will do nothing until it is woken."""
        return self.ended or (self.blocked and self.work is None and not self.frozen)

    def family(self) -> Iterator[Branch]:
        """This branch and all that are inside it."""
        yield self
        for child in self.children:
            yield from child.family()

    def lineage(self) -> Iterator[Branch]:
        """This branch and all that it is inside."""
        branch: Branch | None = self
        while branch is not None:
            yield branch
            branch = branch.parent

    def unwrap(self) -> Any:
        if self.error is not None:
            raise self.error
        return self.value


def is_cleaning_up() -> bool:
    """Whether the caller is in a ``finally``, ``except`` or ``__aexit__`` that a lost race led to."""
    error = sys.exception()
    while error is not None:
        if BaseExceptionGroup("", [error]).subgroup((Stopped, trio.Cancelled)):
            return True
        error = error.__context__
    return False


Body = Callable[[Branch], Awaitable[Any]]
Condition = Callable[[], bool]


class Branches(trio.abc.Instrument):
    """Decides which branch runs next, and when new work may start."""

    def __init__(
        self,
        history: History,
        nursery: trio.Nursery,
        on_live: Callable[[], None],
        on_stuck: Callable[[], None],
        expects_outcome: Condition,
    ) -> None:
        self.history = history
        self.root = Branch()
        self.live = False
        self.caught_up = False
        self.dry = False  # It never goes live, so all new work waits for ever.
        self.ending = False  # The attempt is ending, so no new step may start.
        self._closed = False
        self.busy = 0  # Branches that are not blocked here.
        # For an asyncio body: whether the root has to run before the next outcome is handed over.
        self.interposes: Condition | None = None
        # For an asyncio body: whether the outcome with a seq must wait, though its step is awaited.
        self.holds_back: Callable[[int], bool] | None = None
        self._nursery = nursery
        self._on_live = on_live
        self._on_stuck = on_stuck
        self._expects_outcome = expects_outcome
        self._running: Branch | None = None
        self._keeps_turn = False
        self._ready: deque[Branch] = deque()
        self._waiters: dict[str, Branch] = {}  # By the step whose outcome each waits for.
        self._held: dict[Condition, dict[Branch, None]] = {}
        self._observers: dict[Condition, trio.Event] = {}
        self._woken_not_run = (
            0  # Branches that were held, and have been woken but have not run yet.
        )

    @property
    def quiet(self) -> bool:
        """No branch is about to run. A frozen loser whose turn it is holds up the rest for good."""
        return (
            self._running is None
            and not self._woken_not_run
            and (not self._ready or self._ready[0].frozen)
        )

    @property
    def has_ready(self) -> bool:
        return bool(self._ready)

    def awaits(self, step: str) -> bool:
        return step in self._waiters

    def close(self) -> None:
        """Let go of every branch, so that its task can be abandoned."""
        self._closed = True
        for branch in self.root.family():
            if branch.blocked:
                self._wake(branch, outcome.Value(None))
        with contextlib.suppress(KeyError):  # The attempt may never have begun.
            trio.lowlevel.remove_instrument(self)

    async def observe(self, condition: Condition) -> None:
        """For a task that is no branch: wait until ``condition`` is true."""
        while not condition():
            self._observers[condition] = event = trio.Event()
            try:
                await event.wait()
            finally:
                del self._observers[condition]

    # Choosing who runs.

    def after_task_step(self, task: trio.lowlevel.Task) -> None:
        if self._running is not None:
            if task is not self._running.task or self._keeps_turn:
                return
            self._running = None
        self._wake_next()
        if not self.caught_up:
            self._advance_phase()
        if self._held:
            self._check_conditions()
        for condition, event in self._observers.items():
            if condition():
                event.set()

    def _wake_next(self) -> None:
        while self._ready and self._ready[0].ended:
            self._ready.popleft()
        if self.interposes and self.root.joining and not self._ready and self.interposes():
            self.root.joining = False
            self._ready.append(self.root)
        if self._ready:
            if self._ready[0].at_rest:  # Otherwise it is on its way here, and the rest wait for it.
                self._running = branch = self._ready.popleft()
                if branch.stopped:
                    branch.stopped, branch.unwinding = False, True
                    self._wake(branch, outcome.Error(Stopped()))
                else:
                    self._wake(branch, outcome.Value(None))
        elif (head := self.history.head()) and head.step in self._waiters:
            if self.holds_back and self.holds_back(head.seq):
                return
            self._running = self._waiters.pop(head.step)
            if self.live and not self.caught_up:
                for branch in self._running.lineage():
                    branch.overdue = True
            self._wake(self._running, outcome.Value(self.history.pop()))

    def _advance_phase(self) -> None:
        if not self.live and self.history.consumed and not self.dry:
            self.live = True
            self._on_live()
            self._check_conditions()
        if self.live:  # With one branch there is no race, and so no need to catch up.
            self.caught_up = not self.root.children or (self.quiet and not self._expects_outcome())
        elif not self.busy and self.quiet and (self.history.consumed or not self.interposes):
            self._on_stuck()  # An asyncio body may be busy with every branch at rest.

    def _check_conditions(self) -> None:
        for condition in [each for each in self._held if each()]:
            for branch in self._held.pop(condition):
                self._woken_not_run += 1
                self._wake(branch, outcome.Value(None))

    def _wake(self, branch: Branch, result: outcome.Maybe[Event | None]) -> None:
        if branch.task is None:
            raise RuntimeError("a branch was woken before it started")
        branch.blocked = False
        self.busy += 1
        trio.lowlevel.reschedule(branch.task, result)

    @contextlib.contextmanager
    def keeping_turn(self, branch: Branch) -> Iterator[None]:
        """Let no other branch run during a short wait that has no place in the log."""
        self._running, self._keeps_turn = branch, True
        try:
            yield
        finally:
            self._keeps_turn = False

    # Waiting.

    async def _block(self, branch: Branch, give_up: Callable[[], object] = lambda: True) -> Any:
        """``give_up`` says whether a cancellation may end the wait, and tidies up if so."""

        def abort(_: object) -> Abort:
            if not (self._closed or give_up()):
                return Abort.FAILED
            branch.blocked = False
            self.busy += 1
            return Abort.SUCCEEDED

        branch.blocked = True
        self.busy -= 1
        return await trio.lowlevel.wait_task_rescheduled(abort)

    async def wait_outcome(self, branch: Branch, step: str) -> Event:
        """Wait for a step's outcome to be next. A loser gets ``Stopped`` instead, in its turn."""
        if not branch.stopped:
            head = self.history.head()
            if (
                head
                and head.step == step
                and not self._ready
                and self._running in (None, branch)
                and not (self.interposes and self.interposes())
                and not (self.holds_back and self.holds_back(head.seq))
            ):
                return self.history.pop()  # It would be next anyway.
            self._waiters[step] = branch
        branch.step = step
        event: Event = await self._block(branch, lambda: self._waiters.pop(step, None))
        return event

    async def wait_until(
        self, branch: Branch, condition: Condition, *, settling: bool = False
    ) -> None:
        """Hold a step's work until ``condition`` is true. It is asked after each trio task's step.

        A lost race does not end the wait of a branch that is ``settling`` an at-most-once call.
        """
        if not condition():
            held = self._held.setdefault(condition, {})
            held[branch] = None
            await self._block(branch, lambda: not settling and held.pop(branch) is None)
            self._woken_not_run -= 1

    def _is_live(self) -> bool:
        return self.live

    def _is_caught_up(self) -> bool:
        return self.caught_up

    async def wait_replayed(self, branch: Branch, *, settling: bool = False) -> None:
        """Wait until the code has come back to every recorded step."""
        await self.wait_until(branch, self._is_live, settling=settling)

    async def wait_caught_up(self, branch: Branch) -> None:
        await self.wait_until(branch, self._is_caught_up)

    def is_open(self, branch: Branch) -> bool:
        return self.caught_up and not (self.ending or branch.stopped)

    async def wait_open(self, branch: Branch, *, only_waits: bool = False) -> None:
        """Wait until a new step may start.

        One that ``only_waits`` is part of catching up. It also starts as the attempt ends, so that a
        timer runs while a sibling's call has parked the run.
        """
        if not self.caught_up:
            await self.wait_until(branch, self._is_live if only_waits else self._is_caught_up)
        if branch.stopped:
            raise Stopped
        if self.ending and not only_waits:
            await self._block(branch)

    async def freeze(self, branch: Branch) -> NoReturn:
        """Leave a branch where it is for the rest of the attempt."""
        branch.frozen = True  # It is never at rest, so no race ends or unwinds it.
        await self._block(branch, lambda: False)
        raise RuntimeError("a frozen branch was woken")

    # Starting, joining and stopping.

    def start(self, branch: Branch, body: Body, on_end: Callable[[Branch], None]) -> None:
        self.busy += 1
        self._ready.append(branch)
        self._nursery.start_soon(self._run, branch, body, on_end)

    async def _run(self, branch: Branch, body: Body, on_end: Callable[[Branch], None]) -> None:
        branch.task = trio.lowlevel.current_task()
        with branch.scope:
            try:
                await self._block(branch)
                branch.body = body(branch)
                branch.value = await branch.body
            except BaseException as error:  # Whoever joins the branch decides what it means.
                branch.error = error
        self.busy -= 1
        branch.ended = True
        on_end(branch)

    def start_children(
        self, parent: Branch, bodies: Sequence[Body], on_end: Callable[[int], bool], *, race: bool
    ) -> Sequence[Branch]:
        """Give each body a branch. ``on_end`` says whether that end wakes the parent; the last does."""
        children = parent.children = [Branch(parent, contends=race) for _ in bodies]
        left = {child: index for index, child in enumerate(children)}

        def ended(child: Branch) -> None:
            if (on_end(left.pop(child)) or not left) and parent.joining:
                parent.joining = False
                self._ready.append(parent)

        for child, body in zip(children, bodies, strict=True):
            self.start(child, body, ended)
        return children

    async def wait_children(self, parent: Branch) -> None:
        """Wait for the end of a child that ``start_children`` takes as a reason to wake."""
        parent.joining = True
        await self._block(parent, lambda: not parent.stopped)

    async def join(self, parent: Branch) -> None:
        """Unwind the children that were stopped, in order, and wait until all have ended."""
        lost: Stopped | None = None
        while not all(child.ended for child in parent.children):
            for child in parent.children:
                if child.stopped and not child.ended:
                    child.may_clean_up &= parent.may_clean_up
                    self._ready.append(child)
            try:
                await self.wait_children(parent)
            except Stopped as stop:  # The parent has lost too, and its children unwind first.
                lost = stop
        parent.children = []
        if lost:
            raise lost

    def stop(self, losers: Iterable[Branch]) -> list[Branch]:
        """Stop branches and all that are inside them. Returns those that had not ended."""
        stopped = [branch for loser in losers for branch in loser.family() if not branch.ended]
        for branch in stopped:
            branch.stopped, branch.joining = True, False
            self._waiters.pop(branch.step, None)
            if branch.work is not None:
                branch.work.cancel()
            elif branch.task is not None and not branch.blocked:  # It awaits something outside ctx.
                branch.may_clean_up = False
                branch.scope.cancel()
        gone = set(stopped)
        self._ready = deque(branch for branch in self._ready if branch not in gone)
        return stopped
