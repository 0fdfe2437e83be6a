"""The one way to take a step.

``take`` returns the step's recorded outcome, if there is one. Otherwise it calls the caller's *work*,
which returns the outcome to record, and hands that back once it is on disk. Work touches the world only
through the methods of this class, and each of them waits for the right moment by itself. That order
is what keeps the promises:

- Nothing happens until replay is over, so changed code is caught before it has an effect.
- ``perform`` runs an action. With an intent, the intent is on disk first, and the action is
  *protected*: neither a lost race nor the end of the attempt cuts it short.
- ``perform_billed`` does the same with a reserve against the run's budgets as its intent.
- ``settle`` finds out what became of an intent. It runs even in a branch that has lost its race.
- ``park`` stops the run for a person, and leaves the branch where it is.
- ``command``, ``sleep`` and ``expect`` leave the outcome to the journal or to a timer, and work that
  uses them returns None.
"""

from __future__ import annotations

import contextlib
import math
import os
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from typing import Any, NoReturn, TypeVar

import trio

from actors._api.tool import Tool
from actors._common import crash_points
from actors._common.failure import Failure, here
from actors._engine import threads
from actors._engine.attempt_state import AttemptState
from actors._engine.branches import Branch, Stopped, is_cleaning_up
from actors._engine.ending import Why
from actors._engine.history import Diverged
from actors._engine.host import Host
from actors._engine.polling import Poller
from actors._engine.waits import Wait
from actors._journal.core import commands as c
from actors._journal.core import details, rules
from actors._journal.core.budget import CostBound
from actors._journal.core.events import OUTCOMES, Event, ParkReason, Run
from actors._journal.core.replies import Inherited, Outcome, Refusal, Stored
from actors._journal.core.retry_plan import NEVER_SPARE
from actors._journal.process.client import R
from actors._protocol.messages import Deadline, NoticeKind

T = TypeVar("T")
Work = Callable[["Step"], Awaitable[Event | None]]

OWN_SCOPE = (
    "a ctx call must not be interrupted by your own cancel scope, which replay cannot repeat; "
    "use ctx.race with ctx.sleep, or the tool's timeout, and ctx.gather for parallel work"
)
_DROPPED = (
    "was not taken. Its branch lost a race while it awaited something outside ctx, or under store "
    "format 1, and so it cannot clean up with steps."
)
_BUSY_S = 0.1  # Before asking again for a budget that other calls have reserved.
_KEPT = (
    "{} (step {}) has the arguments that it had before the retry, and so keeps its result; if it "
    "should see what was mended, give it an argument that changes with that"
)


