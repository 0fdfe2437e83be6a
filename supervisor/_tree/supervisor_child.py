"""A supervisor in a tree. One task does all its starting and stopping, as the policy says."""

from __future__ import annotations

import math
import random
from collections.abc import Iterator

import trio

from supervisor._config.settings import ActorSpec, ProgramSpec, Spec, SupervisorSpec
from supervisor._control.log import log
from supervisor._tree.actor_child import ActorMember
from supervisor._tree.member import STOPPED, Surroundings, TreeMember
from supervisor._tree.policy import ChildExit, decide
from supervisor._tree.program_child import ProgramMember


class SupervisorMember(TreeMember):
    def __init__(self, spec: SupervisorSpec, surroundings: Surroundings) -> None:
        super().__init__(spec, surroundings)
        self._spec = spec
        self._reloaded: SupervisorSpec | None = None
        self._running: dict[str, TreeMember] = {}
        # The children that are yet to start, and the earliest time for each.
        self._starting = {child.name: -math.inf for child in spec.children}
        self._restarts: tuple[float, ...] = ()
        self._notified = trio.Event()
        self._chance = random.SystemRandom()

    def processes(self) -> Iterator[tuple[str, int, str]]:
        for member in self._running.values():
            yield from member.processes()

    def can_become(self, spec: Spec) -> bool:
        """A name that moved between supervisors could start in one before it stops in the other."""
        if not isinstance(spec, SupervisorSpec):
            return False
        before, after = _parents(self._spec), _parents(spec)
        return spec.name == self.name and all(after.get(k, v) == v for k, v in before.items())

    async def become(self, spec: Spec) -> None:
        if isinstance(spec, SupervisorSpec) and self.exit is None:
            waiting, self._reloaded, self.ready = self.ready, spec, trio.Event()
            waiting.set()
            self._notified.set()
            await self.ready.wait()

    async def _live(self) -> ChildExit:
        exit = STOPPED
        async with trio.open_nursery() as self._nursery:
            with self._wanted:
                exit = await self._supervise()
            for child in reversed(self._spec.children):
                await self._stop(child.name)
        return exit

    async def _supervise(self) -> ChildExit:
        """It returns only when this supervisor gives up."""
        while True:
            self._notified = trio.Event()
            await trio.lowlevel.checkpoint()
            if self._reloaded:
                spec, self._reloaded = self._reloaded, None
                await self._reload(spec)
            elif exited := next((each for each in self._running.values() if each.exit), None):
                if failure := await self._react(exited, exited.exit or STOPPED):
                    return failure
            elif child := self._next_to_start():
                await self._start(child)
            else:
                self.ready.set()
                with trio.move_on_at(min(self._starting.values(), default=math.inf)):
                    await self._notified.wait()

    def _next_to_start(self) -> Spec | None:
        now = trio.current_time()
        return next(
            (c for c in self._spec.children if self._starting.get(c.name, math.inf) <= now), None
        )

    async def _start(self, spec: Spec) -> None:
        del self._starting[spec.name]
        member = self._running[spec.name] = _member(spec, self._surroundings)
        self._nursery.start_soon(self._watch, member)
        await member.ready.wait()

    async def _watch(self, member: TreeMember) -> None:
        await member.live()
        self._notified.set()

    async def _stop(self, name: str) -> None:
        if member := self._running.get(name):
            await member.stop()
            del self._running[name]
            log("child_stopped", child=name)

    async def _react(self, member: TreeMember, exit: ChildExit) -> ChildExit | None:
        log("child_exited", child=member.name, normal=exit.normal, cause=exit.cause)
        members, spec = dict(self._running), self._spec
        del self._running[member.name]
        plan = decide(
            spec, member.name, normal=exit.normal, running=self._running, starting=self._starting,
            restarts=self._restarts, now=trio.current_time(), chance=self._chance.random(),
        )  # fmt: skip
        self._restarts = plan.restarts
        if plan.give_up:
            limit = f"more than {spec.intensity} restarts in {spec.period_s:g} s"
            log("supervisor_gave_up", supervisor=self.name, child=member.name)
            return ChildExit(
                False, f"{self.name!r} gave up at {limit}; {member.name!r}: {exit.cause}"
            )
        for name in plan.stop:
            await self._stop(name)
        for name in plan.drop:
            await members[name].drop()
        self._starting |= dict.fromkeys(plan.start, trio.current_time() + plan.delay_s)
        return None

    async def _reload(self, spec: SupervisorSpec) -> None:
        """Children whose declaration is the same go on, or stay finished."""
        before = {child.name: child for child in self._spec.children}
        after = {child.name: child for child in spec.children}
        for name in reversed(before):
            member, child = self._running.get(name), after.get(name)
            if member and child and member.can_become(child):
                await member.become(child)
            elif member or child != before[name]:
                await self._stop(name)
                self._starting[name] = -math.inf
        starting = self._starting | dict.fromkeys(after.keys() - before.keys(), -math.inf)
        self._starting = {name: at for name, at in starting.items() if name in after}
        self._spec = spec


def _member(spec: Spec, surroundings: Surroundings) -> TreeMember:
    if isinstance(spec, ActorSpec):
        return ActorMember(spec, surroundings)
    if isinstance(spec, ProgramSpec):
        return ProgramMember(spec, surroundings)
    return SupervisorMember(spec, surroundings)


def _parents(spec: SupervisorSpec) -> dict[str, str]:
    parents = {child.name: spec.name for child in spec.children}
    for child in spec.children:
        if isinstance(child, SupervisorSpec):
            parents |= _parents(child)
    return parents
