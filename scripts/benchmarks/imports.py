"""What an attempt costs when its app's import is shared, and when it opens a connection and is not."""

from __future__ import annotations

import socket
import statistics
from pathlib import Path

from scripts.benchmarks.daemon import now, serve
from scripts.benchmarks.figure import Figure

RUNS = 60
_WARM_UP_RUNS = 10

_APP = """
import socket, time
import httpx
from actors import Context, actor, tool

{connection}

@tool(idempotent=True)
def weigh() -> tuple[float, float, int]:
    at, cpu_s = time.clock_gettime(time.CLOCK_MONOTONIC), time.process_time()
    with open("/proc/self/smaps_rollup") as lines:
        return at, cpu_s, sum(int(line.split()[1]) for line in lines if line.startswith("Private"))

@actor
async def main(ctx: Context) -> tuple[float, float, int]:
    return await ctx.call(weigh)
"""


def measure(folder: Path) -> list[Figure]:
    with socket.create_server(("127.0.0.1", 0), backlog=4 * RUNS) as server:
        connection = f"connection = socket.create_connection({server.getsockname()!r})"
        return [*_attempts(folder, "clean", ""), *_attempts(folder, "connected", connection)]


def _attempts(folder: Path, kind: str, connection: str) -> list[Figure]:
    (folder := folder / kind).mkdir()
    (app := folder / "app.py").write_text(_APP.format(connection=connection))
    samples = []
    with serve(folder) as daemon:
        for index in range(_WARM_UP_RUNS + RUNS):
            began = now()
            at, cpu_s, private_kib = daemon.client.run(f"{app}:main", id=str(index))
            samples.append(((at - began) * 1000, cpu_s * 1000, private_kib / 1024))
            daemon.await_exit(str(index))
    start_ms, cpu_ms, mib = map(statistics.median, zip(*samples[_WARM_UP_RUNS:], strict=True))
    return [
        Figure(f"{kind} import: from run to the first tool", start_ms, "ms"),
        Figure(f"{kind} import: the actor's CPU until then", cpu_ms, "ms"),
        Figure(f"{kind} import: the actor's private memory", mib, "MiB"),
    ]
