"""An attempt with no process of its own."""

from __future__ import annotations

import types
from collections.abc import Awaitable, Callable, Generator
from dataclasses import dataclass
from typing import Any

import sniffio

from actors._common.errors import UsageError
from actors._engine.abandon import keep_for_ever
from actors._engine.ending import Last
from actors._journal.core.commands import Append, Command
from actors._journal.core.events import OUTCOMES, Event
from actors._journal.core.replies import Outcome, Stored, seq_of
from actors._journal.process.client import JournalClient
from actors._protocol import messages as m
from actors._spawner.supervised import SupervisedAttempt
from chaos._simulation.stand_ins import StandIns, tool_of_mock

_RESULTS = ("run_completed", "run_failed")


@dataclass(frozen=True)
class Setup:
    """What a simulation's user chose for all of its attempts."""

    stand_ins: StandIns
    model_transport: Callable[[], Any]
    replay_every_step: bool
    forbids_requests: Callable[[], bool]


class SimulatedAttempt(SupervisedAttempt):
    steady_clock = True

    def __init__(
        self,
        start: m.Start,
        post: Callable[[m.FromActor], None],
        setup: Setup,
        on_death: Callable[[str], None],
    ) -> None:
        super().__init__(start, post)
        self.over = False
        self.asyncio_tools = 0  # Those under way, in real time.
        self._setup = setup
        self._on_death = on_death
        self._unreplayed = False  # It has recorded an outcome, which no replay has met yet.
        if setup.replay_every_step:
            self.journal = _TellingClient(self._on_outcome)

    @property
    def model_transport(self) -> Any:
        return self._setup.model_transport()

    def die(self, why: str) -> None:
        self._on_death(why)

    # Tools.

    def as_tool(self, given: Any) -> Any:
        return tool_of_mock(given)

    def stand_in(self, function: Callable[..., Any], tool: str = "") -> Callable[..., Any]:
        return self._setup.stand_ins.of(function, tool)

    def model_function(self, function: Callable[..., Any]) -> Callable[..., Any]:
        stand_in = self.stand_in(function)
        if stand_in is function and self._setup.forbids_requests():
            raise UsageError(
                "Simulation(model=...) answers only Perdure's own agents, and this call would use "
                "its own client. Enter a chaos.mock.MockAnthropic or MockOpenAI, point the client "
                "at its url, and give that mock as model= or leave model= out"
            )
        return stand_in

    async def run_sync(self, call: Callable[[], Any], *, abandon: bool, alone: bool) -> Any:
        """In place, since the timing of a thread cannot be repeated."""
        library, sniffio.thread_local.name = sniffio.thread_local.name, None  # For `asyncio.run`.
        try:
            return call()
        finally:
            sniffio.thread_local.name = library

    async def run_on_asyncio(self, coroutine: Awaitable[Any]) -> Any:
        self.asyncio_tools += 1
        try:
            return await super().run_on_asyncio(self._until_over(coroutine))
        finally:
            self.asyncio_tools -= 1

    @types.coroutine
    def _until_over(self, coroutine: Any) -> Generator[Any, Any, Any]:
        """As ``abandon.Tasks`` does for trio: a tool that outlives its attempt is never resumed."""
        resume, value = coroutine.send, None
        while not self.over:
            try:
                request = resume(value)
            except StopIteration as end:
                return end.value
            try:
                resume, value = coroutine.send, (yield request)
            except BaseException as error:
                resume, value = coroutine.throw, error
        keep_for_ever(coroutine)

    def has_leftovers(self) -> bool:
        return False  # The threads of this process are the test's.

    # Replaying after every step.

    def _on_outcome(self) -> None:
        """A drain is a restart that repeats no call. With a call in flight it would hold the other
        branches up, and so could change who wins a race; then the replay comes later."""
        self._unreplayed = True
        if self.engine and not self.engine.busy:
            self.drain()

    async def _record(self, last: Last) -> None:
        if self._unreplayed and isinstance(last, Event) and last.kind in _RESULTS:
            self.drain()
        else:
            await super()._record(last)


class _TellingClient(JournalClient):
    """Calls ``on_outcome`` when a step's outcome is on disk, before the step hears of it."""

    def __init__(self, on_outcome: Callable[[], None]) -> None:
        super().__init__()
        self._on_outcome = on_outcome

    def send(self, command: Command[Any], on_reply: Any, op: int = 0, resent: bool = False) -> None:
        is_outcome = isinstance(command, Append) and command.event.kind in OUTCOMES

        def received(reply: object) -> None:
            # The grant of a place comes as an event too, but is not recorded, and has no seq.
            if (
                seq_of(reply)
                if isinstance(reply, Outcome)
                else is_outcome and type(reply) is Stored
            ):
                self._on_outcome()
            on_reply(reply)

        super().send(command, received, op, resent)
