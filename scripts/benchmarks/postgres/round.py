"""One round on one throwaway server. Each measurement gets an empty database."""

from __future__ import annotations

import os
import random
from pathlib import Path

from chaos._common.postgres import PostgresServer, open_server
from scripts.benchmarks.figure import Figure
from scripts.benchmarks.peers.job import Job
from scripts.benchmarks.peers.trial import open_trial
from scripts.benchmarks.postgres import capacity, handover
from scripts.benchmarks.postgres.hosts import variables

ALONE = Job(steps=500)
TOGETHER = Job(steps=100, runs=64, width=64)

_DRIVERS = {"Perdure": "perdure", "DBOS": "dbos"}


def measure(
    folder: Path,
    alone: Job = ALONE,
    together: Job = TOGETHER,
    sizes: capacity.Sizes = capacity.SIZES,
) -> list[Figure]:
    unset = dict.fromkeys(name for name in os.environ if name.startswith(("PG", "PERDURE_")))
    with variables(**unset, XDG_STATE_HOME=str(folder)), open_server() as server:
        # First, or the vacuuming of the other databases would count as its cost.
        costs = capacity.measure(folder, server.new_database(), sizes)
        return [
            *_rates("one run", alone, folder, server),
            *_rates(f"{together.width} runs", together, folder, server),
            *handover.measure(folder, server.new_database()),
            *costs,
        ]


def _rates(workload: str, job: Job, folder: Path, server: PostgresServer) -> list[Figure]:
    rates = {}
    for name in random.sample([*_DRIVERS], len(_DRIVERS)):
        placed = job._replace(postgres_url=server.new_database())
        with open_trial(_DRIVERS[name], placed, folder) as trial:
            rates[name] = job.runs * job.steps / trial.seconds()
    return [
        *(Figure(f"{workload}: {name}", rates[name], "steps/s") for name in _DRIVERS),
        Figure(f"{workload}: Perdure, ratio", rates["Perdure"] / rates["DBOS"], "x faster"),
    ]
