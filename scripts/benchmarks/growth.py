"""What a long agent run costs: the size of its journal, and the CPU of a late turn."""

from __future__ import annotations

import os
import random
import time
from pathlib import Path

from actors import tool
from actors.agent import Agent
from chaos._common.environment import overriding
from chaos._workloads.model import pointed_at
from chaos.mock import MockAnthropic, Reply, Request, tool_use
from scripts.benchmarks.figure import Figure
from supervisor.api import connect

TURNS = 1000
HALF_TURN_BYTES = 1024
WINDOW_TOKENS = 10_000_000  # Nothing is compacted: each request holds every earlier turn.

_SPAN = 50  # Turns between two readings of the CPU time.
_CPU_FILE = "BENCH_CPU_FILE"


def text(seed: str) -> str:
    """Different in every turn, so that no store could keep less by sharing it."""
    return random.Random(seed).randbytes(HALF_TURN_BYTES // 2).hex()


@tool(idempotent=True)
async def read(page: int) -> str:
    """Read one page."""
    if page % _SPAN == 0 or page == TURNS - 1:
        with open(os.environ[_CPU_FILE], "a") as file:
            print(page, time.process_time(), file=file)
    return text(f"page {page}")


reader = Agent(model="claude-opus-4-7", tools=[read], max_turns=TURNS, context_window=WINDOW_TOKENS)


def measure(folder: Path) -> list[Figure]:
    def script(request: Request) -> Reply:
        turn = request.turn + 1
        return Reply([text(f"reply {turn}"), *[tool_use("read", page=turn)] * (turn < TURNS)])

    mock = MockAnthropic(script, context_window=WINDOW_TOKENS)
    cpu_file = overriding({_CPU_FILE: str(folder / "cpu")})
    with mock, pointed_at(mock), cpu_file, connect(store=str(folder / "journal.db")) as client:
        client.run(reader, {"prompt": "Read every page."}, id="reader")
        recorded = len(client.checkpoints("reader"))
    if not recorded == len(mock.requests) == TURNS:
        raise RuntimeError(f"{len(mock.requests)} requests and {recorded} turns, not {TURNS}")
    size = sum(path.stat().st_size for path in folder.glob("journal.db*") if path.is_file())
    cpu_s = {int(x): float(y) for x, y in map(str.split, (folder / "cpu").read_text().splitlines())}
    early, late = (
        1000 * (cpu_s[last] - cpu_s[first]) / (last - first)
        for first, last in ((100 - _SPAN, 100 + _SPAN), (TURNS - _SPAN, TURNS - 1))
    )
    return [
        Figure(f"journal after {TURNS:,} turns of 2 KB", size / 1e6, "MB"),
        Figure("the actor's CPU for turn 100", early, "ms"),
        Figure(f"the actor's CPU for turn {TURNS:,}", late, "ms"),
        Figure("CPU: late turn over early", late / early, "x"),
    ]
