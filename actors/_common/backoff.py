"""How long to pause before trying again something that keeps failing."""

from __future__ import annotations

_MOST_DOUBLINGS = 64  # Beyond any bound in use, and far short of a float's overflow.


def doubling_s(failures: int, first_s: float, longest_s: float) -> float:
    """``first_s`` after one failure, and twice as long after each further one, up to a bound."""
    if failures < 1:
        return 0.0
    return min(first_s * 2.0 ** min(failures - 1, _MOST_DOUBLINGS), longest_s)


def backoff_s(failures: int) -> float:
    """The pause before restarting a process that has died ``failures`` times in a row.

    One death is usually an accident, so the first restart is immediate.
    """
    return doubling_s(failures - 1, 0.02, 2.0)
