"""Python runs this at start-up in each process under a simulated machine; see ``machine.py``."""

import importlib.machinery
import importlib.util
import os
import sys

_HERE = os.path.dirname(os.path.abspath(__file__))


def _run(spec: importlib.machinery.ModuleSpec | None) -> None:
    if spec and spec.loader:
        spec.loader.exec_module(importlib.util.module_from_spec(spec))


if "CHAOS_MACHINE" in os.environ:
    # By path, since the process may be another interpreter, with no `chaos` installed.
    _run(importlib.util.spec_from_file_location("_chaos_shim", f"{_HERE}/../shim.py"))

# This module hides the next of its name, which must still run.
_later = [entry for entry in sys.path if os.path.abspath(entry) != _HERE]
_run(importlib.machinery.PathFinder.find_spec("sitecustomize", _later))
