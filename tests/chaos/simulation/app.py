"""The actors of the contract suite. A ledger is a file in which tools note that they really ran."""

from dataclasses import dataclass

import trio

from actors import Context, Done, OutcomeUnknown, Request, RunFailed, ToolError, actor, tool


@dataclass
class Receipt:
    order: int
    lines: tuple[str, ...]


def note(ledger, line):
    """Returns how many times the ledger now holds the line."""
    with open(ledger, "a+") as file:
        file.write(f"{line}\n")
        file.seek(0)
        return file.read().splitlines().count(line)


@tool
def write(ledger: str, line: str) -> str:
    note(ledger, line)
    return line


@tool(idempotent=True)
def double(number: int) -> int:
    return 2 * number


@tool(idempotent=True, retries=2)
def flaky(ledger: str, failures: int) -> int:
    if (tries := note(ledger, "try")) <= failures:
        raise ConnectionError(f"try {tries}")
    return tries


@tool(idempotent=True, timeout=0.05)
async def hang() -> None:
    await trio.sleep_forever()


@tool
def charge(ledger: str) -> str:
    if note(ledger, "charge") == 1:
        raise OutcomeUnknown("the line went dead")
    return "charged"


@tool
async def stay(ledger: str) -> None:
    note(ledger, "in")
    await trio.sleep(0.2)
    note(ledger, "out")


@tool(approval=True)
def refund(ledger: str, order: int) -> str:
    note(ledger, f"refund {order}")
    return "refunded"


@actor
async def receipt(ctx: Context, ledger: str, order: int) -> Receipt:
    ctx.log("begun")
    first = await ctx.call(write, ledger, "a")
    await ctx.sleep(0.01)
    return Receipt(order, (first, await ctx.call(write, ledger, "b")))


@actor
async def parallel(ctx: Context) -> list:
    async def quick(ctx):
        return await ctx.call(double, 5)

    async def slow(ctx):
        await ctx.sleep(3600)

    return [
        await ctx.map(double, [1, 2, 3]),
        await ctx.gather(quick, quick),
        await ctx.race(slow, quick),
    ]


@actor
async def failing(ctx: Context) -> None:
    raise ValueError("no stock")


@actor
async def calling(ctx: Context, name: str, args: list) -> object:
    tools = {"flaky": flaky, "hang": hang, "charge": charge, "refund": refund}
    tools["reconciled"] = charge.options(reconcile=lambda ledger: Done("found"))
    try:
        return await ctx.call(tools[name], *args)
    except ToolError as error:
        return [error.type_name, error.message]


@actor
async def counter(ctx: Context) -> int:
    async def serve(ctx: Context, total: int) -> int | Done[int]:
        message = await ctx.receive()
        if isinstance(message, Request):
            await ctx.reply(message, total)
            return total
        return Done(total) if message == "stop" else total + message

    return await ctx.iterate(serve, 0)


@actor
async def impatient(ctx: Context) -> str:
    try:
        return await ctx.receive(timeout=0.05)
    except TimeoutError:
        return "nothing came"


@actor
async def shop(ctx: Context) -> list[int]:
    till = await ctx.spawn(counter)
    await ctx.send(till.id, 5)
    so_far = await ctx.ask(till.id, "total?")
    await ctx.send(till.id, 2)
    await ctx.send(till.id, "stop")
    return [so_far, await till.result()]


@actor
async def family(ctx: Context, ledger: str) -> list:
    good = await ctx.spawn(receipt, {"ledger": ledger, "order": 7})
    bad = await ctx.spawn(failing)
    try:
        await bad.result()
    except RunFailed as failure:
        return [type(await good.result()).__name__, failure.id, (await ctx.monitor(bad.id)).status]


@actor
async def guardian(ctx: Context) -> int:
    return await (await ctx.spawn(counter, id="ward")).result()


@actor(name="order")
async def order(ctx: Context, ledger: str) -> str:
    await ctx.call(write, ledger, "reserve")
    return await ctx.call(refund, ledger, 1)


@actor(name="order")
async def edited_order(ctx: Context, ledger: str) -> str:
    await ctx.call(write, ledger, "ship")
    return await ctx.call(refund, ledger, 1)


@actor
async def visit(ctx: Context, ledger: str) -> None:
    await ctx.call(stay, ledger)
