"""The workloads that misbehave: they leave descendants, crash, hang, and edit their own code."""

from __future__ import annotations

import fcntl
import os
import subprocess
import time
from pathlib import Path
from typing import Any

import trio

from actors import Context, Tool, actor, tool
from chaos._common.history import Expected
from chaos._common.witness import read_notes, scratch_path
from chaos._workloads.probe import Probe, after, keys
from chaos._workloads.tools import Call, charge, compute, fetch, post, send

_LITTERS = 3
_DYING_S = 0.5  # A process that was sent SIGKILL may keep its descriptors for a moment.
_HANG_S = 600

_SOURCE = """\
from actors import Context, actor
from chaos._workloads import hazards, tools

@actor
async def edited(ctx: Context, witness: str, n: int) -> int:
    return await hazards.edit_midway(ctx, witness, n, __file__, tools.{first})
"""
_ORIGINAL, _EDITED = _SOURCE.format(first="fetch"), _SOURCE.format(first="compute")


def _first_time(call: Call) -> bool:
    """Also tells the witness that this process is about to end by its own doing."""
    notes = read_notes(call.witness, call.run)
    if any(note.kind == "crashed" and note.key == call.key for note in notes):
        return False
    Probe(call.witness, call.run).note("crashed", call.key)
    return True


@tool(idempotent=True)
def crash(call: Call) -> None:
    if _first_time(call):
        os._exit(1)


@tool(idempotent=True, timeout=1, retries=20)
def hang(call: Call) -> None:
    if _first_time(call):
        time.sleep(_HANG_S)


@actor
async def vandal(ctx: Context, witness: str, n: int) -> int:
    probe = Probe(witness, ctx.id)
    for i, harm in enumerate((crash, hang)):
        n = await probe.step(ctx, send, f"before{i}", n)
        await ctx.call(harm, Call(witness, ctx.id, f"harm{i}", n))
    return await probe.step(ctx, charge, "after", n)


def expect_vandal(n: int) -> Expected:
    return Expected([after(3, n)], [*keys(2, "before"), "after"])


def _lock_of(witness: str, run: str) -> Path:
    return scratch_path(witness, f"{run}.lock")


@tool(idempotent=True)
def leave_descendant(call: Call) -> None:
    """It has a session of its own, and holds the run's lock for as long as it lives."""
    with open(_lock_of(call.witness, call.run), "a") as lock:
        fcntl.flock(lock, fcntl.LOCK_SH)
        subprocess.Popen(["sleep", str(_HANG_S)], stdout=lock, stderr=lock, start_new_session=True)


async def _descendants_are_dead(witness: str, run: str) -> bool:
    with open(_lock_of(witness, run), "a") as lock, trio.move_on_after(_DYING_S):
        while True:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                return True
            except BlockingIOError:
                await trio.sleep(_DYING_S / 50)
    return False


@actor
async def litter(ctx: Context, witness: str, n: int) -> int:
    probe = Probe(witness, ctx.id)
    if not await _descendants_are_dead(witness, ctx.id):
        probe.note("outlived", "descendant")
    for i in range(_LITTERS):
        await ctx.call(leave_descendant, Call(witness, ctx.id, f"descendant{i}", n))
        n = await probe.step(ctx, post, f"work{i}", n)
        await ctx.call(crash, Call(witness, ctx.id, "crash", n))
    return n


def expect_litter(n: int) -> Expected:
    return Expected([after(_LITTERS, n)], keys(_LITTERS, "work"))


def _replace(path: Path, text: str) -> None:
    draft = path.with_suffix(".draft")
    draft.write_text(text)
    draft.replace(path)


def write_original(witness: str, run: str) -> str:
    """Give the run a source file of its own, or revert the edit to it. Returns the target."""
    _replace(path := scratch_path(witness, f"{run}.py"), _ORIGINAL)
    return f"{path}:edited"


@tool(idempotent=True)
def edit_and_crash(call: Call, file: str) -> None:
    reverted = any(x.kind == "diverged" and x.peer == call.run for x in read_notes(call.witness))
    if not reverted and Path(file).read_text() == _ORIGINAL:
        Probe(call.witness, call.run).note("crashed", call.key)
        _replace(Path(file), _EDITED)
        os._exit(1)


async def edit_midway(ctx: Context, witness: str, n: int, file: str, first: Tool[..., Any]) -> int:
    probe = Probe(witness, ctx.id)
    n = await probe.branch("before", n, first, send)(ctx)
    await ctx.call(edit_and_crash, Call(witness, ctx.id, "edit", n), file)
    return await probe.branch("after", n, post, compute)(ctx)


def expect_edited(n: int) -> Expected:
    return Expected([after(4, n)], keys(2, "before", "after"), diverges_at=fetch.__name__)
