"""Perdure with no daemon and no settings. As with ``perdure run``, only the spawner imports the app."""

from typing import Any

from scripts.benchmarks.peers.job import Job, time_runs
from supervisor.api import connect


def drive(job: Job, target: Any = "scripts.benchmarks.agents.app:shop") -> float:
    with connect(store=job.store) as client:
        return time_runs(job, lambda id, turns: client.run(target, {"prompt": str(turns)}, id=id))
