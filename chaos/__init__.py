"""Find out what a crash would do: ``python -m chaos``, or `crash_test` from a test."""

from __future__ import annotations

import importlib as _importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from chaos._own import crash_test
    from chaos._own_report import CrashReport

__all__ = ["CrashReport", "crash_test"]

_HOMES = {"crash_test": "chaos._own", "CrashReport": "chaos._own_report"}


def __getattr__(name: str) -> Any:
    """Load on first use, since every process of a trial imports this package."""
    if name not in _HOMES:
        raise AttributeError(f"module 'chaos' has no attribute {name!r}")
    return getattr(_importlib.import_module(_HOMES[name]), name)
