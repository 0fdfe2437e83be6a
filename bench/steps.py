"""Durable steps a second in one run, against bare SQLite commits on the same disk."""

from __future__ import annotations

import contextlib
import sqlite3
import time
from pathlib import Path

from actors import Context, actor, tool
from bench.figure import Figure
from supervisor.api import run

STEPS = 3000
RESULT_BYTES = 200
TARGET_RATIO = 0.35


def payload(i: int) -> str:
    return str(i).zfill(RESULT_BYTES)


@tool(idempotent=True)
def sync_tool(i: int) -> str:
    return payload(i)


@tool(idempotent=True)
async def async_tool(i: int) -> str:
    return payload(i)


@actor
async def stepper(ctx: Context, kind: str, steps: int) -> float:
    """Steps a second. Reading the clock here is safe only because this run is never replayed."""
    started = time.perf_counter()
    for i in range(steps):
        if kind == "sync":
            await ctx.call(sync_tool, i)
        else:
            await ctx.call(async_tool, i)
    return steps / (time.perf_counter() - started)


def commits_per_s(path: Path, commits: int) -> float:
    """The ceiling: one process, one row a transaction, as durable as the journal."""
    with contextlib.closing(sqlite3.connect(path, isolation_level=None)) as db:
        db.execute("PRAGMA journal_mode=WAL")
        db.execute("PRAGMA synchronous=FULL")
        db.execute("CREATE TABLE events (seq INTEGER PRIMARY KEY, value TEXT)")
        started = time.perf_counter()
        for i in range(commits):
            db.execute("INSERT INTO events VALUES (?, ?)", (i, payload(i)))
        return commits / (time.perf_counter() - started)


def measure(folder: Path, steps: int = STEPS) -> list[Figure]:
    figures = []
    for kind in ("sync", "async"):
        # A disk's speed drifts, so the ceiling is taken on both sides of each run.
        before = commits_per_s(folder / f"{kind}-before.db", steps)
        rate = run(stepper, {"kind": kind, "steps": steps}, store=str(folder / f"{kind}.db"))
        bare = (before + commits_per_s(folder / f"{kind}-after.db", steps)) / 2
        figures += [
            Figure(f"{kind} tool", rate, "steps/s"),
            Figure(f"{kind} tool: bare SQLite", bare, "commits/s"),
            Figure(f"{kind} tool: ratio", rate / bare, "", at_least=TARGET_RATIO),
        ]
    return figures
