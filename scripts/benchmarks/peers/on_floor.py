"""Bare SQLite: one connection, and one synced row a step."""

import sqlite3
import threading

from scripts.benchmarks.peers.job import Job, require_sync, time_runs, work


def drive(job: Job) -> float:
    db = sqlite3.connect(job.store, isolation_level=None, check_same_thread=False)
    db.execute("PRAGMA journal_mode=WAL")
    db.execute("PRAGMA synchronous=FULL")
    db.execute("CREATE TABLE IF NOT EXISTS steps (run TEXT, result TEXT)")
    require_sync(db)
    turn = threading.Lock()

    def run(id: str, steps: int) -> None:
        history = db.execute("SELECT result FROM steps").fetchall() if job.crash else []
        for index in range(len(history), steps):
            row = id, work(index)
            with turn:
                db.execute("INSERT INTO steps VALUES (?, ?)", row)

    return time_runs(job, run)
