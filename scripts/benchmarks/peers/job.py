"""The work that every system is given: the same runs, of the same step."""

from __future__ import annotations

import functools
import json
import os
import time
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

VARIABLE = "BENCH_JOB"
WARM_UP_STEPS = 5
PATIENCE_S = 300.0


class Job(NamedTuple):
    """What a worker starts, or resumes if its store already holds it."""

    steps: int
    runs: int = 1
    width: int = 1  # Runs in flight at once.
    result_bytes: int = 200
    transcript: bool = False  # Each step is handed the results of all before it.
    warm_up: bool = True
    crash: bool = False  # The first try of the last step waits to be killed.
    folder: str = ""
    postgres_url: str = ""  # An empty database, which Perdure and DBOS use in place of SQLite.

    @property
    def store(self) -> str:
        return os.path.join(self.folder, "store.db")

    @property
    def stamps(self) -> str:
        """A file with a line for each try of the last step: the time at which it was entered."""
        return os.path.join(self.folder, "stamps")


@functools.cache
def current() -> Job:
    return Job(**json.loads(os.environ[VARIABLE]))


def work(index: int) -> str:
    """The body of every step. Its result is random, so that no store can share or shrink it."""
    job = current()
    if job.crash:
        _meet_crash(job, index)
    return os.urandom(job.result_bytes // 2).hex()


def _meet_crash(job: Job, index: int) -> None:
    entered = time.clock_gettime(time.CLOCK_MONOTONIC)
    killed = os.path.exists(job.stamps)
    if index < job.steps - 1:
        if killed:
            raise RuntimeError(f"step {index} had finished before the kill, but ran again")
        return
    with open(job.stamps, "a") as stamps:
        stamps.write(f"{entered}\n")
    if not killed:
        time.sleep(PATIENCE_S)
        raise TimeoutError("the benchmark never killed this process")


def time_runs(job: Job, run: Callable[[str, int], object]) -> float:
    """Seconds from the first submission to the last result. ``run`` takes an id and a length."""
    if job.warm_up:
        run("warm-up", WARM_UP_STEPS)
    started = time.perf_counter()
    with ThreadPoolExecutor(job.width) as pool:
        list(pool.map(lambda n: run(f"run-{n}", job.steps), range(job.runs)))
    return time.perf_counter() - started


async def time_async_runs(job: Job, run: Callable[[str, int], Awaitable[object]]) -> float:
    """The same for coroutines, which must keep to the job's width themselves."""
    import asyncio  # Here, so that it costs the restart of the other systems nothing.

    if job.warm_up:
        await run("warm-up", WARM_UP_STEPS)
    started = time.perf_counter()
    await asyncio.gather(*(run(f"run-{n}", job.steps) for n in range(job.runs)))
    return time.perf_counter() - started


def require_sync(connection: Any) -> None:
    """A baseline must sync every commit, as Perdure does."""
    found = [
        connection.execute(f"PRAGMA {x}").fetchone()[0] for x in ("journal_mode", "synchronous")
    ]
    if found != ["wal", 2]:
        raise RuntimeError(f"expected WAL with synchronous=2 (FULL), found {found}")
