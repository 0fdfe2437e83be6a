"""Sending the text of unfinished replies to the journal, for readers of the run's stream."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

import trio

from actors._common.text import well_formed
from actors._engine.recorder import Recorder
from actors._journal.core.commands import Write
from actors._journal.core.events import Run
from actors._journal.core.replies import Written

_GATHER_S = 0.01  # A reply that is quicker than this costs no write.
_UNFOLLOWED_S = 0.2  # Between writes, for a run whose stream nobody has read.


class Pieces:
    """One write is under way at a time, and what arrives meanwhile makes up the next. So a slow
    journal gets fewer and larger pieces, and the model's reply never waits for it."""

    def __init__(self, run: Run, recorder: Recorder, nursery: trio.Nursery) -> None:
        self._run, self._recorder, self._nursery = run, recorder, nursery
        self._unsent: dict[str, list[str]] = {}
        self._sent_bytes: dict[str, int] = {}  # Of each open call.
        self._sending = False

    @contextlib.contextmanager
    def writing(self, step: str) -> Iterator[None]:
        """Around a model call. What is unsent at its end is dropped, since its outcome has it all."""
        self._sent_bytes[step] = 0
        try:
            yield
        finally:
            del self._sent_bytes[step]
            self._unsent.pop(step, None)

    def add(self, step: str, text: str) -> None:
        if text and step in self._sent_bytes:
            self._unsent.setdefault(step, []).append(text)
            if not self._sending:
                self._sending = True
                self._nursery.start_soon(self._write)

    async def _write(self) -> None:
        await trio.sleep(_GATHER_S)
        while self._unsent:
            write = Write(self._run.number, self._run.attempt, self._take())
            reply = await self._recorder.ask(write, alone=False)
            followed = isinstance(reply, Written) and reply.followed
            await trio.sleep(_GATHER_S if followed else _UNFOLLOWED_S)
        self._sending = False

    def _take(self) -> list[tuple[str, int, bytes]]:
        unsent, self._unsent = self._unsent, {}
        pieces = []
        for step, parts in unsent.items():
            text = well_formed("".join(parts)).encode()
            pieces.append((step, self._sent_bytes[step], text))
            self._sent_bytes[step] += len(text)
        return pieces
