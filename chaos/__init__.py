"""Find out what a crash would do: ``python -m chaos``, or `crash_test` from a test."""

from __future__ import annotations

import importlib as _importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from chaos._crash_test.report import CrashReport
    from chaos._crash_test.run import crash_test

__all__ = ["CrashReport", "crash_test"]

_HOMES = {"crash_test": "chaos._crash_test.run", "CrashReport": "chaos._crash_test.report"}


def __getattr__(name: str) -> Any:
    """Load on first use, since every process of a trial imports this package."""
    if name not in _HOMES:
        raise AttributeError(f"module 'chaos' has no attribute {name!r}")
    return getattr(_importlib.import_module(_HOMES[name]), name)
