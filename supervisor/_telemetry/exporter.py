"""The supervisor's task that exports. The journal is its only queue, and all that may block runs in
a thread, so a collector that is slow or gone delays spans and nothing else."""

from __future__ import annotations

import contextlib
import logging
import math
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, TypeVar

import trio

from actors._common.backoff import doubling_s
from actors._journal.core.commands import Mark
from actors._journal.process.client import JournalClient
from actors._journal.stores.address import Address
from actors._journal.stores.store import Store
from supervisor._control.log import log
from supervisor._telemetry.cursor import Cursor
from supervisor._telemetry.export_lock import ExportLock
from supervisor._telemetry.settings import TelemetrySettings

if TYPE_CHECKING:
    from supervisor._telemetry.sink import Sink

T = TypeVar("T")

_SINCE = "otel:since"
_PERIOD_S = 1.0
_LONGEST_PAUSE_S = 30.0
_RECHECK_S = 30.0  # Notifications from other hosts may be lost.
_FLUSH_S = 8.0  # The longest that exporting may delay the supervisor's exit.
_ANSWER_S = 2.0  # The longest that it then waits for one response of the collector.


class Exporter(logging.Handler):
    """It is a logging handler too, so that the SDK's warnings reach the supervisor's log."""

    def __init__(self, settings: TelemetrySettings, store: str, journal: JournalClient) -> None:
        super().__init__(logging.WARNING)
        self._settings, self._address, self._journal = settings, Address(store), journal
        self._began = time.time()
        self._lock = ExportLock(self._address) if self._address.url else None
        self._recheck_at = 0.0
        self._sink: Sink | None = None
        self._cursor: Cursor | None = None
        self._due: dict[int, None] = {}  # Runs to look at, in order.
        self._running: set[int] = set()
        self._leaving = trio.Event()
        self._done = False
        self._failing = False
        self._asked_at = math.inf

    def notice(self, number: int) -> None:
        """A run has begun, or has another status."""
        if len(self._due) < 100_000 or (self._cursor and number in self._cursor.places):
            self._due[number] = None  # A new run that is left out here is found by the next scan.

    def recheck(self) -> None:
        """A journal died, perhaps after a commit and before it notified the supervisor."""
        self._due |= dict.fromkeys([0, *(self._cursor.places if self._cursor else ())])

    async def run(self) -> None:
        logging.getLogger("opentelemetry").addHandler(self)
        failures = 0
        while not self._done:
            try:
                await self._export(last=self._leaving.is_set())
                failures = 0
            except Exception as error:  # Whatever it is, the runs matter more.
                self._complain(f"{type(error).__name__}: {error}")
                self._done = self._leaving.is_set()
                failures += 1
            with trio.move_on_after(doubling_s(failures + 1, _PERIOD_S, _LONGEST_PAUSE_S)):
                await self._leaving.wait()

    async def finish(self) -> None:
        """What this gives up on is left for the store's next supervisor."""
        self._leaving.set()
        with trio.move_on_after(_FLUSH_S):
            while not (
                self._done or self._failing or time.monotonic() > self._asked_at + _ANSWER_S
            ):
                await trio.sleep(0.005)

    def emit(self, record: logging.LogRecord) -> None:
        if record.name.endswith("trace_exporter") or self._leaving.is_set():
            self._complain(record.getMessage())
        else:
            log("telemetry_warning", cause=record.getMessage())

    def _complain(self, cause: str) -> None:
        if not self._failing:
            self._failing = True
            log("telemetry_failing", cause=cause)

    async def _export(self, last: bool) -> None:
        if self._lock and not await self._holds_lock(self._lock, last):
            if last and self._sink:
                await self._ask(self._sink.close)
            self._done = last
            return
        cursor = self._cursor = self._cursor or await self._open_cursor()
        sink = self._sink = self._sink or await _in_thread(self._open_sink)
        self._due |= dict.fromkeys(self._running)
        self._running.clear()
        while self._due:
            await self._export_batch(cursor, sink)
        if last:
            await self._ask(sink.close)
            self._done = True

    async def _holds_lock(self, lock: ExportLock, last: bool) -> bool:
        if not lock.held:  # Another host may have moved the cursor.
            self._cursor, self._due, self._running = None, {}, set()
        if last or time.monotonic() > self._recheck_at:
            self._recheck_at = time.monotonic() + _RECHECK_S
            self.recheck()
        return await _in_thread(lock.take)

    async def _export_batch(self, cursor: Cursor, sink: Sink) -> None:
        numbers, self._due = list(self._due), {}
        try:
            newest = await _in_thread(self._lock.settled_number) if self._lock else 1 << 62
            batch = await self._reading(lambda store: cursor.read(store, numbers, newest))
            if batch.spans and not await self._ask(lambda: sink.send(batch.spans)):
                raise ConnectionError("the collector did not take the spans")
        except Exception:
            self._due = dict.fromkeys(numbers) | self._due
            raise
        await self._save(list(cursor.advance(batch)))
        # No run has the number 0, which asks only for another look at new runs.
        left = [*numbers[len(batch.seen) :], *batch.unread, *[0] * batch.full]
        self._due = dict.fromkeys(left) | self._due
        self._running.update(batch.running)
        if self._failing and batch.spans:
            self._failing = False
            log("telemetry_recovered")

    async def _save(self, marks: list[tuple[str, str]]) -> None:
        if not (lock := self._lock):
            for key, value in marks:
                await self._journal.ask(Mark(key, value))
        elif marks:
            await _in_thread(lambda: lock.save(marks))

    async def _open_cursor(self) -> Cursor:
        since = (await self._journal.ask(Mark(_SINCE))).text
        since = since or (await self._journal.ask(Mark(_SINCE, repr(self._began)))).text
        self._cursor = await self._reading(lambda store: Cursor(store, float(since)))
        self.recheck()
        return self._cursor

    def _open_sink(self) -> Sink:
        from supervisor._telemetry.sink import Sink  # Slow, so runs do not wait for it.

        return Sink(self._settings)

    async def _reading(self, read: Callable[[Store], T]) -> T:
        def work() -> T:
            if self._lock:
                with self._lock.reading() as store:
                    return read(store)
            store = self._address.open(write=False)
            with contextlib.closing(store), store.transaction(write=False):
                return read(store)

        return await _in_thread(work)

    async def _ask(self, send: Callable[[], T]) -> T:
        self._asked_at = time.monotonic()
        try:
            return await _in_thread(send)
        finally:
            self._asked_at = math.inf


async def _in_thread(work: Callable[[], T]) -> T:
    return await trio.to_thread.run_sync(work, abandon_on_cancel=True)
