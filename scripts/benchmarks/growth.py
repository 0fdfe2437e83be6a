"""The size of the journal after a long agent run, which must be linear in its turns."""

from __future__ import annotations

import random
from pathlib import Path

from actors import tool
from actors.agent import Agent
from chaos._workloads.model import pointed_at
from chaos.mock import MockAnthropic, Reply, Request, tool_use
from scripts.benchmarks.figure import Figure
from supervisor.api import connect

TURNS = 1000
HALF_TURN_BYTES = 1024
WINDOW_TOKENS = 10_000_000  # Nothing is compacted: each request holds every earlier turn.


def text(seed: str) -> str:
    """Different in every turn, so that no store could keep less by sharing it."""
    return random.Random(seed).randbytes(HALF_TURN_BYTES // 2).hex()


@tool(idempotent=True)
async def read(page: int) -> str:
    """Read one page."""
    return text(f"page {page}")


reader = Agent(model="claude-opus-4-7", tools=[read], max_turns=TURNS, context_window=WINDOW_TOKENS)


def measure(folder: Path, turns: int = TURNS) -> list[Figure]:
    def script(request: Request) -> Reply:
        turn = request.turn + 1
        return Reply([text(f"reply {turn}"), *[tool_use("read", page=turn)] * (turn < turns)])

    mock = MockAnthropic(script, context_window=WINDOW_TOKENS)
    with mock, pointed_at(mock), connect(store=str(folder / "journal.db")) as client:
        client.run(reader, {"prompt": "Read every page."}, id="reader")
        recorded = len(client.checkpoints("reader"))
    if not recorded == len(mock.requests) == turns:
        raise RuntimeError(f"{len(mock.requests)} requests and {recorded} turns, not {turns}")
    size = sum(path.stat().st_size for path in folder.glob("journal.db*") if path.is_file())
    return [Figure(f"journal after {turns:,} turns of 2 KB", size / 1e6, "MB")]
