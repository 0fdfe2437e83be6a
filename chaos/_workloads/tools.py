"""One tool for each guarantee. All report to the witness, and all are slow enough to be hit."""

from __future__ import annotations

import os
import random
import secrets
import time
from collections.abc import Iterator
from dataclasses import dataclass

import trio

from actors import Done, idempotency_key, tool
from chaos._common import witness
from chaos._common.history import Guarantee, Note

_MAX_PAUSE_S = 0.02


@dataclass(frozen=True)
class Call:
    """The argument of every tool: `key` names the step within its run, and `n` is its operand."""

    witness: str
    run: str
    key: str
    n: int


def amount(receipt: str) -> int:
    """The predictable half of what a tool returns: twice its operand, plus one."""
    return int(receipt.partition("/")[0])


def _act(call: Call, guarantee: Guarantee, receipt: str) -> Iterator[float]:
    """Note the effect in the witness, and yield a pause before and after it for kills to hit."""
    who = (call.run, call.key, os.getpid())
    witness.write_note(call.witness, Note("began", *who, "", guarantee, idempotency_key()))
    yield random.uniform(0, _MAX_PAUSE_S)
    witness.write_note(call.witness, Note("effect", *who, receipt, guarantee))
    yield random.uniform(0, _MAX_PAUSE_S)


def _receipt(call: Call) -> str:
    """The random half differs on each try, so a repeat cannot pass for the original."""
    return f"{2 * call.n + 1}/{secrets.token_hex(6)}"


def _act_blocking(call: Call, guarantee: Guarantee) -> str:
    receipt = _receipt(call)
    for pause_s in _act(call, guarantee, receipt):
        time.sleep(pause_s)
    return receipt


async def _act_async(call: Call, guarantee: Guarantee) -> str:
    receipt = _receipt(call)
    for pause_s in _act(call, guarantee, receipt):
        await trio.sleep(pause_s)
    return receipt


def _ask_witness(call: Call) -> Done[str] | None:
    note = witness.effect(call.witness, call.run, call.key)
    return None if note is None else Done(note.value)


@tool
def send(call: Call) -> str:
    return _act_blocking(call, "at_most_once")


@tool
async def post(call: Call) -> str:
    return await _act_async(call, "at_most_once")


@tool(reconcile=_ask_witness)
def charge(call: Call) -> str:
    return _act_blocking(call, "reconciled")


@tool(idempotent=True)
def compute(call: Call) -> str:
    return _act_blocking(call, "idempotent")


@tool(idempotent=True)
async def fetch(call: Call) -> str:
    return await _act_async(call, "idempotent")


GUARANTEES: dict[str, Guarantee] = {
    "send": "at_most_once",
    "post": "at_most_once",
    "charge": "reconciled",
    "compute": "idempotent",
    "fetch": "idempotent",
}
