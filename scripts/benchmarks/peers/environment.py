"""The peers' own virtual environment, which keeps their dependencies apart from Perdure's."""

from __future__ import annotations

import functools
import importlib.metadata
import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[3]
VERSIONS = {
    "dbos": "3.9.0",
    "langgraph": "1.3.6",
    "langgraph-checkpoint-sqlite": "3.1.2",
    "loomflow": "0.20.0",
    "temporalio": "1.38.0",
}
_AS_OURS = ("anthropic", "pydantic", "pydantic-ai-slim")  # Every system gets the same agent.
NO_TELEMETRY = {
    "DO_NOT_TRACK": "1",
    "LANGCHAIN_TRACING_V2": "false",
    "LANGSMITH_TRACING": "false",
    "LANGSMITH_TRACING_V2": "false",
    "OTEL_SDK_DISABLED": "true",
}

_OVERRIDE = "BENCH_PEERS_PYTHON"
_PINS = [f"{name}=={version}" for name, version in VERSIONS.items()]
_PINS += [f"{name}=={importlib.metadata.version(name)}" for name in _AS_OURS]
_INSTALL_TIMEOUT_S = 1200.0
_CHECK = """
import importlib.metadata as m, sys
sys.exit(any(m.version(name) != pin for name, pin in (x.split("==") for x in sys.argv[1:])))
"""


@functools.cache
def peers_python() -> str:
    """The environment is made on first use, and again when a pinned version changes."""
    if given := os.environ.get(_OVERRIDE):
        if not _holds_peers(python := os.path.abspath(given)):
            raise SystemExit(f"{_OVERRIDE}={given} is not a Python that has {' '.join(_PINS)}")
        return python
    folder = ROOT / ".venv-peers"
    if not _holds_peers(python := str(folder / "bin" / "python")):
        print(f"Installing the peers in {folder}", file=sys.stderr)
        for command in (
            [sys.executable, "-m", "venv", "--clear", str(folder)],
            [python, "-m", "pip", "install", "--quiet", "--disable-pip-version-check", *_PINS],
        ):
            if subprocess.run(command, stdout=sys.stderr, timeout=_INSTALL_TIMEOUT_S).returncode:
                raise SystemExit("The peers could not be installed; the reason is above.")
    return python


def _holds_peers(python: str) -> bool:
    try:
        check = subprocess.run([python, "-c", _CHECK, *_PINS], capture_output=True, timeout=60)
    except OSError:
        return False
    return check.returncode == 0
