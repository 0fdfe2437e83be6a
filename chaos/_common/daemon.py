"""Starting ``perdure serve``, and asking it for its processes."""

from __future__ import annotations

import os
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from actors._journal.stores.address import Address
from supervisor._control.connect import survey

_ROOT = str(Path(__file__).parents[2])
_SURVEY_S = 0.5


def serve(store: str, log: Path, env: Mapping[str, str]) -> subprocess.Popen[bytes]:
    """Start a daemon in the log's folder, where it reads ``perdure.toml`` if there is one."""
    path = os.pathsep.join(filter(None, [env.get("PYTHONPATH"), _ROOT]))
    with open(log, "ab") as output:
        return subprocess.Popen(
            [sys.executable, "-m", "supervisor", "serve", "--store", store],
            env={**env, "PYTHONPATH": path}, cwd=log.parent,
            stdin=subprocess.DEVNULL, stdout=output, stderr=output, start_new_session=True,
        )  # fmt: skip


def roster(address: Address) -> list[Mapping[str, Any]]:
    """The rows of ``perdure ps``, or none if the daemon does not answer at once."""
    answer = survey(address, _SURVEY_S)
    rows = answer.processes if answer else []
    return [{"role": role, "pid": pid, "run": run} for role, pid, run in rows]


def last_words(log: Path) -> str:
    return log.read_text(errors="replace").strip()[-300:]
