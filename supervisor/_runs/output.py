"""Copies the tail of what an actor prints into the journal."""

from __future__ import annotations

import contextlib
import os

import trio

from actors._common import limits
from actors._journal.core.commands import Output
from actors._journal.core.replies import Reply
from actors._journal.process.client import JournalClient

_EVERY_S = 0.5


class Capture:
    def __init__(self, fd: int, number: int, journal: JournalClient) -> None:
        os.set_blocking(fd, False)
        self._fd = fd
        self._number = number
        self._journal = journal
        self._tail = bytearray()
        self._saving = False

    async def run(self) -> None:
        due = trio.current_time()
        while True:
            with trio.move_on_at(due if self._tail else float("inf")):
                await trio.lowlevel.wait_readable(self._fd)
            if not self._read():
                return
            if trio.current_time() >= due:
                due = trio.current_time() + _EVERY_S
                if not self._saving:
                    self._save()
            await trio.sleep(0.002)  # A flood slows its own actor down, and nobody else.

    def finish(self) -> None:
        self._read()
        self._save()

    def _read(self) -> bool:
        """False at the end of the stream."""
        with contextlib.suppress(BlockingIOError):
            if not (data := os.read(self._fd, limits.OUTPUT_BYTES)):
                return False
            self._tail += data
            del self._tail[: -limits.OUTPUT_BYTES]
        return True

    def _save(self) -> None:
        if self._tail:
            self._saving = True
            self._journal.send(Output(self._number, bytes(self._tail)), self._saved)
            self._tail.clear()

    def _saved(self, _: Reply) -> None:
        self._saving = False
