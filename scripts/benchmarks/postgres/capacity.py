"""What one run and one step cost a host and the database server, in CPU and in bytes."""

from __future__ import annotations

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import psutil

from scripts.benchmarks.daemon import Daemon, expect
from scripts.benchmarks.figure import Figure
from scripts.benchmarks.postgres.hosts import open_host
from scripts.benchmarks.probes import cpu_s
from scripts.benchmarks.steps import stepper


class Sizes(NamedTuple):
    runs: int = 50  # Of no step, one after another.
    steps: int = 600  # Of a run that is alone, so that no step shares its commit.
    width: int = 64  # Runs at once, whose steps do share commits,
    shared_steps: int = 50  # and the steps of each.


SIZES = Sizes()

_METERS = {"host CPU": "ms", "server CPU": "ms", "tables": "bytes", "WAL": "bytes"}
_TIMEOUT_S = 60.0
_BYTES = """
SELECT sum(pg_total_relation_size(oid)), pg_current_wal_insert_lsn() - '0/0'
FROM pg_class WHERE relnamespace = 'perdure'::regnamespace AND relkind = 'r'
"""


def measure(folder: Path, url: str, sizes: Sizes) -> list[Figure]:
    """A step's cost is its workload's, less that of as many runs with no step."""
    import psycopg

    with (
        open_host("meter", folder, url, sizes.width) as host,
        psycopg.connect(url, autocommit=True) as db,
    ):

        def spend(runs: int, steps: int, *, width: int = 1, once: bool = False) -> list[float]:
            before = _read(host, db)
            _work(host, runs, width, {"kind": "sync", "once": once, "steps": steps})
            return [(x - then) / runs for x, then in zip(_read(host, db), before, strict=True)]

        def less_run(spent: list[float], steps: int) -> list[float]:
            return [(x - fixed) / steps for x, fixed in zip(spent, run, strict=True)]

        _work(host, 1, 1, {"kind": "sync", "once": False, "steps": 5})  # Loads the app.
        run = spend(sizes.runs, 0)
        costs = {
            "a run": run,
            "a step": less_run(spend(1, sizes.steps), sizes.steps),
            "an at-most-once step": less_run(spend(1, sizes.steps, once=True), sizes.steps),
            # Runs that share commits cost less than one alone, so nothing can be subtracted.
            f"a step among {sizes.width} runs, with its run's share": [
                x / sizes.shared_steps
                for x in spend(sizes.width, sizes.shared_steps, width=sizes.width)
            ],
        }
    return [
        Figure(f"{what}: {meter}", value, unit)
        for what, values in costs.items()
        for (meter, unit), value in zip(_METERS.items(), values, strict=True)
    ]


def _work(host: Daemon, runs: int, width: int, input: dict[str, Any]) -> None:
    """Returns when the actors have been reaped, and their time has passed to their parent."""
    with ThreadPoolExecutor(width) as pool:
        list(pool.map(lambda _: host.client.run(stepper, input), range(runs)))
    expect(lambda: not host.pids("actor"), "the actors to exit", _TIMEOUT_S)


def _read(host: Daemon, db: Any) -> list[float]:
    """In the order of ``_METERS``."""
    server = psutil.Process(psutil.Process(db.info.backend_pid).ppid())
    return [
        cpu_s(host.processes()) * 1000,
        cpu_s([server, *server.children()]) * 1000,
        *map(float, db.execute(_BYTES).fetchone()),
    ]
