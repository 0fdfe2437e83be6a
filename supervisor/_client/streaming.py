"""What the blocking and the async client share of reading a stream, and of following a log."""

from __future__ import annotations

import os
from collections.abc import Iterable

from actors._common.errors import UsageError
from actors._journal.core.rules import Refused
from actors._journal.handlers import streams
from supervisor._client.commands import Operation, ask
from supervisor._control import protocol as p
from supervisor._views import shapes
from supervisor._views.reader import Reader, Tail
from supervisor._views.results import LogEntry, StreamItem
from supervisor._views.stream import EXTRAS, Stream


class Reading:
    """What is already recorded is read from the store, which takes nothing from the journal and
    needs no supervisor. From there on the supervisor is asked, and answers when there is more."""

    def __init__(
        self, reader: Reader, id: str, after: str | None, also: Iterable[str], *, execute: bool
    ) -> None:
        also = [also] if isinstance(also, str) else list(also)
        if unknown := [kind for kind in also if kind not in EXTRAS]:
            raise UsageError(f"also takes {' and '.join(map(repr, EXTRAS))}, not {unknown[0]!r}")
        self._reader = reader
        with reader.reading_run(id) as (store, run):
            self._stream = Stream(run, after, also)
            # With no daemon, a run moves only while a client waits for it. If there is one, a
            # reader must not become the run's host just because the daemon restarts.
            moves = run.ended or not execute or reader.daemon_is_up(store)
        self.keep_moving = None if moves else p.Wait(run.user, id, dict(os.environb), lasting=True)
        self.is_catching_up = True

    @property
    def is_current(self) -> bool:
        """Whether the last batch reached the end of the log."""
        return self._stream.is_current

    @property
    def is_over(self) -> bool:
        return self._stream.is_over

    def catch_up(self) -> list[StreamItem]:
        with self._reader.reading() as store:
            try:
                news = streams.news(store, self._stream.question())
            except Refused as refusal:
                raise UsageError._of(refusal.code, str(refusal)) from None
        items = self._stream.take(news)
        self.is_catching_up = not self._stream.is_current
        return items

    def wait_for_more(self) -> Operation[list[StreamItem]]:
        answer = yield from ask(self._stream.question())
        return self._stream.take(answer.news) if answer.news else []


class Following:
    def __init__(self, reader: Reader, id: str) -> None:
        self._tail = Tail(reader, id, follow=True)

    def advance(self) -> tuple[list[LogEntry], float | None]:
        """The next events, and the seconds to wait before asking for more; None at the end."""
        events, pause_s = self._tail.advance()
        return [shapes.event(event) for event in events], pause_s
