"""Whether the store takes writes, found by making one."""

from __future__ import annotations

import math

import trio

from actors._journal.core.commands import Mark
from supervisor._runs.journal_process import JournalProcess

_FRESH_S = 0.5  # Anyone may ask, so they cannot be allowed a write each.
_PATIENCE_S = 2.0


class WriteProbe:
    def __init__(self, journal: JournalProcess, host: str) -> None:
        self._journal, self._key = journal, f"health:{host}"
        self._written: trio.Event | None = None
        self._sent_at = -math.inf

    async def trouble(self) -> str:
        now = trio.current_time()
        if self._written is None or (self._written.is_set() and now > self._sent_at + _FRESH_S):
            self._written = written = trio.Event()
            self._sent_at = now
            self._journal.send(Mark(self._key, repr(now)), lambda _: written.set())
        with trio.move_on_at(self._sent_at + _PATIENCE_S):
            await self._written.wait()
        is_late = not self._written.is_set()
        return self._journal.trouble or "the journal has not answered a write" * is_late
