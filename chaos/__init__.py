"""Find out what a crash would do: ``python -m chaos``, or `crash_test` from a test.

`crash_test` kills your own actor at many points, and returns a `CrashReport` of what was repeated,
left in doubt or paid for twice:

    def test_my_actor_survives_crashes():
        assert chaos.crash_test("app.py:digest", {"topic": "tides"})

``python -m chaos`` with no target tests Perdure itself, and `chaos.mock` is a mock of the Anthropic
API for tests that need no key.
"""

from __future__ import annotations

import importlib as _importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from chaos._crash_test.report import CrashReport
    from chaos._crash_test.run import crash_test
    from chaos._simulation.simulation import Simulation

__all__ = ["CrashReport", "Simulation", "crash_test"]

_HOMES = {
    "Simulation": "chaos._simulation.simulation",
    "crash_test": "chaos._crash_test.run",
    "CrashReport": "chaos._crash_test.report",
}


def __getattr__(name: str) -> Any:
    """Load on first use, since every process of a trial imports this package."""
    if name not in _HOMES:
        raise AttributeError(f"module 'chaos' has no attribute {name!r}")
    return getattr(_importlib.import_module(_HOMES[name]), name)
