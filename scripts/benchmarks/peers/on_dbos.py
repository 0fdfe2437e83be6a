"""DBOS, with workflows called directly: a queue would add its polling to every run."""

import contextlib
import sqlite3

import sqlalchemy
from dbos import DBOS, SetWorkflowID

from scripts.benchmarks.peers.job import Job, require_sync, time_runs, work

# Beyond one for each run in flight, so that no step waits for the pool.
_SPARE_CONNECTIONS = 20


def configure(job: Job) -> None:
    DBOS(
        config={
            "name": "bench",
            "application_version": "1",
            "system_database_url": job.postgres_url or _prepare_sqlite(job.store),
            "sys_db_pool_size": job.width + _SPARE_CONNECTIONS if job.postgres_url else None,
            "enable_otlp": False,
            "log_level": "ERROR",
        }
    )


def drive(job: Job) -> float:
    configure(job)

    @DBOS.step()
    def step(index: int, transcript: list[str]) -> str:
        return work(index)

    @DBOS.workflow()
    def take_steps(steps: int) -> None:
        transcript: list[str] = []
        for index in range(steps):
            result = step(index, transcript)
            if job.transcript:
                transcript.append(result)

    def run(id: str, steps: int) -> None:
        with SetWorkflowID(id):
            take_steps(steps)

    DBOS.launch()
    return time_runs(job, run)


def _prepare_sqlite(path: str) -> str:
    """DBOS leaves the slower rollback journal on. WAL mode, once set, stays with the file."""
    with contextlib.closing(sqlite3.connect(path)) as db:
        db.execute("PRAGMA journal_mode=WAL")
    sqlalchemy.event.listen(
        sqlalchemy.pool.Pool, "checkout", lambda db, *_: require_sync(db), once=True
    )
    return f"sqlite:///{path}"
