"""Budget limits, durations and sizes, read from the forms in which people give them."""

from __future__ import annotations

import datetime as dt
import math
import os
import re
import sys

from actors._common import limits
from actors._common.errors import UsageError

CAPS = ("max_tokens", "max_cost_usd", "max_wall_clock")

_UNITS_S = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 604_800, "": 1}
_PART = r"(\d+(?:\.\d+)?)\s*(ms|[smhdw]|$)\s*"


def caps_of(**given: float | dt.timedelta | None) -> dict[str, float]:
    """The limits that are not None, as positive numbers. A time may be given as a `timedelta`."""
    caps = {}
    for name, cap in given.items():
        if name in ("max_wall_clock", "deadline") and isinstance(cap, dt.timedelta):
            cap = cap.total_seconds()
        if cap is None:
            continue
        if isinstance(cap, bool) or not isinstance(cap, int | float) or not 0 < cap < math.inf:
            raise UsageError(f"{name} must be a positive number, not {cap!r}")
        caps[name] = float(cap)
    return caps


def parse_duration(text: str) -> float:
    """Seconds, from 90, 1.5h or 2h30m."""
    if not re.fullmatch(f"(?:{_PART})+", text := text.strip().lower()):
        raise UsageError(f"expected a time such as 90, 30s, 15m, 2h or 7d, and found {text!r}")
    return sum(float(number) * _UNITS_S[unit] for number, unit in re.findall(_PART, text))


def format_duration(seconds: float) -> str:
    """Text that `parse_duration` reads back, to the nanosecond. It never has an exponent."""
    return f"{seconds:.9f}".rstrip("0").rstrip(".")


def parse_size(text: str) -> int:
    """Bytes, from 1048576, 512MB or 1.5GiB. As for memory everywhere, a K is 1,024."""
    if not (found := re.fullmatch(r"(\d+(?:\.\d+)?)\s*(?:([kmgt])i?)?b?", text.strip().lower())):
        raise UsageError(f"expected a size such as 512MB or 2GiB, and found {text!r}")
    return int(float(found[1]) * 1024 ** " kmgt".index(found[2] or " "))


def lease_s() -> float:
    """The length of this host's lease on a shared store."""
    text = os.environ.get("PERDURE_LEASE") or str(limits.LEASE_S)
    try:
        if (seconds := parse_duration(text)) >= limits.LEAST_LEASE_S:
            return seconds
    except UsageError as error:
        raise UsageError(f"PERDURE_LEASE: {error}") from None
    raise UsageError(f"PERDURE_LEASE must be at least {limits.LEAST_LEASE_S:g} s, not {text!r}")


def to_seconds(what: str, span: float | dt.timedelta) -> float:
    if isinstance(span, dt.timedelta):
        span = span.total_seconds()
    if not isinstance(span, int | float) or not 0 <= span < math.inf:
        raise UsageError(f"{what} takes a finite number of seconds from 0, not {span!r}")
    return min(span, sys.maxsize)  # A larger int may not fit a float, and is no more "for ever".
