"""What a spawner does so that each child writes to fewer shared pages.

Those copies are most of what an actor costs, in time and in memory.
"""

from __future__ import annotations

import gc
import socket
import sys
from typing import Any

import trio

from actors import _crashpoints as crashpoints
from actors._actor import Actor, actor
from actors._context import Context
from actors._journal import commands as c
from actors._journal.client import JournalClient
from actors._journal.records import App, Code, Event, Run
from actors._runtime.engine import Engine
from actors._runtime.history import History
from actors._runtime.playing import play
from actors._submission import encode_input
from actors._tool import Tool, tool
from actors._wire.channel import Channel
from actors._wire.link import Link

# The interpreter rewrites a function's bytecode during its first several calls.
THOROUGH = 9


class _Nobody:
    watched = crowded = False

    def tell(self, message: object) -> None:
        """There is no supervisor."""

    def die(self, why: str) -> Any:
        raise RuntimeError(why)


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
            far.post(c.Reply(request.op, events=[started]))

    async with trio.open_nursery() as nursery:
        nursery.start_soon(agree)
        nursery.start_soon(journal.serve, Link(Channel(ours, c.FromJournal)))
        engine = Engine(run, History(await journal.read(0)), journal, _Nobody(), nursery)
        await play(sys.modules[__name__], engine)
        nursery.cancel_scope.cancel()
    far.close()


def rehearse(names: dict[str, Any], runs: int) -> None:
    """``names`` are the app's globals."""
    armed, crashpoints.ARMED = crashpoints.ARMED, ""
    for _ in range(runs):
        trio.run(_play)
    crashpoints.ARMED = armed
    for each in list(names.values()):  # Reading these works them out, and keeps the answer.
        if type(each) in (Tool, Actor):
            getattr(each, "_flaw" if type(each) is Tool else "_hints")
    gc.collect(1)
