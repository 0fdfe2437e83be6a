"""One client of the control socket."""

from __future__ import annotations

import functools
import os
import socket
from typing import TYPE_CHECKING

import trio

from actors._common import linux
from actors._journal.core.rules import Refused
from actors._protocol.messages import Notice
from actors._wire.channel import Channel
from actors._wire.link import Link
from supervisor._control import protocol as p
from supervisor._runs.answers import answer

if TYPE_CHECKING:
    from supervisor._main.supervisor import Supervisor

_UNSENT_NOTICES = 1000
_OTHER_RELEASE = (
    "this store is served by another release of Perdure than this program has loaded; "
    "upgrade Perdure for this program, and start it again"
)


class Connection:
    def __init__(self, supervisor: Supervisor, connection: socket.socket | int) -> None:
        self.link: Link[p.Ask] = Link(Channel(connection, p.Ask))
        self.attached = False  # It has asked for more than a survey, and has not left.
        self._supervisor = supervisor
        self._scheduler = supervisor.scheduler
        self._open: dict[int, trio.CancelScope] = {}
        self._holds: set[tuple[str, str]] = set()
        self._version = 1  # Until the client says otherwise.

    async def serve(self) -> None:
        try:
            async with trio.open_nursery() as nursery:
                async for ask in self.link:
                    self._begin(ask, nursery)
                nursery.cancel_scope.cancel()
        finally:
            self.attached = False
            for name in list(self._holds):
                self._let_go(name)
        self.link.close()

    def notify(self, op: int, notice: Notice) -> None:
        if len(self.link.channel.unsent) < _UNSENT_NOTICES:
            self.link.post(p.Progress(op, notice))

    def _begin(self, ask: p.Ask, nursery: trio.Nursery) -> None:
        """What must happen in the order that the client asked."""
        question = ask.question
        match question:
            case p.Hello():
                self._version = question.version
                return
            case p.Forget():
                self._open.get(question.op, trio.CancelScope()).cancel()
                return
            case p.Leave():
                self.attached = False
                for scope in self._open.values():
                    scope.cancel()
            case p.Survey() | p.Halt() | p.Reload():
                pass
            case _ if self._version != p.VERSION:
                # Every release takes a second welcome for an error that ends the conversation.
                self.link.post(p.Welcome(os.getpid(), error=_OTHER_RELEASE))
                return
            case _:
                self.attached = True
        if (
            isinstance(question, p.Hold)
            and (name := (question.user, question.id)) not in self._holds
        ):
            self._holds.add(name)
            self._scheduler.waiters.holds[name] += 1
        self._open[ask.op] = trio.CancelScope()
        nursery.start_soon(self._attend, ask, self._open[ask.op])

    def _let_go(self, name: tuple[str, str]) -> None:
        if name in self._holds:
            self._holds.remove(name)
            self._scheduler.waiters.holds -= {name: 1}
            self._scheduler.wake()

    async def _attend(self, ask: p.Ask, scope: trio.CancelScope) -> None:
        with scope:
            self.link.post(await self._answer(ask))
        self._open.pop(ask.op, None)

    async def _answer(self, ask: p.Ask) -> p.Answer:
        supervisor, question = self._supervisor, ask.question
        match question:
            case p.Survey():
                trouble = supervisor.journal.trouble
                return p.Answer(ask.op, text=trouble, processes=supervisor.processes())
            case p.Probe():
                trouble = await supervisor.trouble()
                return p.Answer(ask.op, ("stalled", trouble) if trouble else None)
            case p.Leave():
                while len(self._open) > 1:
                    await trio.lowlevel.checkpoint()
                return p.Answer(ask.op, last=await supervisor.see_off())
            case p.Halt():
                supervisor.drain("asked by a client")
                return p.Answer(ask.op, process=linux.identify(os.getpid()))
            case p.Reload():
                try:
                    await supervisor.reload()
                except Refused as refusal:
                    return p.Answer(ask.op, (refusal.code, str(refusal)))
                return p.Answer(ask.op)
            case p.Hello() | p.Hold() | p.Forget():
                return p.Answer(ask.op)
            case p.Wait():
                self._let_go((question.user, question.id))
        return await answer(
            supervisor.services, self._scheduler, question, ask.op,
            resent=ask.resent, on_notice=functools.partial(self.notify, ask.op),
        )  # fmt: skip
