"""How a workload uses its context, so that the witness hears of everything it does."""

from __future__ import annotations

import os
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from chaos._common import witness
from chaos._common.history import Note, NoteKind
from chaos._workloads.tools import Call, amount

if TYPE_CHECKING:
    from actors import Actor, Child, Context, Tool


@dataclass(frozen=True)
class Letter:
    """A message between workloads. A sender numbers its letters to each receiver from 0."""

    sender: str
    number: int
    n: int = 0


@dataclass(frozen=True)
class Probe:
    """Makes steps, and tells the witness each value that the actor is handed."""

    witness: str
    run: str

    def note(self, kind: NoteKind, key: object, value: object = "", peer: str = "") -> None:
        note = Note(kind, self.run, str(key), os.getpid(), str(value), peer=peer)
        witness.write_note(self.witness, note)

    def saw(self, key: str, value: object) -> None:
        self.note("seen", key, value)

    async def step(self, ctx: Context, tool: Tool[..., Any], key: str, n: int) -> int:
        receipt = await ctx.call(tool, Call(self.witness, self.run, key, n))
        self.saw(key, receipt)
        return amount(receipt)

    async def map(self, ctx: Context, tool: Tool[..., Any], key: str, ns: list[int]) -> list[int]:
        calls = [Call(self.witness, self.run, f"{key}{i}", n) for i, n in enumerate(ns)]
        receipts = await ctx.map(tool, calls, limit=3)
        for call, receipt in zip(calls, receipts, strict=True):
            self.saw(call.key, receipt)
        return [amount(receipt) for receipt in receipts]

    def branch(self, key: str, n: int, *tools: Tool[..., Any]) -> Callable[..., Awaitable[int]]:
        """A branch that passes `n` through each tool in turn."""

        async def steps(ctx: Context) -> int:
            value = n
            for i, tool in enumerate(tools):
                value = await self.step(ctx, tool, f"{key}{i}", value)
            return value

        return steps

    async def sleep(self, ctx: Context, key: str, seconds: float) -> None:
        self.note("armed", key, time.time() + seconds)
        await ctx.sleep(seconds)
        self.note("fired", key, time.time())

    def sent(self, receiver: str, letter: Letter) -> None:
        self.note("sent", letter.number, peer=receiver)

    def received(self, slot: int, letter: Letter) -> None:
        self.note("received", slot, letter.number, peer=letter.sender)

    async def receive(self, ctx: Context, slot: int, timeout_s: float | None) -> Letter | None:
        """The run's receive number `slot`. None if it timed out."""
        key = f"receive{slot}"
        if timeout_s is not None:
            self.note("armed", key, time.time() + timeout_s)
        try:
            letter: Letter = await ctx.receive(Letter, timeout=timeout_s)
        except TimeoutError:
            self.note("fired", key, time.time())
            self.note("received", slot)
            return None
        self.received(slot, letter)
        return letter

    async def spawn(
        self, ctx: Context, actor: Actor[int], key: str, n: int, id: str | None = None
    ) -> Child[int]:
        input = {"witness": self.witness, "parent": self.run, "key": key, "n": n}
        child = await ctx.spawn(actor, input, id=id)
        self.note("spawned", key, peer=child.id)
        return child


def born(ctx: Context, witness: str, parent: str, key: str) -> Probe:
    """The probe of a child, which first says whose spawn it came from."""
    probe = Probe(witness, ctx.id)
    probe.note("born", key, peer=parent)
    return probe


def after(steps: int, n: int) -> int:
    """What `n` becomes when it passes through that many tools."""
    return ((n + 1) << steps) - 1


def keys(count: int, *prefixes: str) -> list[str]:
    return [f"{prefix}{i}" for prefix in prefixes for i in range(count)]
