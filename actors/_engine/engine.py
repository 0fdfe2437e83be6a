"""One attempt of a run: it replays, records new steps, and decides how the attempt ends."""

from __future__ import annotations

import contextlib
import enum
import math
import os
import time
from collections.abc import Awaitable, Callable
from typing import Any, NoReturn, Protocol

import msgspec
import trio

from actors._common import codec, crash_points, limits
from actors._common.errors import UsageError
from actors._common.failure import Failure, describe, here
from actors._common.text import storable
from actors._engine.branches import Body, Branch, Stopped, Turns, is_cleaning_up
from actors._engine.budget import Allowance
from actors._engine.history import Diverged, History
from actors._engine.waits import Waits
from actors._journal.core import rules
from actors._journal.core.commands import Append, Command, Reply, Suspend
from actors._journal.core.events import Event, Run, info
from actors._journal.process.client import JournalClient
from actors._protocol.messages import Deadline, Notice, NoticeKind

OWN_SCOPE = (
    "a ctx call must not be interrupted by your own cancel scope, which replay cannot repeat; "
    "use ctx.race with ctx.sleep, or the tool's timeout, and ctx.gather for parallel work"
)
_SOON_S = 0.5
_BLOCK_S = 2.0  # Well under the time in which an actor must answer a cancel.
_HURRY_S = 0.2
_HURRIED_STEPS = 32
_DROPPED = (
    "was not taken. Its branch lost a race while it awaited something outside ctx, or under store "
    "format 1, and so it cannot clean up with steps."
)
_REVERT = "Revert the change, or put it behind ctx.patched."


class Supervisor(Protocol):
    watched: bool
    crowded: bool

    def tell(self, message: Notice | Deadline) -> None: ...

    def die(self, why: str) -> NoReturn: ...


class Halt(enum.IntEnum):
    """Why an attempt ends. Of two reasons the higher holds."""

    NONE = 0
    DRAIN = 1
    SUSPEND = 2
    PARK = 3
    END = 4
    CANCEL = 5


# How long idempotent steps in flight may take to finish. The others are always waited for.
_PATIENCE_S = {Halt.DRAIN: math.inf, Halt.SUSPEND: limits.IDLE_S, Halt.PARK: limits.IDLE_S}


class _Tally:
    """True while any task is inside it."""

    count = 0

    def __enter__(self) -> None:
        self.count += 1

    def __exit__(self, *_: object) -> None:
        self.count -= 1

    def __bool__(self) -> bool:
        return self.count > 0


class _Shielded:
    def __init__(self, tally: _Tally) -> None:
        self._tally, self._scope = tally, trio.CancelScope(shield=True)

    def __enter__(self) -> None:
        self._scope.__enter__()
        self._tally.count += 1

    def __exit__(self, *error: Any) -> None:
        self._tally.count -= 1
        self._scope.__exit__(*error)


