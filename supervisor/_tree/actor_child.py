"""An actor in a tree.

It is a series of runs, with the ids ``name``, ``name~2`` and so on. A mark in the store says which
is the current one. Its runs are in a queue of their own, which the scheduler serves only while this
opens its gate. So the tree, and not the scheduler, decides when a dead process is restarted.
"""

from __future__ import annotations

import contextlib

import trio

from actors._journal.core.commands import Cancel, Get, Mark
from actors._journal.core.events import FINISHED, GATED, Run
from actors._journal.core.rules import Refused
from supervisor._config.settings import ActorSpec, Spec
from supervisor._control.log import log
from supervisor._tree.member import STOPPED, Surroundings, TreeMember
from supervisor._tree.policy import ChildExit, is_restarted

_START_S = 10.0  # Its siblings wait this long for it to get a process; every slot may be taken.
_LOOK_STARTING_S = 0.1
_LOOK_S = 10.0  # The notification of a run's end can be lost with a journal that dies.


def queue_of(spec: ActorSpec) -> str:
    return GATED + "/".join(filter(None, (spec.job.user, spec.name)))


async def current_run(surroundings: Surroundings, spec: ActorSpec) -> Run | None:
    journal = surroundings.services.journal
    id = (await journal.ask(Mark(_alias(spec)))).text or spec.name
    with contextlib.suppress(Refused):
        return (await journal.ask(Get(spec.job.user, id))).run
    return None


def _alias(spec: ActorSpec) -> str:
    return f"alias:{spec.job.user}:{spec.name}"


def _next_id(run: Run) -> str:
    name, _, generation = run.id.partition("~")
    return f"{name}~{int(generation or 1) + 1}"


def _exit_of(run: Run) -> ChildExit:
    return ChildExit(run.status == "completed", f"run {run.id!r} {run.status}")


class ActorMember(TreeMember):
    def __init__(self, spec: ActorSpec, surroundings: Surroundings) -> None:
        super().__init__(spec, surroundings)
        self._spec = spec
        self._journal = surroundings.services.journal
        self._id = ""
        self._died = False
        self._notified = trio.Event()

    def can_become(self, spec: Spec) -> bool:
        return spec == self._spec

    async def drop(self) -> None:
        if self._id:
            with contextlib.suppress(Refused):  # It has ended already.
                await self._journal.ask(Cancel(self._spec.job.user, self._id))

    async def _live(self) -> ChildExit:
        exit = STOPPED
        with self._wanted:
            try:
                exit = await self._begin() or await self._watch()
            except Refused as refusal:
                exit = ChildExit(False, f"could not be started: {refusal}")
        await self._surroundings.scheduler.close_gate(queue_of(self._spec))
        return exit

    async def _begin(self) -> ChildExit | None:
        """Resume the current run or submit the next. Returns an exit if neither is to be done."""
        spec, queue = self._spec, queue_of(self._spec)
        run = await current_run(self._surroundings, spec)
        if run and run.status not in FINISHED:
            await self._resume(run)
        elif run and not is_restarted(spec.restart, run.status == "completed"):
            return _exit_of(run)
        else:
            id = _next_id(run) if run else spec.name
            run = (await self._journal.ask(self._surroundings.submission(spec.job, id, queue))).run
            # After a crash between these two, the same id is submitted again, which does no harm.
            await self._journal.ask(Mark(_alias(spec), id))
        if run is None or run.queue != queue:
            return ChildExit(False, "could not be started: a run from outside the tree has its id")
        self._id = run.id
        self._surroundings.scheduler.open_gate(queue, self._on_event)
        log("child_started", child=self.name, run=run.id)
        return None

    async def _resume(self, run: Run) -> None:
        """Tell the journal where the code is now. A new actor or input applies from the next run."""
        try:
            await self._journal.ask(
                self._surroundings.submission(self._spec.job, run.id, run.queue)
            )
        except Refused as refusal:
            log("child_outdated", child=self.name, run=run.id, cause=str(refusal))

    async def _watch(self) -> ChildExit:
        patience = trio.current_time() + _START_S
        while True:
            self._notified = trio.Event()
            run = (await self._journal.ask(Get(self._spec.job.user, self._id))).run
            if run and run.status in FINISHED:
                return _exit_of(run)
            if self._died:
                return ChildExit(False, f"the process of run {self._id!r} died")
            elsewhere = run and run.process and not self._surroundings.services.started(run.process)
            resting = run and run.status in ("waiting", "parked")
            if elsewhere or resting or trio.current_time() > patience:
                self.ready.set()
            with trio.move_on_after(_LOOK_S if self.ready.is_set() else _LOOK_STARTING_S):
                await self._notified.wait()

    def _on_event(self, run: Run, what: str) -> None:
        if run.id == self._id:
            self._died |= what == "died"
            (self.ready if what == "started" else self._notified).set()
