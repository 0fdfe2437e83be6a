"""The supervisor's log: one JSON object a line, on stderr."""

from __future__ import annotations

import contextlib
import json
import os
import time


def log(event: str, **fields: object) -> None:
    line = json.dumps({"time": round(time.time(), 3), "event": event, **fields}, default=str)
    with contextlib.suppress(OSError):  # A full disk or a closed pipe must not stop the runs.
        os.write(2, f"{line}\n".encode())
