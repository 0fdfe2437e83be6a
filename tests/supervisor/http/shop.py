"""The app that the daemon of these tests serves."""

import datetime as dt
import os
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

import pydantic

from actors import Context, Done, OutcomeUnknown, actor, tool


class Order(pydantic.BaseModel):
    item: str
    count: int = pydantic.Field(1, gt=0)

    @pydantic.field_validator("item")
    @classmethod
    def in_stock(cls, item):
        if item == "unicorn":
            raise ValueError("there are none")
        return item


@dataclass
class Receipt:
    items: tuple[str, ...]
    total: Decimal


@tool(approval=True)
def refund(cents: int) -> int:
    return cents


@tool
def wire() -> str:
    raise OutcomeUnknown("the line went dead")


@actor
async def buy(ctx: Context, order: Order, note: str = "") -> Receipt:
    return Receipt((order.item,) * order.count, Decimal("1.10") * order.count)


@actor
async def echo(ctx: Context, value: Any = None) -> Any:
    return value


@actor
async def listen(ctx: Context) -> list[Any]:
    heard = []
    while (message := await ctx.receive()) != "end":
        ctx.emit(message)
        heard.append(message)
    return heard


@actor
async def count(ctx: Context, to: int) -> int:
    async def once(ctx, n):
        return Done(n) if n == to else n + 1

    return await ctx.iterate(once, 0)


@actor
async def refunder(ctx: Context) -> int:
    return await ctx.call(refund, 900)


@actor
async def payer(ctx: Context) -> str:
    return await ctx.call(wire)


@actor
async def broken(ctx: Context) -> None:
    raise ValueError("no luck")


@actor
async def parent(ctx: Context) -> Any:
    return await (await ctx.spawn(echo, {"value": dt.date(2030, 1, 2)})).result()


@actor
async def secret(ctx: Context) -> pydantic.SecretStr:
    return pydantic.SecretStr("hunter2")


@actor
async def surroundings(ctx: Context) -> str:
    return repr(os.environ)


@actor
async def batch(ctx: Context) -> list[str]:
    return [type(end).__name__ for end in await ctx.map(broken, [{}] * 2, return_exceptions=True)]
