"""One attempt of a run: it replays the log, records new steps, and decides how the attempt ends.

**Replay.** Every attempt runs the actor from the top. Each awaited ``ctx`` call but ``patched`` is a
step with a key, which is its position. If ``History`` holds an outcome for that key, the step
returns it and does no work. Otherwise the step does its work, records the outcome, and returns only
once that is on disk. So the actor never sees a result that a crash could lose.

**The parts.** A ``Line`` numbers the steps of one branch, and a ``Step`` is the one way to take one.
``Context``, the agent, and the modules for calls, loops and messages are built on those two. Behind
them, in ``AttemptState``, ``Branches`` decides which branch runs, ``Recorder`` talks to the journal,
``Waits`` holds timers and expected messages, ``Budgets`` declares limits, and ``Ending`` waits for
the work in flight.

**Ending.** An attempt ends when the actor returns or raises, parks, is cancelled or drained, or only
waits. ``play`` then gives the last event to its caller, which records it. The actor is not unwound,
because its ``finally`` blocks belong to a run that may go on. A real process just exits; a test
leaves the tasks where they are with ``abandon.Tasks``.

The engine does no I/O of its own. It is handed a journal client, a nursery, a clock and a ``Host``,
which stands for the process that it runs in.
"""

from __future__ import annotations

import math
from collections.abc import Awaitable, Callable, Collection

import trio

from actors._common import limits
from actors._common.clock import Clock, system_clock
from actors._common.failure import describe, suggest_asyncio
from actors._engine.attempt_state import AttemptState
from actors._engine.branches import Branch
from actors._engine.ending import Last, Why
from actors._engine.history import History
from actors._engine.host import Host
from actors._engine.line import Line
from actors._engine.outside import Outside
from actors._journal.core.commands import Suspend
from actors._journal.core.events import INTERRUPT, Event, Run
from actors._journal.process.client import JournalClient

_SOON_S = 0.5  # A run that wakes this soon keeps its process, even on a crowded host.
_STUCK_CHECK_S = 1.0
_JUST_AFTER_S = 0.001
_LINGER_S = 1.0  # In a dry run, for code that has used up its history and waits outside ctx.


class Engine:
    """The outside of an attempt. A ``dry`` one replays, and ends at the first new step."""

    def __init__(
        self,
        run: Run,
        history: History,
        journal: JournalClient,
        host: Host,
        nursery: trio.Nursery,
        clock: Clock = system_clock,
        *,
        dry: bool = False,
    ) -> None:
        self.run = run
        self._state = AttemptState(run, history, journal, host, nursery, clock)
        self._state.branches.dry = self._state.recorder.sealed = dry

    @property
    def diverged_at(self) -> str:
        """The first step that was found to differ from the log, or ""."""
        return self._state.diverged_at

    @property
    def busy(self) -> bool:
        """Whether any tool, hook or model call is under way."""
        return self._state.ending.in_flight

    @property
    def returned(self) -> bool:
        """Whether the actor's function has returned, so that none of its code is left suspended."""
        root = self._state.branches.root
        return root.ended and root.error is None and self._state.ending.why == Why.FINISH

    @property
    def outside(self) -> Outside:
        return self._state.outside

    async def play(self, body: Callable[[Line], Awaitable[bytes]]) -> Last:
        """Run ``body``, which returns the run's encoded result, until the attempt ends."""
        state = self._state
        state.branches.start(state.branches.root, lambda b: body(Line(state, b)), self._on_end)
        trio.lowlevel.add_instrument(state.branches)
        state.nursery.start_soon(self._keep_time)
        if state.branches.dry:
            state.nursery.start_soon(self._linger)
        last = await state.ending.wait()
        state.recorder.sealed = True
        return last

    def cancel(self) -> None:
        self._state.ending.cancel()
        self._state.interrupts.cancel()

    def drain(self) -> None:
        self._state.ending.begin(Why.DRAIN)

    def notify(self, topics: Collection[str] | None) -> None:
        """Something that the run may wait for has happened; see ``Waits.notify``."""
        self._state.waits.notify(topics)
        if self.busy and (topics is None or INTERRUPT in topics):
            self._state.interrupts.look()

    def stop_scheduling(self) -> None:
        """In a process that goes on, before the attempt's tasks are cancelled or abandoned."""
        self._state.recorder.sealed = True
        self._state.branches.close()

    def close(self) -> None:
        """Before the attempt's tasks are abandoned."""
        self.stop_scheduling()
        self._state.outside.close()

    def _on_end(self, root: Branch) -> None:
        if root.error is not None:
            self._state.fail(suggest_asyncio(describe(root.error), "actor"))
        elif not self._state.park_if_steps_remain("returned"):
            self._state.ending.begin(Why.FINISH, Event("run_completed", value=root.value))

    async def _keep_time(self) -> None:
        """Fire timers, suspend a run that only waits, and notice a replay that makes no progress."""
        state = self._state
        left, moved_at = -1, 0.0
        while True:
            await self._nap()
            if state.ending.why:
                return
            if state.branches.live:
                state.waits.fire_due()
                self._suspend_if_idle()
            elif left != len(state.history.recorded) or state.recorder.journal.pending:
                # A wait for the journal counts as moving, so the code has time to use the answer.
                left, moved_at = len(state.history.recorded), trio.current_time()
            elif (still_s := trio.current_time() - moved_at) >= _STUCK_CHECK_S:
                state.outside.on_standstill()
                if still_s > state.outside.patience_s():
                    state.park_if_steps_remain(*state.outside.stuck_how)

    def _nap(self) -> Awaitable[None]:
        """On a steady clock, it skips the ticks at which the run could not be suspended."""
        state, branches = self._state, self._state.branches
        if state.host.steady_clock and branches.live and state.waits:
            idle_at = state.recorder.active_at + limits.IDLE_S + _JUST_AFTER_S
            if trio.current_time() >= idle_at:
                if not self._only_waits():
                    return state.waits.wait_change_or(lambda: branches.observe(self._only_waits))
            elif not state.host.crowded:
                return state.waits.wait_change_or(lambda: trio.sleep_until(idle_at))
        return state.waits.wait_change(math.inf if branches.live else _STUCK_CHECK_S)

    async def _linger(self) -> None:
        await self._state.branches.observe(lambda: self._state.history.consumed)
        await trio.sleep(_LINGER_S)
        self.drain()

    def _only_waits(self) -> bool:
        return not (self._state.branches.busy or self._state.outside.is_working())

    def _suspend_if_idle(self) -> None:
        state = self._state
        if state.branches.busy or not state.branches.quiet or state.recorder.journal.pending:
            return
        wake_at = state.waits.next_at()
        in_the_way = state.host.crowded and (wake_at or math.inf) > state.clock() + _SOON_S
        idle = trio.current_time() > state.recorder.active_at + limits.IDLE_S
        if (
            state.waits
            and (in_the_way or idle or state.waits.only_for_people())
            and self._only_waits()
        ):
            suspend = Suspend(self.run.number, self.run.attempt, wake_at, state.waits.expects())
            state.ending.begin(Why.SUSPEND, suspend)
