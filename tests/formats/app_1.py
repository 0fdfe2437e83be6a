"""Runs in every status, as the format 1 fixtures hold them. Its steps must stay as they are."""

import datetime as dt
import os
import signal
import time
from pathlib import Path

from actors import Context, Done, actor, tool
from actors.agent import Agent, Budget, Price

HERE = Path(__file__).parent
MAKING = (HERE / "making").exists()  # The faults happen only while the fixture is made.


def note(line):
    with open(HERE / "ledger", "a") as ledger:
        ledger.write(f"{line}\n")


def crash():
    if MAKING:
        os.kill(os.getpid(), signal.SIGKILL)


@tool
def effect(line: str) -> str:
    """Write a line."""
    note(line)
    return line


@tool
def mail(to: str) -> str:
    note(f"mail {to}")
    crash()
    return "sent"


@tool(approval=True)
def pay(amount: int) -> str:
    note(f"pay {amount}")
    return "paid"


@tool(idempotent=True)
def fragile() -> str:
    crash()
    return "whole"


@tool(idempotent=True)
def slow() -> str:
    note("slow")
    while MAKING:
        time.sleep(0.1)
    return "slow"


@tool(idempotent=True)
def values() -> tuple[bytes, dt.date, int]:
    print("printed")
    return b"\0\xff", dt.date(2026, 1, 2), 1 << 70


@actor
async def plain(ctx: Context, line: str) -> str:
    return await ctx.call(effect, line)


@actor
async def failing(ctx: Context) -> None:
    raise ValueError("no good")


@actor
async def looping(ctx: Context) -> list:
    async def turn(ctx, count):
        await ctx.call(effect, f"turn {count}")
        return count + 1 if count < 2 else Done(await ctx.call(slow))

    stored = await ctx.call(values)
    await ctx.call(effect, str(ctx.uuid()))  # If chance were derived anew, this would diverge.
    return [repr(stored), await ctx.iterate(turn, 0)]


@actor
async def listening(ctx: Context) -> list[str]:
    return [await ctx.receive(str), await ctx.receive(str)]


@actor
async def parent(ctx: Context) -> list[str]:
    return await (await ctx.spawn(listening)).result()


@actor
async def sleeping(ctx: Context) -> str:
    await ctx.sleep(60)
    return "awake"


@actor
async def mailing(ctx: Context) -> str:
    return await ctx.call(mail, "ada")


@actor
async def paying(ctx: Context) -> str:
    return await ctx.call(pay, 5)


@actor
async def crashing(ctx: Context) -> str:
    return await ctx.call(fragile)


@actor
async def changing(ctx: Context) -> str:
    await ctx.call(effect, "edited" if (HERE / "edited").exists() else "original")
    (HERE / "edited").touch()
    crash()
    return "reverted"


agent = Agent(
    "Be brief.",
    model="unlisted",
    tools=[effect],
    price=Price(10, 50),
    max_tokens=1000,
    budget=Budget(max_tokens=5000),
)
