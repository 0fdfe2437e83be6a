"""How long an HTTP response asks its client to wait."""

from __future__ import annotations

import contextlib
import email.utils
import math
import time
from collections.abc import Mapping

_LONGEST_WAIT_S = 86_400.0


def retry_after(headers: Mapping[str, str]) -> float | None:
    """The seconds that a response asks its client to wait, up to a day."""

    def until(date: str) -> float:
        return email.utils.parsedate_to_datetime(date).timestamp() - time.time()

    for name, read in (
        ("retry-after-ms", lambda ms: float(ms) / 1000),
        ("retry-after", float),
        ("retry-after", until),
    ):
        with contextlib.suppress(ValueError, TypeError, OverflowError):
            if math.isfinite(wait_s := read(headers.get(name, ""))):
                return min(max(wait_s, 0), _LONGEST_WAIT_S)
    return None
