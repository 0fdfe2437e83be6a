"""Reads what the store holds after a trial into its history."""

from __future__ import annotations

import contextlib
import math
import sqlite3
from collections.abc import Mapping
from datetime import datetime
from pathlib import Path
from typing import Any

from actors import PerdureError
from chaos._common.history import Disturbance, LoggedEvent, TrialHistory
from supervisor.api import connect


class Clock:
    """Turns a time on the trial's wall clock, which jumps, into seconds since the trial began."""

    def __init__(self, began: float, faults: list[Disturbance]) -> None:
        self._spans: list[tuple[float, float, float]] = []  # From, to, and the wall time at 0.
        start = 0.0
        for jump in (x for x in faults if x.kind == "clock_jump"):
            self._spans.append((start, jump.end, began))
            start, began = jump.time, began + jump.amount
        self._spans.append((start, math.inf, began))
        self._latest = self._spans[0]

    def since_start(self, wall: float, end: float) -> float:
        def miss_s(span: tuple[float, float, float]) -> float:
            return max(span[0] - (wall - span[2]), wall - span[2] - min(span[1], end), 0)

        if miss_s(self._latest):
            self._latest = min(self._spans, key=miss_s)
        return wall - self._latest[2]


def read_logs(history: TrialHistory, store: Path | str, began: float, end: float) -> None:
    """The trial `began` at that wall time, and `end` is how long it has lasted."""
    clock = Clock(began, history.faults)

    def event(row: Mapping[str, Any]) -> LoggedEvent:
        time = clock.since_start(datetime.fromisoformat(row["time"]).timestamp(), end)
        return LoggedEvent(**{**row, "time": time})

    with connect(store=store) as client:
        try:
            tokens = {row["id"]: row["usage"]["tokens"] for row in client.list()}
        except PerdureError as error:
            tokens = {}
            history.store_problems.append(f"the runs cannot be listed: {error}")
        history.stored_ids = list(tokens)
        for run in history.runs:
            try:
                run.log = [event(row) for row in client.log(run.id)]
                run.counted_tokens = tokens.get(run.id, 0)
            except PerdureError as error:
                history.store_problems.append(f"the log of {run.id} cannot be read: {error}")


def store_problems(store: Path) -> list[str]:
    """What SQLite itself finds wrong with the file."""
    try:
        with contextlib.closing(sqlite3.connect(f"{store.as_uri()}?mode=ro", uri=True)) as db:
            return [text for (text,) in db.execute("PRAGMA integrity_check") if text != "ok"]
    except sqlite3.Error as error:
        return [f"SQLite cannot read the store: {error}"]
