"""Typed values, patches, races, children and a fork, as the format 1 fixtures hold them.

Its steps and classes must stay as they are, or those runs diverge.
"""

import dataclasses
import datetime as dt
import decimal
import enum
import time
from pathlib import Path

import msgspec
import pydantic

from actors import Context, Done, actor, idempotency_key, tool

HERE = Path(__file__).parent
MAKING = (HERE / "making").exists()


class Size(enum.Enum):
    SMALL = "s"
    LARGE = "l"


@dataclasses.dataclass
class Item:
    name: str
    size: Size = Size.SMALL
    tags: tuple[str, ...] = ()


class Order(pydantic.BaseModel):
    items: list[Item]
    total: decimal.Decimal
    placed: dt.date
    remark: str | None = None


class Parcel(msgspec.Struct, rename="camel"):
    weight_kg: float
    label: bytes = b"\0"


ITEM = Item("tea", Size.LARGE, ("green",))
ORDER = Order(items=[ITEM], total=decimal.Decimal("4.50"), placed=dt.date(2026, 1, 2))
PARCEL = Parcel(0.25)
GOODS = {"item": ITEM, "order": ORDER, "parcel": PARCEL}


def note(line):
    with open(HERE / "ledger", "a") as ledger:
        ledger.write(f"{line} {idempotency_key()}\n")


@tool
def stamp(line: str) -> str:
    note(line)
    return line


@tool
def pack(item: Item, order: Order, parcel: Parcel) -> tuple[Item, Order, Parcel]:
    note("pack")
    return item, order, parcel


@tool(idempotent=True)
def reorder(order: Order) -> Order:
    note("reorder")
    return order


@tool(approval=True)
def refund(item: Item, order: Order, parcel: Parcel) -> str:
    note("refund")
    return repr((item, order, parcel))


@tool(idempotent=True)
def charge(order: Order) -> str:
    note("charge")
    while MAKING:
        time.sleep(0.1)
    return "charged"


@actor
async def typed(ctx: Context, item: Item, order: Order, parcel: Parcel) -> list[str]:
    async def take_all():
        return tuple([await ctx.receive(kind) for kind in (Item, Order, Parcel)])

    packed = await ctx.call(pack, item, order, parcel=parcel)
    again = await ctx.call(reorder, order)
    taken = await take_all()  # Before the fixture was made. The next three were left unread.
    refunded = await ctx.call(refund, *packed)
    seen = [(item, order, parcel), packed, (item, again, parcel), taken, await take_all()]
    return [*map(repr, seen), refunded]


@actor
async def stateful(ctx: Context, kind: str) -> str:
    async def turn(ctx, state):
        return Done(repr(state)) if await ctx.receive(str) == "stop" else state

    async def item_turn(ctx: Context, state: Item) -> Item | Done[str]:
        return await turn(ctx, state)

    async def order_turn(ctx: Context, state: Order) -> Order | Done[str]:
        return await turn(ctx, state)

    async def parcel_turn(ctx: Context, state: Parcel) -> Parcel | Done[str]:
        return await turn(ctx, state)

    turns = {"item": item_turn, "order": order_turn, "parcel": parcel_turn}
    return await ctx.iterate(turns[kind], GOODS[kind])


@actor
async def charging(ctx: Context) -> str:
    if await ctx.patched("taken"):
        await ctx.call(stamp, "before the charge")
    return await ctx.call(charge, ORDER)


@actor
async def patching(ctx: Context) -> list[bool]:
    late = not MAKING and await ctx.patched("deployed later")
    await ctx.call(stamp, "first")
    taken = await ctx.patched("taken")
    await ctx.call(stamp, await ctx.receive(str))
    return [late, taken]


@actor
async def racing(ctx: Context) -> list[str]:
    async def slow(ctx):
        await ctx.sleep(dt.timedelta(days=36_500))
        return "slow"

    async def quick(ctx):
        return await ctx.call(stamp, "quick")

    async def approved(ctx):
        return await ctx.call(refund, ITEM, ORDER, PARCEL)

    return [await ctx.race(slow, quick), await ctx.race(slow, approved)]


@actor
async def supplier(ctx: Context, order: Order, wait: bool) -> Order:
    if wait:
        await ctx.call(stamp, await ctx.receive(str))
    return order


@actor
async def buyer(ctx: Context) -> list[str]:
    done = await ctx.spawn(supplier, {"order": ORDER, "wait": False}, id="supplied")
    first = await done.result()
    waiting = await ctx.spawn(supplier, {"order": ORDER, "wait": True}, id="supplying")
    return [repr(first), repr(await waiting.result())]
