"""A line of steps: the numbering of one branch, or of one iteration of a loop in it.

With ``Step``, this is all of the engine that ``Context`` and the agent use.
"""

from __future__ import annotations

import contextlib
import functools
import math
import os
import random
import uuid
from collections.abc import Awaitable, Callable, Iterator, Sequence
from hashlib import sha256
from typing import Any, NoReturn

import trio

from actors._api.tool import Tool, current_key
from actors._common.errors import UsageError
from actors._common.failure import Failure
from actors._engine import names, parallel, threads
from actors._engine.attempt_state import AttemptState
from actors._engine.branches import Body, Branch
from actors._engine.step import OWN_SCOPE, Step, check_may_step
from actors._journal.core.commands import Get
from actors._journal.core.events import Event, Meter, Run
from actors._values.inputs import began_in_format_1

LineBody = Callable[["Line"], Awaitable[Any]]


class Line:
    """Gives out the keys that start with ``prefix``, and makes the steps for them."""

    def __init__(
        self, state: AttemptState, branch: Branch, prefix: str = "", scope: str = ""
    ) -> None:
        self.prefix = prefix
        self.position = 0  # Of the latest step.
        self.usable = True  # False while a loop runs in it, and for an iteration that is over.
        self._state, self._branch = state, branch
        self._scope = scope  # What the names of steps start with.
        self._uuids = 0
        self._marks: dict[
            str, tuple[int, int]
        ] = {}  # Of each sort: a position, and how many there.

    def current(self) -> Line:
        """The line that a context with this one stands for. On asyncio, that depends on the task."""
        return self

    @property
    def on_asyncio(self) -> bool:
        return False

    # The run.

    @property
    def run(self) -> Run:
        """As it was when this attempt began."""
        return self._state.run

    @property
    def id(self) -> str:
        """What the code sees. In a fork, copied steps may hold the source's id in their arguments."""
        run, reached = self._state.run, self._state.history.reached
        former = run.forked.ids if run.forked else ()
        return next((id for until, id in former if reached < until), run.id)

    @property
    def input(self) -> bytes:
        return self._state.history.input

    @property
    def began_in_format_1(self) -> bool:
        return began_in_format_1(self.input)

    @property
    def racing(self) -> bool:
        """Whether this line is inside a race."""
        return self._branch.racing

    @property
    def replaying(self) -> bool:
        return not self._state.history.consumed

    @property
    def has_raised(self) -> bool:
        """Whether any step of this attempt has raised an exception in the actor."""
        return self._state.raised

    @property
    def nursery(self) -> trio.Nursery:
        """For tasks that last as long as the attempt."""
        return self._state.nursery

    def as_tool(self, given: Any) -> Any:
        return given if type(given) is Tool else self._state.host.as_tool(given)

    def now(self) -> float:
        """The wall clock, for a step's work to read."""
        return self._state.clock()

    def under_budget(self, caps: Meter) -> contextlib.AbstractContextManager[None]:
        """Hold the run to these caps, beside any others, for the length of a block."""
        return self._state.budgets.under(caps)

    @property
    def may_be_capped(self) -> bool:
        """Whether tokens or dollars may be capped. No run knows the caps of its ancestors."""
        caps = self._state.budgets.caps
        return bool(self.run.parent or caps.keys() & {"max_tokens", "max_cost_usd"})

    async def look_up(self, id: str) -> Run:
        """A run of the same user as it is now. This is no step, so replay may see another answer."""
        with self._state.ending.flight(protected=True), self._keeping_turn():
            return (await self._state.recorder.journal.ask(Get(self.run.user, id))).run

    async def read_log(self, run: Run) -> list[Event]:
        """What replay would need of a run's log, oldest first."""
        with self._state.ending.flight(protected=True), self._keeping_turn():
            return (await self._state.recorder.journal.read(run.number))[::-1]

    def _keeping_turn(self) -> contextlib.AbstractContextManager[None]:
        return self._state.branches.keeping_turn(self._branch)

    def fail(self, failure: Failure) -> None:
        self._state.fail(failure)

    async def diverge(self, key: str, how: str) -> NoReturn:
        """Park the run because its code no longer fits what the step ``key`` recorded."""
        await self._state.diverge(self._branch, key, how)

    # Steps.

    def key_at(self, offset: int) -> str:
        """The key of the latest step for 0, and of the next for 1."""
        return f"{self.prefix}{self.position + offset}"

    def next_key(self) -> str:
        """Move on to the step that begins now."""
        self.check_owner()
        key = f"{self.prefix}{self.position + 1}"
        if self._branch.racing:
            check_may_step(self._state, self._branch, key)
        # A cancel scope can only do harm to a step that has yet to be recorded.
        if (
            key not in self._state.history.recorded
            and trio.current_effective_deadline() != math.inf
        ):
            raise UsageError(OWN_SCOPE)
        self.position += 1
        return key

    def named_key(self, name: str) -> str:
        """As ``next_key``, for a step that the code has named."""
        return f"{self.next_key()}.{names.shortened(self._scope + names.spell(name))}.1"

    @contextlib.contextmanager
    def scope(self, name: str) -> Iterator[None]:
        self.check_owner()
        outer, self._scope = self._scope, f"{self._scope}{names.spell(name)}/"
        try:
            yield
        finally:
            self._scope = outer

    def step(
        self, key: str, name: str, digest: int = 0, matches: Callable[[int], bool] | None = None
    ) -> Step:
        """``matches`` says whether another digest that is recorded stands for the same arguments."""
        if matches is not None:
            recorded = self._state.history.digest_of(key)
            if recorded is not None and recorded != digest and matches(recorded):
                digest = recorded
        return self._make_step(key, name, digest)

    def _make_step(self, key: str, name: str, digest: int) -> Step:
        return Step(self._state, self._branch, key, name, digest)

    def is_recorded(self, key: str) -> bool:
        return key in self._state.history.recorded

    def went_on_without(self, key: str) -> bool:
        """Whether earlier code passed this point without taking the step ``key``."""
        # A loser may simply have been stopped before its step was recorded.
        loses = any(
            branch.loses_in_log and not branch.unwinding for branch in self._branch.lineage()
        )
        return not loses and self._goes_beyond(key)

    def _goes_beyond(self, key: str) -> bool:
        return self._state.history.goes_beyond(key)

    def check_owner(self) -> None:
        """Refuse a use from a tool, from another task, or from outside the current iteration."""
        if current_key.get(None):
            raise UsageError("a tool cannot use ctx; take that step in the actor")
        try:
            owner = trio.lowlevel.current_task() is self._branch.task
        except RuntimeError:  # This is another thread.
            owner = False
        if not owner:
            raise UsageError(
                "one context is used from two tasks; run parallel work with ctx.gather or "
                "ctx.race, and in each branch use the context that the branch was given"
            )
        if not self.usable:
            raise UsageError("in ctx.iterate, use the context that each iteration is given")

    # Other lines.

    async def iteration(self, key: str, index: int, body: LineBody) -> Any:
        line = Line(self._state, self._branch, f"{key}.i{index}.", self._scope)
        try:
            return await body(line)
        finally:
            line.usable = False

    def is_alone_in(self, loop: str) -> bool:
        """Whether all that was recorded since the last checkpoint of ``loop`` belongs to it."""
        return self._branch is self._state.branches.root

    @contextlib.contextmanager
    def looping(self, loop: str) -> Iterator[None]:
        self.usable = False
        try:
            yield
        finally:
            self.usable = True

    async def gather(self, key: str, bodies: Sequence[LineBody]) -> list[Any]:
        return await parallel.gather(self._state, self._branch, self._bodies(key, bodies))

    async def race(self, key: str, bodies: Sequence[LineBody]) -> Any:
        return await parallel.Race(self._state, self._branch, key, self._bodies(key, bodies)).run()

    def _bodies(self, key: str, bodies: Sequence[LineBody]) -> list[Body]:
        def begin(body: LineBody, prefix: str, branch: Branch) -> Awaitable[Any]:
            return body(Line(self._state, branch, prefix, self._scope))

        return [functools.partial(begin, body, f"{key}.{i}.") for i, body in enumerate(bodies)]

    # Marks: events that belong to a position, and are no steps.

    def patched(self, name: str) -> bool:
        history, mark = self._state.history, self._patch_mark(name)
        history.unused_patches.pop(mark, None)
        if mark not in history.marks:
            if self._goes_beyond(self.key_at(1)):
                return False
            history.marks.add(mark)
            self._state.recorder.note(Event("patched", mark, name))
        return True

    def _patch_mark(self, name: str) -> str:
        return f"{self.key_at(0)}#patched:{name}"

    def log(self, text: str) -> None:
        """Add a line to the run's log, once however often this point is replayed."""
        self.log_once(self._next_mark("log"), text)

    def log_once(self, mark: str, text: str) -> None:
        self._state.log(mark, text)

    def emit(self, value: bytes) -> None:
        self._state.reports.emit(self._next_mark("emit"), value)

    def publish(self, name: str, value: bytes) -> None:
        self._state.reports.publish(self._next_mark(f"publish:{names.spell(name)}:"), name, value)

    def _next_mark(self, sort: str) -> str:
        self._check_thread()
        position, count = self._marks.get(sort, (0, 0))
        self._marks[sort] = self.position, (count := count + 1 if position == self.position else 1)
        return f"{self.key_at(0)}#{sort}{count}"

    def _check_thread(self) -> None:
        if not self._state.in_event_loop:
            raise UsageError("ctx.log, ctx.emit and ctx.publish cannot be used from another thread")

    def emit_from_tool(self, value: bytes) -> None:
        """From any thread. It waits its turn, so the value is recorded before the tool's outcome."""
        state = self._state

        async def emit() -> None:
            state.reports.emit("", value)

        if os.getpid() != state.pid:
            raise UsageError("emit cannot be used in a process that a tool has started")
        if state.in_event_loop:
            state.reports.emit("", value)
        else:
            threads.run_in_event_loop(state.token, emit)

    def announce_calls(self) -> None:
        """This run is an agent's, so its stream tells when each idempotent call begins."""
        self._state.reports.announces_calls = True

    # Chance, which follows from the run's seed and the line's prefix.

    @functools.cached_property
    def random(self) -> random.Random:
        return random.Random(self._entropy("random"))

    def uuid(self) -> uuid.UUID:
        self._uuids += 1
        # After a failure that is retried, the same draw may serve another item than it did.
        purpose = f"uuid{self._uuids}"
        if self.run.forked:
            purpose += "".join(f"/{nth}" for nth in self._state.mends_before(self.key_at(1)))
        return uuid.UUID(bytes=self._entropy(purpose)[:16], version=4)

    def _entropy(self, purpose: str) -> bytes:
        return sha256(f"{self.run.seed}/{self.prefix}/{purpose}".encode()).digest()
