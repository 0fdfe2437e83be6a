"""What generated programs are built from: tools with effects, typed values, and `Watch`."""

from __future__ import annotations

import asyncio
import os
import time
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, Self, TypeVar

import sniffio
import trio

from actors import Context, Done, OutcomeUnknown, Request, actor, idempotency_key, tool
from actors._billing.amounts import Price, Usage
from actors._engine.model_call import report_text
from chaos._programs.ledger import CUT, Ledger

__all__ = [
    "Broken", "Laps", "Letter", "Order", "Watch", "act_async", "act_asyncio", "act_sync",
    "ask_model", "deployed", "in_tasks", "look_up", "talk", "unless_failed",
]  # fmt: skip

T = TypeVar("T")

ledger = Ledger(os.devnull)  # Whoever runs a program sets it.
_HANG_S = 3600
_REPLY_TOKENS = 10


class Broken(Exception):
    pass


@dataclass
class Order:
    tag: str
    seen: list[str] = field(default_factory=list)
    trouble: str = ""
    pause_s: float = 0
    keyed: bool = False


@dataclass
class Paid:
    """It has the fields of `Declined`, so only a stored class can tell the two apart."""

    receipt: tuple[str, int]


@dataclass
class Declined:
    receipt: tuple[str, int]


@dataclass(frozen=True)
class Letter:
    number: int


@dataclass(frozen=True)
class Laps:
    tags: tuple[str, ...] = ()


def checksum(value: object) -> str:
    return f"{zlib.crc32(repr(value).encode()):x}"


class Watch:
    """Tells the ledger, and the scope's list, that a node began and how it ended."""

    def __init__(self, seen: list[str], tag: str) -> None:
        self.tag, self._seen = tag, seen
        self._value: object = None

    def __enter__(self) -> Self:
        self._seen.append(self.tag)
        ledger.observe("began", self.tag, checksum(self._seen))
        return self

    def got(self, value: T) -> T:
        self._value = value
        return value

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if error is None:
            how = f"= {self._value!r}"
        else:
            how = f"! {type(error).__name__}: {error}" if isinstance(error, Exception) else CUT
        self._seen.append(checksum((self.tag, how)))
        ledger.observe("ended", self.tag, how)


def deployed(at: str) -> int:
    """The version of the program. An attempt of the run ``at`` asks once, as it begins."""
    version = ledger.version()
    ledger.observe("loaded", at, str(version))
    return version


# Tools.


def result_of(tag: str, effect: int) -> Paid | Declined:
    """It differs for each effect, so a repeat cannot pass for the original."""
    return (Paid, Declined)[zlib.crc32(tag.encode()) % 2]((tag, effect))


def _act(order: Order, results: list[Paid | Declined]) -> Iterator[float]:
    """One try. It yields each pause, for the tool to take in its own way."""
    tag = order.tag
    if order.keyed:
        ledger.add("key", tag, idempotency_key())
    is_broken = order.trouble == "broken" and not ledger.values("retried")
    trouble = order.trouble if is_broken or not ledger.values("try", tag) else ""
    ledger.add("try", tag, checksum(order.seen))
    order.seen.append("a tool changes only its own copy")
    yield _HANG_S if trouble == "slow" else order.pause_s
    if trouble in ("broken", "flaky"):
        raise Broken(tag)
    results.append(result_of(tag, len(ledger.values("effect", tag)) + 1))
    ledger.add("effect", tag, repr(results[0]))
    yield _HANG_S if trouble == "late" else order.pause_s
    if trouble == "unknown":
        raise OutcomeUnknown(tag)


async def _pause(seconds: float) -> None:
    on_trio = sniffio.current_async_library() == "trio"
    await (trio.sleep(seconds) if on_trio else asyncio.sleep(seconds))


@tool
async def act_async(order: Order) -> Paid | Declined:
    for pause_s in _act(order, results := list[Paid | Declined]()):
        await _pause(pause_s)
    return results[0]


@tool(asyncio=True)
async def act_asyncio(order: Order) -> Paid | Declined:
    for pause_s in _act(order, results := list[Paid | Declined]()):
        await asyncio.sleep(pause_s)
    return results[0]


@tool
def act_sync(order: Order) -> Paid | Declined:
    for pause_s in _act(order, results := list[Paid | Declined]()):
        if not trio.lowlevel.in_trio_task():  # A simulation gives it no thread to block.
            time.sleep(pause_s)
    return results[0]


def look_up(order: Order) -> Done[Paid | Declined] | None:
    effects = len(ledger.values("effect", order.tag))
    return Done(result_of(order.tag, effects)) if effects else None


async def ask_model(ctx: Context, tag: str) -> Any:
    """Each reply differs from the last, and uses all the tokens that it may."""

    async def reply(max_tokens: int) -> str:
        ledger.add("billed", tag, max_tokens)
        for piece in (text := f"reply {len(ledger.values('billed', tag))} is whole").partition(
            " is"
        ):
            report_text(piece)
            await _pause(0.07)
        return text

    return await ctx.model_call(
        tag, reply, model="own", max_input_tokens=0, max_tokens=_REPLY_TOKENS, price=Price(1, 1),
        usage=lambda _: Usage(output_tokens=_REPLY_TOKENS),
    )  # fmt: skip


async def in_tasks(ctx: Context, tag: str, *branches: Any) -> list[Any]:
    """What `ctx.gather` does, in asyncio's own terms."""
    with ctx.scope(tag):
        ends = await asyncio.gather(*(branch(ctx) for branch in branches), return_exceptions=True)
    return unless_failed(ends)


def unless_failed(ends: list[Any]) -> list[Any]:
    for error in (end for end in ends if isinstance(end, BaseException)):
        raise error
    return ends


# Messages between runs.


@actor
async def server(ctx: Context, serves: str) -> list[int]:
    """Keeps the numbers of its letters, and gives them to whoever asks."""

    async def serve(ctx: Context, numbers: list[int]) -> list[int] | Done[list[int]]:
        message = await ctx.receive(Letter | None)
        if isinstance(message, Request):
            await ctx.reply(message, numbers)
            return numbers
        return [*numbers, message.number] if message else Done(numbers)

    return await ctx.iterate(serve, [])


async def talk(ctx: Context, tag: str, rounds: int) -> list[Any]:
    child, answers = await ctx.spawn(server, {"serves": tag}), []
    for first in range(0, 2 * rounds, 2):
        await ctx.send(child.id, Letter(first))
        await ctx.send(child.id, Letter(first + 1))
        answers.append(await ctx.ask(child.id, None))
    await ctx.send(child.id, None)
    return [*answers, await child.result()]
