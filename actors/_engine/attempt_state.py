"""The parts of one attempt, which only the engine, its lines and its steps may touch."""

from __future__ import annotations

import functools
import math
import os
import threading
from typing import NoReturn

import trio

from actors._common import limits
from actors._common.clock import Clock
from actors._common.failure import Failure, awaiting, here
from actors._common.text import storable
from actors._engine.branches import Branch, Branches
from actors._engine.budget import Budgets
from actors._engine.ending import Ending, Why
from actors._engine.history import History
from actors._engine.host import Host
from actors._engine.interrupts import Interrupts
from actors._engine.outside import Outside
from actors._engine.pieces import Pieces
from actors._engine.recorder import Recorder
from actors._engine.reports import Reports
from actors._engine.waits import Waits
from actors._journal.core import details
from actors._journal.core.events import ParkReason, Run
from actors._journal.core.replies import Refusal
from actors._journal.core.retry_plan import comes_after
from actors._journal.process.client import JournalClient
from actors._protocol.messages import Notice, NoticeKind

_REVERT = "Revert the change, or put it behind ctx.patched."


class AttemptState:
    """It joins the parts, and decides what parks or fails the run."""

    def __init__(
        self,
        run: Run,
        history: History,
        journal: JournalClient,
        host: Host,
        nursery: trio.Nursery,
        clock: Clock,
    ) -> None:
        self.run, self.history, self.host = run, history, host
        self.nursery, self.clock = nursery, clock
        self.pid, self.token = os.getpid(), trio.lowlevel.current_trio_token()
        self._thread = threading.get_ident()
        self.recorder = Recorder(run, journal, self._on_refusal)
        self.branches = Branches(
            history, nursery, self._on_live, self.on_stuck, self._expects_outcome
        )
        self.ending = Ending(self.branches)
        self.waits = Waits(clock)
        self.budgets = Budgets(run, self.recorder, self.ending, nursery)
        self.interrupts = Interrupts(run, self.recorder, nursery)
        self.pieces = Pieces(run, self.recorder, nursery)
        self.reports = Reports(run, history, self.recorder, host)
        self.outside = Outside()
        self._warned: set[str] = set()
        self.raised = False  # Whether a step has raised an exception in the actor.
        self.diverged_at = ""  # The first step found to differ from the log.

    @functools.cached_property
    def thread_places(self) -> trio.CapacityLimiter:
        return trio.CapacityLimiter(limits.TOOL_THREADS)

    @property
    def in_event_loop(self) -> bool:
        """Whether the caller is in the engine's own thread."""
        return threading.get_ident() == self._thread

    def park(self, reason: ParkReason, detail: str) -> None:
        self.ending.begin(Why.PARK, details.Parked(reason, storable(detail)).event())

    async def diverge(self, branch: Branch, key: str, how: str) -> NoReturn:
        self.diverged_at = self.diverged_at or key
        # A branch that is a lambda, or part of a map, has no line of its own.
        where = here() or next(filter(None, (awaiting(b.body) for b in branch.lineage())), "")
        self.park("diverged", f"{how}. {_REVERT}\n{where}".rstrip())
        await self.branches.freeze(branch)

    def fail(self, failure: Failure) -> None:
        """End the run, unless recorded steps are left: then the code was changed, and it parks."""
        if not self.park_if_steps_remain(f"raised {failure}", failure.traceback):
            self.ending.begin(Why.FINISH, details.RunFailure.from_failure(failure).event())

    def park_if_steps_remain(self, how: str, where: str = "") -> bool:
        """The code can go no further. If it has left recorded steps out, it has diverged."""
        self.history.head()  # This drops what the losers of races left.
        if self.history.consumed:
            return False
        left = self.history.leftover()
        self.diverged_at = self.diverged_at or left.step
        detail = f"the code {how} before it reached the recorded {left.name} (step {left.step})."
        self.park("diverged", f"{detail} {_REVERT}\n{where}".rstrip())
        return True

    def log(self, mark: str, text: str) -> None:
        """Add a line to the run's log, unless one with this mark is there."""
        if mark not in self.history.marks and self.recorder.has_room:
            line = storable(text)
            self.recorder.note(details.Logged(line).event(mark))
            self.host.tell(Notice("log", line))  # Even if nobody watches: a daemon may log it.

    def warn_once(self, about: str, text: str) -> None:
        """Once for the run, however many of its steps have cause."""
        if about not in self._warned:
            self._warned.add(about)
            self.log(f"#{about}", f"warning: {text}")

    def mends_before(self, key: str) -> list[int]:
        """Which of the retries that led to this run took up a failure that this step comes after."""
        mends = enumerate(self.run.forked.mends if self.run.forked else ())
        reached = (each for each in mends if self.history.reached >= each[1][0])
        return [nth for nth, (_, steps) in reached if any(comes_after(key, x) for x in steps)]

    def report(self, kind: NoticeKind, text: str = "", step: str = "") -> None:
        """Tell whoever watches the run of its progress."""
        if self.host.watched:
            self.host.tell(Notice(kind, text, step))

    def on_stuck(self) -> None:
        """Replay is not over, and every branch waits."""
        if not self.ending.why:
            self.park_if_steps_remain("took other steps")
        if self.branches.dry:
            self.ending.begin(Why.DRAIN)

    def _on_refusal(self, refusal: Refusal) -> None:
        if refusal.code == "cancelled":
            self.ending.cancel()
        elif refusal.code in ("stale", "malformed"):
            self.host.die(refusal.message)

    def _on_live(self) -> None:
        self.budgets.start()
        self.reports.flush()
        for patch in self.history.take_unused_patches():
            self.recorder.note(details.Patched(withdrawn=True).event(patch.step, patch.name))
        if self.run.attempt > 1:
            size, checkpoint = self.history.size, self.history.checkpoint
            self.host.tell(Notice("replayed", str(size), str(checkpoint or "")))

    def _expects_outcome(self) -> bool:
        """Whether an outcome is on its way that takes no work: a reply, or a timer that is due."""
        due = (self.waits.next_at() or math.inf) <= self.clock()
        return due or bool(self.recorder.journal.pending)
