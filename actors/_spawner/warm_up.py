"""What a spawner does so that each child writes to fewer shared pages.

Those copies are most of what an actor costs, in time and in memory: without this, an actor holds
6.9 MiB in place of 4.4.
"""

from __future__ import annotations

import gc
import importlib
import socket
import sys
from typing import Any

import trio

from actors._api.actor import Actor, actor
from actors._api.tool import Tool, tool
from actors._common import crash_points
from actors._context import Context
from actors._engine.engine import Engine
from actors._engine.history import History
from actors._engine.host import Host
from actors._journal.core import commands as c
from actors._journal.core import replies
from actors._journal.core.events import App, Code, Event, Run
from actors._journal.process.client import JournalClient
from actors._spawner.entry import play
from actors._values.inputs import encode_input
from actors._wire.channel import Channel
from actors._wire.link import Link

# The interpreter rewrites a function's bytecode during its first several calls.
THOROUGH = 9


@tool(idempotent=True)
async def _echo(text: str) -> str:
    return text


@actor
async def _echo_twice(ctx: Context, text: str) -> str:
    return await ctx.call(_echo, await ctx.call(_echo, text))


async def _play() -> None:
    """An attempt of two steps, against a journal that agrees to everything and stores nothing."""
    ours, theirs = socket.socketpair()
    journal, far = JournalClient(), Link[c.Request](Channel(theirs, c.Request))
    journal.wait_briefly = lambda: None  # type: ignore[method-assign]
    run = Run(
        user="",
        id="",
        actor="_echo_twice",
        code=Code(App("", (), ""), "_echo_twice"),
        seed="",
        nonce="",
    )
    started = Event("run_started", value=encode_input({"text": ""}).data)

    async def agree() -> None:
        async for request in far:
            is_read = isinstance(request.command, c.Read)
            far.post(
                replies.EventPage(request.op, [started], 0)
                if is_read
                else replies.Stored(request.op, 0)
            )

    async with trio.open_nursery() as nursery:
        nursery.start_soon(agree)
        nursery.start_soon(journal.serve, Link(Channel(ours, replies.FromJournal)))
        engine = Engine(run, History(await journal.read(0)), journal, Host(), nursery)
        await play(sys.modules[__name__], engine)
        nursery.cancel_scope.cancel()
    far.close()


def warm_up(names: dict[str, Any], runs: int) -> None:
    """``names`` are the app's globals."""
    armed, crash_points.ARMED = crash_points.ARMED, ""
    for _ in range(runs):
        trio.run(_play)
    crash_points.ARMED = armed
    for each in list(names.values()):  # Fill their cached properties before any fork.
        if type(each) in (Tool, Actor):
            getattr(each, "_flaw" if type(each) is Tool else "_hints")
        if type(each) is Actor and each._needs_asyncio:
            importlib.import_module("actors._asyncio.body")
    gc.collect(1)
