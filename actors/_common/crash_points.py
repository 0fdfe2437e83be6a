"""Named points at which a test harness may stop a process and kill whatever it likes.

With ``PERDURE_CRASH_SOCKET`` unset, a point costs one test of a constant. With it set to the path
of a Unix socket, the process connects at each point, sends one line of JSON (``point``, ``pid`` and
the point's details) and goes on when the listener closes the connection.
"""

from __future__ import annotations

import json
import os
import socket

ARMED = os.environ.get("PERDURE_CRASH_SOCKET", "")

_PATIENCE_S = 30.0


def reach(point: str, **details: object) -> None:
    """Report to the harness and wait for it. Call this only under ``if ARMED``."""
    with socket.socket(socket.AF_UNIX) as harness:
        harness.settimeout(_PATIENCE_S)
        try:
            harness.connect(ARMED)
            line = json.dumps({"point": point, "pid": os.getpid(), **details})
            harness.sendall(line.encode() + b"\n")
            harness.recv(1)
        except OSError:
            pass  # A harness that has gone away wants no more crashes.
