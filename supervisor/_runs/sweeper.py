"""Shares each pass over the process table among all the attempts that have ended."""

from __future__ import annotations

import trio

from actors._common.backoff import doubling_s
from actors._journal.core.events import Run
from actors._journal.process import sweep

_LEISURE_S = 0.25


class Sweeper:
    def __init__(self, store: str) -> None:
        self._store = store
        self._pending: dict[trio.Event, Run] = {}
        self._work = trio.Event()
        self._hurry = trio.Event()

    async def sweep(self, run: Run, *, urgent: bool) -> None:
        """Returns when the run's latest attempt has no process left."""
        done = trio.Event()
        self._pending[done] = run
        self._work.set()
        if urgent:
            self.hurry()
        await done.wait()

    def hurry(self) -> None:
        self._hurry.set()

    async def run(self) -> None:
        passes = 0
        while True:
            await self._work.wait()
            with trio.move_on_after(_LEISURE_S):
                await self._hurry.wait()
            left = sweep.sweep(self._store, self._pending.values())
            for done in [done for done, run in self._pending.items() if run.number not in left]:
                del self._pending[done]
                done.set()
            if left:  # They were only just killed, and may have forked meanwhile.
                passes += 1
                await trio.sleep(doubling_s(passes, 0.001, _LEISURE_S))
            else:
                self._work, self._hurry, passes = trio.Event(), trio.Event(), 0
