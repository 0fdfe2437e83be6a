"""An attempt as its supervisor and journal see it, whether or not it has a process of its own."""

from __future__ import annotations

from collections.abc import Callable
from types import ModuleType

import trio

from actors._common.clock import Clock, system_clock
from actors._engine.ending import Last
from actors._engine.engine import Engine
from actors._engine.history import History
from actors._engine.host import Host
from actors._journal.core.commands import Append
from actors._journal.core.events import Event
from actors._journal.process.client import JournalClient
from actors._protocol import messages as m
from actors._spawner.entry import play


class SupervisedAttempt(Host):
    """``post`` sends a message to the supervisor. The caller keeps ``journal`` connected."""

    def __init__(self, start: m.Start, post: Callable[[m.FromActor], None]) -> None:
        self.watched, self.crowded = start.watched, start.crowded
        self.run = start.run
        self.journal = JournalClient()
        self.engine: Engine | None = None  # Once the log has been read.
        self._post = post
        self._early_stops: list[m.Stop] = []
        self._deadlines: dict[str, Event] = {}

    async def play(
        self, module: ModuleType | Event, nursery: trio.Nursery, clock: Clock = system_clock
    ) -> None:
        """Returns when the attempt is over, and all that it recorded is on disk."""
        events = await self.journal.read(self.run.number)
        self.journal.floor = events[0].seq
        history = History(events)
        del events
        self.engine = Engine(self.run, history, self.journal, self, nursery, clock)
        for stop in self._early_stops:
            self._stop(stop)
        await self._record(await play(module, self.engine))
        await self.journal.wait_answered()
        for event in self._deadlines.values():  # Of calls that were abandoned.
            self._post(m.Deadline(event, None))

    async def _record(self, last: Last) -> None:
        if isinstance(last, Event):
            await self.journal.ask(Append(self.run.number, self.run.attempt, last))
        elif last is not None:
            await self.journal.ask(last)

    def tell(self, message: m.Notice | m.Deadline) -> None:
        if isinstance(message, m.Deadline):
            self._deadlines[message.event.step] = message.event
            if message.after_s is None:
                del self._deadlines[message.event.step]
        self._post(message)

    def obey(self, message: m.ToActor) -> None:
        match message:
            case m.Watch():
                self.watched = message.watched
            case m.Crowd():
                self.crowded = message.crowded
                self.notify([])
            case m.Notify():
                self.notify(message.topics)
            case m.Stop():
                self._post(m.Stopping())
                self._stop(message)

    def drain(self) -> None:
        """A drain that the supervisor did not ask for, and so is told of."""
        self._post(m.Draining())
        self._stop(m.Stop("drain"))

    def notify(self, topics: list[str] | None) -> None:
        if self.engine:
            self.engine.notify(topics)

    def _stop(self, stop: m.Stop) -> None:
        if self.engine is None:
            self._early_stops.append(stop)
        elif stop.why == "cancel":
            self.engine.cancel()
        else:
            self.engine.drain()
