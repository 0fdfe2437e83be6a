"""A step that an asyncio task takes, and what becomes of it when the task is cancelled.

A cancelled step still gets exactly one outcome, and the task gets its ``CancelledError`` in that
outcome's turn. Work that may be repeated is cut short, and the outcome says so. An at-most-once call
settles first, and a step may have had its outcome already; then a mark follows the outcome. Either
way a replay hands the outcome over only when the code has cancelled the step again.
"""

from __future__ import annotations

import asyncio
import contextlib
from collections.abc import Awaitable, Callable
from typing import Any, NoReturn

import trio

from actors._api.tool import Tool
from actors._asyncio.errands import Errand
from actors._asyncio.runner import Runner
from actors._common import crash_points
from actors._engine import messages
from actors._engine.branches import Branch, Stopped
from actors._engine.history import Diverged
from actors._engine.step import Step, Work
from actors._journal.core import commands as c
from actors._journal.core import details
from actors._journal.core.events import Event
from actors._journal.core.replies import Outcome


class TaskStep(Step):
    """``take`` and ``diverge`` are awaited on asyncio. Its work runs on trio, as any step's."""

    def __init__(self, runner: Runner, key: str, name: str, digest: int) -> None:
        state = runner.state
        super().__init__(state, Branch(state.branches.root), key, name, digest)
        self._runner = runner
        self._mark = f"{key}#cancelled"
        self._scope: trio.CancelScope | None = None  # Around its work, and the wait that follows.
        self._cut: trio.CancelScope | None = None
        self._owed = False  # The journal has been sent something that its outcome follows from.
        self._outcome: Event | None = None

    # On asyncio.

    async def take(self, work: Work) -> Event:
        runner, state = self._runner, self._state
        self._errand = errand = Errand(
            runner.loop, state.branches, self._branch, lambda _: self._take(work), self._stop
        )
        try:
            with runner.taking(self.key, errand):
                event: Event = await errand
        except asyncio.CancelledError:
            state.raised = True
            self._note_cancellation()
            raise
        state.raised |= event.kind == "step_failed"
        return event

    def _stop(self) -> None:
        if self._scope and self.stoppable:
            self._branch.stopped = True
            self._scope.cancel()
            if self._cut:
                self._cut.cancel()

    def _note_cancellation(self) -> None:
        """A message that the task will never see goes back into the mailbox."""
        if (event := self._outcome) is None or self._mark in self._state.history.marks:
            return
        mail = messages.mail_in(self._state.run, event) if self.name == "ctx.receive" else self.mail
        if mail or not _is_cut(event):
            self._runner.note_when_live(details.Unseen(mail).event(self._mark, self.name))
        if mail:
            self._state.waits.notify([""])  # Another task may be waiting for one.

    async def diverge(self, how: str) -> NoReturn:
        if self._runner.loop.in_slice():
            await self._runner.errand(lambda branch: self._state.diverge(branch, self.key, how))
        await super().diverge(how)

    # On trio.

    async def _take(self, work: Work) -> Event | None:
        state, branch, key = self._state, self._branch, self.key
        self.alone = len(state.branches.root.children) == 1
        try:
            known = state.history.match(key, self.name, self.digest)
        except Diverged as how:
            await self.diverge(str(how))
        if isinstance(known, list):
            self.events = known
            self._outcome = await self._do_unless_cancelled(work)
            if crash_points.ARMED:
                self.reach("actor.after_record")
        else:
            if _is_cut(known) or self._mark in state.history.marks:
                await state.branches.wait_until(branch, lambda: self._errand.cancelling)
            self._outcome = await state.branches.wait_outcome(branch, key)
        return self._outcome

    async def _do_unless_cancelled(self, work: Work) -> Event | None:
        state, branch, key = self._state, self._branch, self.key
        try:
            with trio.CancelScope() as self._scope, contextlib.suppress(Stopped):
                if (
                    self._errand.cancelling
                ):  # Its work is still called, to settle an earlier intent.
                    self._stop()
                await self._do(work)
                if not branch.stopped:
                    return await state.branches.wait_outcome(branch, key)
        finally:
            state.waits.discard(key)
        branch.stopped = False
        await state.branches.wait_until(branch, lambda: key not in state.waits.polling)
        if not (self._owed or any(event.step == key for event in state.history.outcomes)):
            is_new = not (state.branches.live or self.events)
            if is_new and self._runner.open_steps.is_unplaced(key):
                return None  # The first time, its task was cancelled on the way here.
            await state.branches.wait_replayed(branch)
            self._conclude(self.event(details.Cancelled.now()))
        return await state.branches.wait_outcome(branch, key)

    def _conclude(self, outcome: Event) -> None:
        self._owed = True
        super()._conclude(outcome)

    async def command(self, command: c.Command[Outcome]) -> None:
        await super().command(command)
        self._owed = True

    def cut_if_cancelled(self) -> trio.CancelScope:
        self._cut = trio.CancelScope()
        if self.stopped:
            self._cut.cancel()
        return self._cut

    def asyncio_for(self, tool: Tool[..., Any] | None) -> Callable[[Any], Awaitable[Any]] | None:
        """All the user's tools share the body's loop. Perdure's own, such as MCP calls, need trio."""
        if tool and not tool._settings.asyncio and str(tool.__module__).startswith("actors."):
            return None
        return self._runner.run_tool

    def has_leftovers(self) -> bool:
        return super().has_leftovers() or self._runner.has_stray_tool_tasks()


def _is_cut(outcome: Event) -> bool:
    return outcome.kind == "step_failed" and details.Cancelled.of(outcome).cancelled