class Engine:
    def __init__(
        self,
        run: Run,
        history: History,
        journal: JournalClient,
        supervisor: Supervisor,
        nursery: trio.Nursery,
    ) -> None:
        self.run = run
        self.pid = os.getpid()
        self.token = trio.lowlevel.current_trio_token()
        self.history = history
        self.journal = journal
        self.supervisor = supervisor
        self.nursery = nursery
        self.turns = Turns(history, nursery, self._on_live, self._on_stuck, self._expects_news)
        self.waits = Waits()
        self.polling: set[str] = set()  # Steps with a Poll on its way.
        self.root = self.turns.root
        self.allowance = Allowance(self)
        self.raised = False  # Whether a step has raised an exception in the actor.
        self.diverged_at = ""  # The first step found to differ from the log.
        self._halt = Halt.NONE
        self._halted = trio.Event()
        self._last: Event | Suspend | None = None
        self._sealed = False  # Nothing may follow the last event.
        self._in_flight = {True: _Tally(), False: _Tally()}
        self._hurried = 0
        self._active_at = self._hurried_at = time.monotonic()

    async def play(self, body: Body) -> Event | Suspend | None:
        """Run the actor. Returns what ends the attempt, or None for a drain."""
        self.turns.start(self.root, body, self._on_end)
        trio.lowlevel.add_instrument(self.turns)
        self.nursery.start_soon(self._keep_time)
        await self._halted.wait()
        began = time.monotonic()
        while (
            self._in_flight[True]
            or not self.turns.quiet
            or (
                self._in_flight[False] and time.monotonic() < began + _PATIENCE_S.get(self._halt, 0)
            )
        ):
            await trio.sleep(0.005)
        self._sealed = True
        return self._last

    @property
    def id(self) -> str:
        """What the code sees. In a fork, copied steps may hold the source's id in their arguments."""
        former = self.run.forked.ids if self.run.forked else ()
        return next((id for until, id in former if self.history.reached < until), self.run.id)

    # Ending.

    def halt(self, why: Halt, last: Event | Suspend | None = None) -> None:
        if why > self._halt:
            self._halt, self._last = why, last
        self.turns.shut = True
        self._halted.set()

    def park(self, reason: str, detail: str) -> None:
        self.halt(Halt.PARK, rules.parking(reason, storable(detail)))

    def cancel(self) -> None:
        self.halt(Halt.CANCEL, Event("run_cancelled"))

    async def freeze(self, branch: Branch) -> NoReturn:
        """Leave a branch where it is for good, without running its ``finally`` blocks."""
        await self.turns.wait_forever(branch)

    def restart(self) -> None:
        """Go on in a new process, once this one and all that it started are dead."""
        if not self._halt:
            self.halt(Halt.SUSPEND, Suspend(self.run.number, self.run.attempt, time.time(), []))

    async def diverge(self, branch: Branch, key: str, how: str) -> NoReturn:
        self.diverged_at = self.diverged_at or key
        self.park("diverged", f"{how}. {_REVERT}")
        await self.freeze(branch)

    def _on_end(self, root: Branch) -> None:
        if root.error is not None:
            self.fail(describe(root.error))
        elif not self._left_history("returned"):
            try:
                self.halt(Halt.END, Event("run_completed", value=codec.encode(root.value)))
            except UsageError as error:
                self.fail(Failure("UsageError", f"the actor's result cannot be stored: {error}"))

    def fail(self, failure: Failure) -> None:
        """End the run, unless recorded steps are left: then the code was changed, and it parks."""
        if not self._left_history(f"raised {failure}", failure.traceback):
            self.halt(Halt.END, Event("run_failed", info=failure_info(failure)))

    def _left_history(self, how: str, where: str = "") -> bool:
        self.history.head()
        if not self.history.consumed:
            left = self.history.leftover()
            self.diverged_at = self.diverged_at or left.step
            detail = (
                f"the code {how} before it reached the recorded {left.name} (step {left.step})."
            )
            self.park("diverged", f"{detail} {_REVERT}\n{where}".rstrip())
        return not self.history.consumed

    def _on_stuck(self) -> None:
        if not self._halt:
            self._left_history("took other steps")

    def _on_live(self) -> None:
        self.allowance.start()
        for patch in self.history.unused_patches.values():
            self.history.marks.remove(patch.step)
            self.note(Event("patched", patch.step, patch.name, info=info(withdrawn=True)))
        self.history.unused_patches.clear()
        if self.run.attempt > 1:
            size, checkpoint = self.history.size, self.history.checkpoint
            self.supervisor.tell(Notice("replayed", str(size), str(checkpoint or "")))

    def _expects_news(self) -> bool:
        """Whether an outcome is on its way that takes no work: an answer, or a timer that is due."""
        return bool(self.journal.pending) or (self.waits.next_at() or math.inf) <= time.time()

    # Steps.

    def check_may_step(self, branch: Branch, key: str) -> None:
        """A branch that has lost a race takes steps only to clean up."""
        if not (branch.stopped or branch.unwinding):
            return
        if is_cleaning_up():
            if branch.may_clean_up and not branch.stopped:
                return
            self.log(f"{key}#dropped", f"warning: step {key} {_DROPPED}\n{here()}".rstrip())
        raise Stopped

    async def yield_to_overdue_rivals(self, branch: Branch) -> None:
        """Wait while a rival in a race is still acting on what happened during a park.

        Its time came before the approval that ``branch`` waited for, so it gets to finish first.
        """

        def is_idle(each: Branch) -> bool:
            return each.ended or each.joining or (each.blocked and each.step in self.waits)

        rivals = [
            rival
            for side in branch.lineage()
            if side.contends and side.parent and not side.overdue
            for rival in side.parent.children
            if rival.overdue
        ]
        await self.turns.wait_until(
            branch, lambda: all(is_idle(each) for rival in rivals for each in rival.family())
        )

    async def step(
        self,
        branch: Branch,
        key: str,
        name: str,
        digest: int,
        perform: Callable[[list[Event]], Awaitable[None]],
    ) -> Event:
        """A step's outcome. If none is recorded, ``perform`` gets its events so far, and sees to it
        that one will be."""
        if branch.racing:
            self.check_may_step(branch, key)
        try:
            known = self.history.claim(key, name, digest)
        except Diverged as how:
            await self.diverge(branch, key, str(how))
        try:
            if isinstance(known, list):
                await (self._stoppable(branch, perform, known) if branch.racing else perform(known))
                self._hurry(branch)
            if branch.stopped:
                self.waits.discard(key)
            event = await self.turns.wait_outcome(branch, key)
            if crash_points.ARMED and event is not known:
                self.reach("actor.after_record", key, name)
            self.raised |= event.kind == "step_failed" or branch.racing
            return event
        except trio.Cancelled:
            await self.interrupted(branch)
            raise
        finally:
            self.waits.discard(key)

    async def _stoppable(
        self, branch: Branch, perform: Callable[[list[Event]], Awaitable[None]], events: list[Event]
    ) -> None:
        try:
            with trio.CancelScope() as branch.work, contextlib.suppress(Stopped):
                await perform(events)
        finally:
            branch.work = None

    async def interrupted(self, branch: Branch) -> None:
        """A wait was cancelled by a scope of the user's."""
        if not self.turns.closed:
            self.fail(Failure("UsageError", OWN_SCOPE, here()))
            await self.freeze(branch)

    def flight(self, *, protected: bool) -> contextlib.AbstractContextManager[None]:
        """Work that a halt waits for. A lost race does not cut ``protected`` work short."""
        return _Shielded(self._in_flight[True]) if protected else self._in_flight[False]

    # Recording. One pipe keeps the order, so an event is on disk before any that is sent after it.

    def send(self, command: Command, on_reply: Callable[[Reply], None]) -> None:
        def received(reply: Reply) -> None:
            self.journal.floor = max(self.journal.floor, reply.seq)
            self._active_at = time.monotonic()
            if reply.refusal and reply.refusal[0] == "cancelled":
                self.cancel()
            elif reply.refusal and reply.refusal[0] in ("stale", "malformed"):
                self.supervisor.die(reply.refusal[1])
            on_reply(reply)

        if not self._sealed:
            self.journal.send(command, received)

    def note(self, event: Event, on_reply: Callable[[Reply], None] = lambda reply: None) -> None:
        self.send(Append(self.run.number, self.run.attempt, event), on_reply)

    def log(self, mark: str, text: str) -> None:
        """Add a line to the run's log, unless one with this mark is there."""
        if mark not in self.history.marks and len(self.journal.pending) < limits.UNSENT_LOG_LINES:
            line = storable(text)
            self.note(Event("log", mark, info=info(text=line)))
            self.notify("log", line)

    def record_now(self, event: Event) -> bool:
        """Block the event loop until an event is on disk. False if the journal does not answer soon."""
        replies: list[Reply] = []
        self.note(event, replies.append)
        self.journal.wait_for(lambda: bool(replies), _BLOCK_S)
        return bool(replies)

    def conclude(self, event: Event) -> None:
        """Record an outcome. Its branch gets it once it is on disk."""

        def stored(reply: Reply) -> None:
            event.seq = reply.seq
            self.history.outcomes.append(event)

        self.note(event, stored)

    def _hurry(self, branch: Branch) -> None:
        """A branch with no siblings reads its answer itself, which spares two turns of the event
        loop. Now and then it takes the slow way, so that the other tasks run."""
        if branch is not self.root:
            return
        self._hurried += 1
        if self._hurried < _HURRIED_STEPS and time.monotonic() < self._hurried_at + _HURRY_S:
            self.journal.wait_briefly()
        else:
            self._hurried, self._hurried_at = 0, time.monotonic()

    async def ask(self, branch: Branch, command: Command) -> Reply:
        answered: trio.Event | None = None
        replies: list[Reply] = []

        def on_reply(reply: Reply) -> None:
            replies.append(reply)
            if answered is not None:
                answered.set()

        self.send(command, on_reply)
        self._hurry(branch)
        if not replies:
            await (answered := trio.Event()).wait()
        return replies[0]

    async def record(self, branch: Branch, event: Event) -> bool:
        """Wait until an event is on disk. False means that the run was cancelled instead."""
        return not (
            await self.ask(branch, Append(self.run.number, self.run.attempt, event))
        ).refusal

    def reach(self, point: str, key: str, name: str) -> None:
        crash_points.reach(point, run=self.run.id, step=key, name=name)

    def notify(self, kind: NoticeKind, text: str = "", step: str = "") -> None:
        if self.supervisor.watched:
            self.supervisor.tell(Notice(kind, text, step))

    # Time.

    def deadline(
        self, key: str, name: str, events: list[Event], span_s: float, digest: int = 0
    ) -> float:
        """A waiting step's deadline, which is set once and then holds across restarts."""
        if not events:
            events = [
                Event("timer_started", key, name, digest, info=info(deadline=time.time() + span_s))
            ]
            self.note(events[0], lambda _: self.waits.nudge())
        return float(events[0].details()["deadline"])

    async def _keep_time(self) -> None:
        progress = (-1, 0.0)
        while True:
            await self.waits.wait_change(1.0 if not self.turns.live else math.inf)
            if self._halt:
                return
            if self.turns.live:
                self.waits.fire_due(time.time())
                self._suspend_if_idle()
            elif progress[0] != len(self.history.recorded):
                progress = (len(self.history.recorded), time.monotonic())
            elif time.monotonic() > progress[1] + limits.STUCK_REPLAY_S and _nothing_can_wake():
                self._left_history("began to wait for something outside ctx")

    def _suspend_if_idle(self) -> None:
        idle = self.waits and not self.turns.busy and self.turns.quiet and not self.journal.pending
        if not idle:
            return
        wake_at = self.waits.next_at()
        in_the_way = self.supervisor.crowded and (wake_at or math.inf) > time.time() + _SOON_S
        if in_the_way or time.monotonic() > self._active_at + limits.IDLE_S:
            run = self.run
            self.halt(Halt.SUSPEND, Suspend(run.number, run.attempt, wake_at, self.waits.expects()))


def _nothing_can_wake() -> bool:
    threads = trio.to_thread.current_default_thread_limiter().borrowed_tokens
    return not threads and trio.lowlevel.current_statistics().seconds_to_next_deadline == math.inf


def failure_info(failure: Failure, **more: Any) -> str:
    return info(**msgspec.structs.asdict(failure), **more)


def failure_of(event: Event) -> Failure:
    return msgspec.json.decode(event.info or "", type=Failure)
