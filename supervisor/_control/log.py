"""The supervisor's log: one JSON object a line, on stderr.

A full disk, or a reader that has stalled or gone, costs lines and never stops the runs.
"""

from __future__ import annotations

import json
import os
import select
import time

from actors._journal.core.events import Run

_LINE_BYTES = 4096  # A pipe that polls as writable takes this much without blocking.

_dropped = 0


def log(event: str, **fields: object) -> None:
    global _dropped
    record = {"time": round(time.time(), 3), "event": event, **fields}
    if _dropped:
        record["lines_dropped"] = _dropped
    _dropped = 0 if _write(_line(record)) else _dropped + 1


def log_run(run: Run) -> None:
    """Inputs, results and errors stay out: the log may have more readers than the store."""
    extra = {"user": run.user, "reason": run.reason, "cancelling": run.cancelling}
    known = {name: value for name, value in extra.items() if value}
    log("run", run=run.id, actor=run.actor, status=run.status, attempt=run.attempt, **known)


def _line(record: dict[str, object]) -> bytes:
    width = _LINE_BYTES
    while len(line := json.dumps(record, default=str)) >= _LINE_BYTES and width > 64:
        width //= 2
        record = {k: v[:width] if isinstance(v, str) else v for k, v in record.items()}
    return f"{line}\n".encode()


def _write(line: bytes) -> bool:
    room = select.poll()
    room.register(2, select.POLLOUT)
    try:
        return bool(room.poll(0) and os.write(2, line))
    except OSError:
        return False
