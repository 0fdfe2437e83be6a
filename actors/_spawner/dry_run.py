"""A replay that never goes live, for ``perdure check``.

Every tool, hook, model call and MCP server waits until replay is over, and here it never is. So the
code runs through its history and on to its first new step, where the verdict is taken.
"""

from __future__ import annotations

import os
import sys
from collections.abc import Callable
from types import ModuleType
from typing import NoReturn

import trio

from actors._engine.engine import Engine, Halt, failure_of
from actors._engine.history import History
from actors._journal.core.commands import Append, Command, FromJournal, Get, Reply, Suspend
from actors._journal.core.events import Event, Run, info
from actors._journal.process.client import JournalClient
from actors._spawner.entry import play
from actors._wire.channel import Channel
from actors._wire.link import Link

_LINGER_S = 1.0  # For code that has used up its history, and then waits on something outside ctx.


class _Nobody:
    watched = crowded = False

    def tell(self, message: object) -> None:
        """There is no supervisor."""

    def die(self, why: str) -> NoReturn:
        print(why, file=sys.stderr)
        os._exit(1)


class _DryEngine(Engine):
    def send(self, command: Command, on_reply: Callable[[Reply], None]) -> None:
        if isinstance(command, Get):
            super().send(command, on_reply)

    def _on_stuck(self) -> None:
        super()._on_stuck()
        self.halt(Halt.DRAIN)

    async def linger(self) -> None:
        while not self.history.consumed:
            await trio.sleep(0.1)
        await trio.sleep(_LINGER_S)
        self.halt(Halt.DRAIN)


async def replay(
    module: ModuleType | Event, run: Run, pipe: int, wind_up: Callable[[], None] | None
) -> None:
    """The verdict goes down the pipe as an event, and whoever asked for it ends this process.

    So ``wind_up``, which clears away what the import made, is called first.
    """
    journal = JournalClient()
    async with trio.open_nursery() as nursery:
        nursery.start_soon(journal.serve, Link(Channel(pipe, FromJournal)))
        history = History(await journal.read(run.number))
        engine = _DryEngine(run, history, journal, _Nobody(), nursery)
        engine.turns.dry = True
        nursery.start_soon(engine.linger)
        verdict = _verdict(await play(module, engine), engine.diverged_at)
        if wind_up:
            wind_up()
        await journal.ask(Append(run.number, run.attempt, verdict))


def _verdict(last: Event | Suspend | None, step: str) -> Event:
    if isinstance(last, Event) and last.kind == "run_parked":
        return Event("verdict", step, info=last.info)
    if isinstance(last, Event) and last.kind == "run_failed":
        failure = failure_of(last)
        detail = f"the code raised {failure} before it took a new step.\n{failure.traceback}"
        return Event("verdict", info=info(reason="failed", detail=detail.rstrip()))
    return Event("verdict")
