"""What an actor's code may be waiting for besides its steps."""

from __future__ import annotations

import math
from typing import Any

import trio

from actors._common import limits


class Outside:
    """As it stands, for a body on trio, whose branches say for themselves when they are busy."""

    loop: Any = None  # The asyncio loop that the body runs on, if any.
    watched_files = 0  # How many files it keeps trio watching, even when nothing is expected.
    # What to say of code that leaves recorded steps out and waits, and the traceback, if any.
    stuck_how = ("began to wait for something outside ctx", "")

    def is_working(self) -> bool:
        """Whether it goes on with something that a suspension would cut off."""
        return False

    def has_real_work(self) -> bool:
        """Whether it waits for something that no virtual clock can hurry."""
        return False

    def has_unfinished(self) -> bool:
        """Whether a task or a timer has outlived the body."""
        return False

    def on_standstill(self) -> None:
        """Replay has not moved for a second."""

    def patience_s(self) -> float:
        """How long replay may stand still before the code counts as changed."""
        threads = trio.to_thread.current_default_thread_limiter().borrowed_tokens
        has_timer = trio.lowlevel.current_statistics().seconds_to_next_deadline < math.inf
        return math.inf if threads or has_timer else limits.STUCK_REPLAY_S

    def close(self) -> None:
        """The attempt is being abandoned in a process that goes on."""