class Step:
    """One step of a branch. ``Line.step`` makes it."""

    # These two matter only if its asyncio task is cancelled.
    stoppable = True  # Whether its work may be cut short.
    mail = 0  # The seq of a message that an earlier step took, and that the code has yet to see.
    _queue: str | None = None  # In which it holds a place, or waits for one.

    def __init__(
        self, state: AttemptState, branch: Branch, key: str, name: str, digest: int
    ) -> None:
        self.key, self.name, self.digest = key, name, digest
        self.events: list[Event] = []  # What earlier attempts recorded of it, for its work to read.
        self.alone = branch is state.branches.root  # No other branch exists.
        self._state, self._branch = state, branch

    @property
    def stopped(self) -> bool:
        """Whether its branch has lost a race."""
        return self._branch.stopped

    @property
    def host(self) -> Host:
        return self._state.host

    def idempotency_key(self) -> str:
        return rules.idempotency_key(self._state.run, self.key, self.events)

    @property
    def ref(self) -> c.StepRef:
        """Its run, attempt, key, name and digest, for a command to the journal."""
        run = self._state.run
        return c.StepRef(run.number, run.attempt, self.key, self.name, self.digest)

    def event(self, said: details.Details, value: bytes | None = None) -> Event:
        """An event of this step."""
        return said.event(self.key, self.name, self.digest, value)

    def completed(self, value: bytes | None = None) -> Event:
        """The outcome of a step that has only a value to record."""
        return Event("step_completed", self.key, self.name, self.digest, value)

    async def take(self, work: Work) -> Event:
        """The step's outcome, from the log or else from ``work``."""
        state, branch, key = self._state, self._branch, self.key
        if branch.racing:
            check_may_step(state, branch, key)
        try:
            known = state.history.match(key, self.name, self.digest)
        except Diverged as how:
            await self.diverge(str(how))
        try:
            if isinstance(known, list):
                self.events = known
                await (self._do_stoppably(work) if branch.racing else self._do(work))
            if branch.stopped:
                state.waits.discard(key)
            event = await state.branches.wait_outcome(branch, key)
        except trio.Cancelled:
            await interrupted(state, branch)
        finally:
            state.waits.discard(key)
        if crash_points.ARMED and event is not known:
            self.reach("actor.after_record")
        state.raised |= event.kind == "step_failed" or branch.racing
        return event

    async def record_value(self, make: Callable[[], bytes]) -> Event:
        """Take a step that only records a value, such as the time."""

        async def work(_: Step) -> Event:
            await self._state.branches.wait_open(self._branch)
            return self.completed(make())

        return await self.take(work)

    async def _do(self, work: Work) -> None:
        if self._state.run.has_spares and await self._inherit():
            return
        if (outcome := await work(self)) is not None:
            if not self._state.branches.live:
                await self._state.branches.wait_replayed(self._branch)
            self._conclude(outcome)
        if self.alone:
            self._state.recorder.hurry()

    async def _inherit(self) -> bool:
        """In a successor, take what its source had of this step. Returns whether that is an outcome."""
        state, answers = self._state, list[list[Event]]()
        if self.events or self.name in NEVER_SPARE:
            return False

        def answered(reply: Inherited | Refusal) -> None:
            state.waits.polling.remove(self.key)
            answers.append(events := reply.events if isinstance(reply, Inherited) else [])
            state.history.outcomes.extend(each for each in events if each.kind in OUTCOMES)

        await state.branches.wait_open(self._branch, only_waits=True)
        state.waits.polling.add(self.key)
        with state.ending.flight(protected=False):
            state.recorder.send(c.Inherit(self.ref), answered)
            await state.branches.wait_until(self._branch, lambda: bool(answers))
        self.events = answers[0]
        is_kept = any(each.kind in OUTCOMES for each in self.events)
        is_call = self.name == "ctx.spawn" or not self.name.startswith(
            ("ctx.", "child.", "validate.")
        )
        if is_kept and is_call and state.mends_before(self.key):
            state.warn_once(f"kept:{self.name}", _KEPT.format(self.name, self.key))
        return is_kept

    async def _do_stoppably(self, work: Work) -> None:
        try:
            with trio.CancelScope() as self._branch.work, contextlib.suppress(Stopped):
                await self._do(work)
        finally:
            self._branch.work = None

    def _conclude(self, outcome: Event) -> None:
        def stored(reply: Stored | Refusal) -> None:
            if isinstance(reply, Stored):
                outcome.seq = reply.seq
                self._state.history.outcomes.append(outcome)

        self._state.recorder.note(outcome, stored)

    # Work that has an effect.

    async def perform(
        self,
        action: Callable[[], Awaitable[T]],
        *,
        intent: Event | None = None,
        needs_thread: bool = False,
        approved: bool = False,
    ) -> T:
        """Run ``action`` when new work may start, after recording ``intent`` if there is one."""
        state, branch = self._state, self._branch
        if not state.branches.is_open(branch):
            await state.branches.wait_open(branch)
        if approved and branch.racing:
            await self._yield_to_overdue_rivals()
        if needs_thread and not self.alone:  # The wait comes before the intent and any timeout.
            async with self.thread_place():
                return await self.perform(action, intent=intent)
        while True:  # Only a cancel refuses an intent, and `wait_open` then blocks for good.
            if not state.branches.is_open(branch):
                await state.branches.wait_open(branch)
            with state.ending.flight(protected=intent is not None):
                if intent is not None and crash_points.ARMED:
                    self.reach("actor.before_intent")
                if intent is None or await self.record(intent):
                    return await action()

    async def perform_billed(
        self,
        quote: Callable[[], CostBound],
        action: Callable[[int], Awaitable[Event | None]],
        *,
        unless_mail: bool,
    ) -> Event | None:
        """Reserve a call's cost, and run ``action`` with the output tokens that it may ask for.

        With ``unless_mail``, a waiting message becomes the step's outcome instead, and this gives None.
        ``action`` gives None if it was cut off, and this then gives the outcome that says why.
        """
        state, run = self._state, self._state.run
        while True:
            await state.branches.wait_open(self._branch)
            with state.ending.flight(protected=True):
                if crash_points.ARMED:
                    self.reach("actor.before_intent")
                reserve = c.Reserve(
                    run.number, run.attempt, self.key, self.name, quote(), unless_mail
                )
                reply = await state.recorder.ask(reserve, alone=self.alone)
                if not isinstance(reply, Refusal):
                    with state.pieces.writing(self.key):
                        outcome = await action(reply.max_tokens)
                    if outcome is not None:
                        return outcome
                    if self.stopped:
                        return self.event(details.Cancelled.now(cut_off=True))
                    if not state.interrupts.is_cancelled:
                        return self.event(details.Interrupted.now(cut_off=True))
                    continue  # The run ends here. With no outcome, a fork makes the call afresh.
            if reply.code == "interrupted":
                return self.event(details.Interrupted.now(cut_off=False))
            if reply.code == "mail":
                await self.expect("message", timeout_s=0)
                return None
            if reply.code == "budget":
                state.park("budget", reply.message)
            elif reply.code == "busy":  # Calls of other runs may hold it, and notify nobody.
                await trio.sleep(_BUSY_S)

    async def settle(self, action: Callable[[], Awaitable[T]]) -> T:
        """Run ``action`` to learn what became of an intent, whether or not the branch has lost."""
        await self._state.branches.wait_replayed(self._branch, settling=True)
        with self._state.ending.flight(protected=True):
            return await action()

    async def _yield_to_overdue_rivals(self) -> None:
        """Wait while a rival in a race is still acting on what happened during a park.

        Its time came before the approval that this step waited for, so it gets to finish first.
        """

        def is_idle(each: Branch) -> bool:
            return each.ended or each.joining or (each.blocked and each.step in self._state.waits)

        rivals = [
            rival
            for side in self._branch.lineage()
            if side.contends and side.parent and not side.overdue
            for rival in side.parent.children
            if rival.overdue
        ]
        await self._state.branches.wait_until(
            self._branch, lambda: all(is_idle(each) for rival in rivals for each in rival.family())
        )

    # Work that leaves the outcome to the journal, or to a timer.

    async def command(self, command: c.Command[Outcome]) -> None:
        """Have the journal carry the step out, and write its outcome in the same transaction."""
        await self._state.branches.wait_open(self._branch)
        self._state.recorder.send(command, self._deliver)

    async def ask(self, command: c.Command[R]) -> R | Refusal:
        """Have the journal carry out a part of the step, which has no outcome yet."""
        recorder = self._state.recorder
        return await self.perform(lambda: recorder.ask(command, alone=False))

    async def sleep(self, span_s: float) -> None:
        """Complete the step at a deadline that is set once, and then holds across restarts."""
        await self._state.branches.wait_open(self._branch, only_waits=True)
        wait = Wait(self._deadline(span_s), lambda: self._conclude(self.completed()))
        self._state.waits.add(self.key, wait)

    async def expect(
        self,
        what: c.Expected,
        id: str = "",
        number: int = 0,
        *,
        timeout_s: float | None = None,
        child: c.Submit | None = None,
    ) -> None:
        """Wait for a message, a reply or a run's end. A ``child`` is spawned first."""
        await self._state.branches.wait_open(self._branch, only_waits=child is None)
        deadline = math.inf if timeout_s is None else timeout_s and self._deadline(timeout_s)
        Poller(self._state, c.Expect(self.ref, what, id, number), child).begin(deadline)

    async def await_approval(self, request: Event | None, deadline: float | None) -> Event:
        """Record ``request`` if it is new, and return its answer, which may be the timeout."""
        await self._state.branches.wait_open(self._branch, only_waits=request is None)
        if request is not None:
            self.note(request)
        return await self._await_answer(c.Expect(self.ref, "approval"), deadline or math.inf)

    @contextlib.asynccontextmanager
    async def place_in(self, queue: str | None) -> AsyncIterator[None]:
        """Hold a place in a queue for one try or model call. A long wait for it holds no process."""
        state = self._state
        if queue is None:
            yield
            return
        await state.branches.wait_open(self._branch)
        self._queue = queue
        try:
            answer = await self._await_answer(c.Expect(self.ref, "place", queue), math.inf)
            if not answer.name:
                text = f"no daemon has a queue named {queue!r}, so it limits nothing"
                state.warn_once(f"queue:{queue}", text)
            yield
        finally:
            self.free_place()

    def free_place(self, pause_s: float | None = None) -> None:
        """With a pause, no call of the whole queue begins for that long."""
        if (queue := self._queue) is not None:
            run, self._queue = self._state.run, None
            free = c.Free(run.number, run.attempt, self.key, queue, pause_s or 0)
            self._state.recorder.send(free, lambda _: None)

    async def _await_answer(self, expect: c.Expect, deadline: float) -> Event:
        state, branch = self._state, self._branch
        poller = Poller(state, expect, None)
        poller.begin(deadline)
        try:
            while poller.answer is None:
                await state.branches.wait_until(branch, lambda: poller.answer is not None)
        finally:
            poller.wanted = False
            state.waits.discard(self.key)
        return poller.answer

    async def take_mail(self, optional: bool) -> None:
        """Take a waiting message. With none it fails, or if ``optional`` completes with no value.

        It is answered even as the attempt ends.
        """
        poll = c.Poll(c.Expect(self.ref, "message"), expired=True, optional=optional)
        reply = await self.settle(lambda: self._state.recorder.ask(poll, alone=self.alone))
        self._deliver(reply)

    def _deliver(self, reply: Outcome | Refusal) -> None:
        if isinstance(reply, Outcome) and reply.event:
            self._state.history.outcomes.append(reply.event)

    def _deadline(self, span_s: float) -> float:
        if self.events:
            return details.TimerStarted.of(self.events[0]).deadline
        timer = details.TimerStarted(self._state.clock() + span_s)
        self._state.recorder.note(self.event(timer), lambda _: self._state.waits.wake())
        return timer.deadline

    # Stopping.

    async def park(self, reason: ParkReason, detail: str, event: Event | None = None) -> NoReturn:
        """Record ``event``, and park the run. The next attempt calls the step's work again."""
        # An overdue timer may yet end this branch's race. A call in doubt parks the run even then.
        if reason != "in_doubt":
            await self._state.branches.wait_caught_up(self._branch)
            if self.stopped:
                raise Stopped
        if event is not None:
            self.note(event)
        self._state.park(reason, detail)
        await self._state.branches.freeze(self._branch)

    async def diverge(self, how: str) -> NoReturn:
        """Park the run because its code no longer fits what this step recorded."""
        await self._state.diverge(self._branch, self.key, how)

    async def restart(self) -> NoReturn:
        """Go on in a new process, once this one and all that it started are dead."""
        state = self._state
        if not state.ending.why:
            suspend = c.Suspend(state.run.number, state.run.attempt, state.clock(), [])
            state.ending.begin(Why.SUSPEND, suspend)
        await state.branches.freeze(self._branch)

    # For use inside an action.

    def asyncio_for(self, tool: Tool[..., Any] | None) -> Callable[[Any], Awaitable[Any]] | None:
        """What awaits a tool's coroutine, or a model call's, on asyncio. None if it is for trio."""
        return self.host.run_on_asyncio if tool and tool._settings.asyncio else None

    def has_leftovers(self) -> bool:
        """Whether a try that has ended may have left work running."""
        return self.host.has_leftovers()

    def cut_if_cancelled(self) -> trio.CancelScope:
        """For a model call, which a lost race lets finish but an asyncio task's timeout does not."""
        return trio.CancelScope()

    def interruptible(self, *, by_cancel: bool) -> contextlib.AbstractContextManager[object]:
        """Around a model call. An interrupt cuts it off, and the run's cancel if ``by_cancel``."""
        return self._state.interrupts.scope(by_cancel)

    def now(self) -> float:
        return self._state.clock()

    async def look_up(self, id: str) -> Run:
        """A run of the same user, as it is now."""
        return (await self.read(c.Get(self._state.run.user, id))).run

    async def read(self, command: c.Command[R]) -> R:
        """Ask the journal something that writes nothing. A refusal is raised as ``Refused``."""
        return await self._state.recorder.journal.ask(command)

    def thread_place(self) -> contextlib.AbstractAsyncContextManager[None]:
        """Hold one of the attempt's limited threads."""
        return threads.place(self._state.thread_places)

    def note(self, event: Event) -> None:
        """Record an event of this step without waiting for it."""
        self._state.recorder.note(event)

    async def record(self, event: Event) -> bool:
        """Wait until an event is on disk. False means that the run was cancelled instead."""
        return await self._state.recorder.record(event, alone=self.alone)

    def record_blocking(self, make: Callable[[], Event | None]) -> bool:
        """``record`` for sync code in any thread. False if the event loop could not wait for it.

        ``make`` is called in the event loop, and gives None if there is nothing to record any more.
        """
        state = self._state
        if os.getpid() != state.pid:  # A process that a tool forked has no way to the journal.
            return True
        if state.in_event_loop:
            return (event := make()) is None or state.recorder.record_now(event)

        async def record() -> None:
            if event := make():
                await self.record(event)

        threads.run_in_event_loop(state.token, record)
        return True

    @contextlib.contextmanager
    def killed_after(self, span_s: float, event: Event) -> Iterator[None]:
        """If the block takes longer, the supervisor kills this process and records ``event``."""
        self._state.host.tell(Deadline(event, span_s))
        try:
            yield
        finally:
            self._state.host.tell(Deadline(event, None))

    def report(self, kind: NoticeKind, text: str) -> None:
        """Tell whoever watches the run of this step's progress."""
        self._state.report(kind, text, self.key)

    def warn(self, text: str) -> None:
        """Add a line to the run's log, once for this step."""
        self._state.log(f"{self.key}#warning", f"warning: {text}")

    def report_text(self, text: str) -> None:
        """Pass on a piece of the reply that this step's model call is writing, from any thread."""
        state = self._state
        if state.in_event_loop:
            state.pieces.add(self.key, text)
            self.report("text", text)
        else:
            with contextlib.suppress(trio.RunFinishedError):
                state.token.run_sync_soon(self.report_text, text)

    def announce(self, arguments: Callable[[], bytes]) -> None:
        """Tell the run's stream that a call begins which records no intent."""
        if self._state.reports.announces_calls:
            self._state.reports.announce(self.key, self.name, arguments)

    def reach(self, point: str) -> None:
        """Stop at a crash point. Call this only under ``if crash_points.ARMED``."""
        crash_points.reach(point, run=self._state.run.id, step=self.key, name=self.name)


def check_may_step(state: AttemptState, branch: Branch, key: str) -> None:
    """A branch that has lost a race takes steps only to clean up."""
    if not (branch.stopped or branch.unwinding):
        return
    if is_cleaning_up():
        if branch.may_clean_up and not branch.stopped:
            return
        state.log(f"{key}#dropped", f"warning: step {key} {_DROPPED}\n{here()}".rstrip())
    raise Stopped


async def interrupted(state: AttemptState, branch: Branch) -> NoReturn:
    """A wait was cancelled, which only a scope of the user's does."""
    state.fail(Failure("UsageError", OWN_SCOPE, here()))
    await state.branches.freeze(branch)
