"""The smallest actors on which the planted bugs show."""

import itertools
import os

import trio

from actors import Context, actor, tool
from chaos._common import witness
from chaos._common.history import Note
from chaos._common.processes import wait_until
from chaos._workloads.probe import Letter, Probe
from chaos._workloads.tools import Call, charge, fetch, send


@actor
async def errand(ctx: Context, witness: str, n: int) -> int:
    return await Probe(witness, ctx.id).branch("step", n, fetch, send, charge)(ctx)


@actor
async def memo(ctx: Context, witness: str, n: int) -> int:
    """Writes itself one letter, and then empties its mailbox."""
    probe, letter, slots = Probe(witness, ctx.id), Letter(ctx.id, 0), itertools.count()
    await ctx.send(ctx.id, letter)
    probe.sent(ctx.id, letter)
    while await probe.receive(ctx, next(slots), 0.01):
        pass
    return n


@tool(idempotent=True)
async def build(call: Call) -> str:
    """Leaves the work to a process of its own."""
    receipt = f"{2 * call.n + 1}/built"
    if not (pid := os.fork()):
        try:
            os.closerange(3, 1024)
            _outlast_first_try(call, receipt)
        finally:
            os._exit(0)
    await trio.to_thread.run_sync(os.waitpid, pid, 0)
    return receipt


def _outlast_first_try(call: Call, receipt: str) -> None:
    who = (call.run, call.key, os.getpid())
    witness.write_note(call.witness, Note("began", *who, "", "idempotent"))
    wait_until(
        lambda: sum(x.kind == "began" for x in witness.read_notes(call.witness)) > 1, 60, 0.02
    )
    witness.write_note(call.witness, Note("effect", *who, receipt, "idempotent"))


@actor
async def builder(ctx: Context, witness: str, n: int) -> int:
    return await Probe(witness, ctx.id).branch("step", n, build)(ctx)
