"""Copies the tail of what an actor prints into the journal, and hands on each line if asked."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Callable

import trio

from actors._common import limits
from actors._journal.core.commands import Output
from actors._journal.core.replies import Reply
from actors._journal.process.client import JournalClient

OnLine = Callable[[str], None]

_EVERY_S = 0.5
_LINE_BYTES = 2000  # A longer line is handed on in parts.
_LINES_AT_ONCE = 200  # Of a flood, only the store gets the rest.


class Capture:
    def __init__(
        self, fd: int, number: int, journal: JournalClient, on_line: OnLine | None
    ) -> None:
        os.set_blocking(fd, False)
        self._fd = fd
        self._number = number
        self._journal = journal
        self._tail = bytearray()
        self._saving = False
        self._on_line = on_line
        self._line = b""  # One that has yet to end.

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
        if self._line:
            self._hand_on(b"\n")

    def _read(self) -> bool:
        """False at the end of the stream."""
        with contextlib.suppress(BlockingIOError):
            if not (data := os.read(self._fd, limits.OUTPUT_BYTES)):
                return False
            self._tail += data
            del self._tail[: -limits.OUTPUT_BYTES]
            self._hand_on(data)
        return True

    def _hand_on(self, data: bytes) -> None:
        if self._on_line is None:
            return
        *lines, self._line = (self._line + data).split(b"\n")
        if len(self._line) > _LINE_BYTES:
            lines, self._line = [*lines, self._line], b""
        size = _LINE_BYTES
        parts = [line[at : at + size] for line in lines for at in range(0, len(line), size)]
        for part in parts[:_LINES_AT_ONCE]:
            self._on_line(part.decode(errors="backslashreplace"))
        if len(parts) > _LINES_AT_ONCE:
            self._on_line(
                f"[{len(parts) - _LINES_AT_ONCE:,} more lines came too fast for this log]"
            )

    def _save(self) -> None:
        if self._tail:
            self._saving = True
            self._journal.send(Output(self._number, bytes(self._tail)), self._saved)
            self._tail.clear()

    def _saved(self, _: Reply) -> None:
        self._saving = False
