"""The journal as a task: the real handlers on a real SQLite file, behind pipes that are in memory."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator, Sequence
from typing import Any, Self

import msgspec
import trio

from actors._journal.core.commands import Request
from actors._journal.core.replies import FromJournal
from actors._journal.handlers import dispatch
from actors._journal.handlers.batch import apply_batch
from actors._journal.stores.store import Store
from actors._wire.channel import decoder

_encode = msgspec.msgpack.Encoder().encode


def _sent(message: object, kind: Any) -> Any:
    """The copy that the far end of a real pipe would get."""
    return decoder(kind).decode(_encode(message))


class Pipe:
    """A ``JournalLink``. What has reached it can still be read after the journal has died."""

    behind = False

    def __init__(self, journal: Journal) -> None:
        self.open = True
        self._journal = journal
        self._inbox: deque[FromJournal] = deque()
        self._reader = trio.lowlevel.ParkingLot()

    def post(self, message: object, fds: Sequence[int] = ()) -> None:
        if self.open:
            self._journal.take(self, _sent(message, Request))

    def deliver(self, message: FromJournal) -> None:
        if self.open:
            self._inbox.append(_sent(message, FromJournal))
            self._reader.unpark_all()

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> FromJournal:
        while not self._inbox:
            if not self.open:
                raise StopAsyncIteration
            await self._reader.park()
        return self._inbox.popleft()

    def wait(self, timeout_s: float) -> bool:
        if not self._inbox and self._journal.is_prompt():
            self._journal.work()
        return bool(self._inbox)

    def pull(self) -> Iterator[FromJournal]:
        while self._inbox:
            yield self._inbox.popleft()

    drain = pull

    def close(self) -> None:
        self.open = False
        self._journal.pipes.pop(self, None)
        self._reader.unpark_all()


class Journal:
    """It applies what waits as one batch of writes and one of reads, as the real process does."""

    def __init__(self, store: Store) -> None:
        self.store = store
        self.pipes: dict[Pipe, None] = {}  # The open ones, in order.
        self.supervisor: Pipe | None = None
        self.waiting: list[tuple[Pipe, Request]] = []
        self.writes = 0  # How many batches of them there have been.
        self.busy_until = 0.0  # It does nothing before this time.
        self._worker = trio.lowlevel.ParkingLot()

    def connect(self) -> Pipe:
        self.pipes[pipe := Pipe(self)] = None
        return pipe

    def take(self, pipe: Pipe, request: Request) -> None:
        self.waiting.append((pipe, request))
        self._worker.unpark_all()

    def is_prompt(self) -> bool:
        """Whether it answers an actor that blocks for a moment."""
        return self.busy_until <= trio.current_time()

    async def run(self) -> None:
        while True:
            if not self.waiting:
                await self._worker.park()
            elif self.busy_until > trio.current_time():
                await trio.sleep_until(self.busy_until)
            else:
                self.work()

    def work(self) -> None:
        for pipe, message in self.commit():
            pipe.deliver(message)

    def commit(self) -> list[tuple[Pipe, FromJournal]]:
        """Apply all that waits. Returns what is to be sent, in order."""
        waiting, self.waiting = self.waiting, []
        outgoing: list[tuple[Pipe, FromJournal]] = []
        for write in (True, False):
            if batch := [x for x in waiting if isinstance(x[1].command, dispatch.READS) != write]:
                pipes, requests = zip(*batch, strict=True)
                replies, changes = apply_batch(self.store, requests, trio.current_time, write=write)
                self.writes += write
                if self.supervisor:
                    outgoing += [(self.supervisor, change) for change in changes]
                outgoing += zip(pipes, replies, strict=True)
        return outgoing

    def die(self) -> None:
        """Lose the requests that wait, and break every pipe. Clients then connect again."""
        self.waiting = []
        self.store.forget()
        for pipe in list(self.pipes):
            pipe.close()
