"""A replay that never goes live, for ``perdure check``.

Every tool, hook, model call and MCP server waits until replay is over, and here it never is. So the
code runs through its history and on to its first new step, where the verdict is taken.
"""

from __future__ import annotations

from collections.abc import Callable
from types import ModuleType

import trio

from actors._engine.engine import Engine
from actors._engine.history import History
from actors._engine.host import Host
from actors._journal.core.commands import Append
from actors._journal.core.events import Event, Run
from actors._journal.core.replies import FromJournal
from actors._journal.process.client import JournalClient
from actors._spawner.entry import play
from actors._wire.channel import Channel
from actors._wire.link import Link


async def verdict_of(module: ModuleType | Event, engine: Engine) -> Event:
    """The event that would end a dry engine's attempt."""
    last = await play(module, engine)
    verdict = last if isinstance(last, Event) else Event("run_resumed")
    verdict.step = engine.diverged_at
    return verdict


async def replay(
    module: ModuleType | Event, run: Run, pipe: int, wind_up: Callable[[], None] | None
) -> None:
    """Send the event that would end the attempt down the pipe, as the verdict.

    Whoever asked then ends this process, so ``wind_up`` first clears away what the import made.
    """
    journal = JournalClient()
    async with trio.open_nursery() as nursery:
        nursery.start_soon(journal.serve, Link(Channel(pipe, FromJournal)))
        history = History(await journal.read(run.number))
        verdict = await verdict_of(module, Engine(run, history, journal, Host(), nursery, dry=True))
        if wind_up:
            wind_up()
        await journal.ask(Append(run.number, run.attempt, verdict))
