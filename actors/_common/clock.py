"""The wall clock, as something that is handed in, so that a test can supply another.

Deadlines that outlive a process are on this clock. Spans inside a trio process are measured with
``trio.current_time``, which a test replaces by giving trio a clock of its own.
"""

from __future__ import annotations

import time
from collections.abc import Callable

Clock = Callable[[], float]
"""Gives the seconds since the epoch."""


def system_clock() -> float:
    """The machine's own clock. It looks ``time.time`` up anew, which the chaos harness replaces."""
    return time.time()
