"""The entry point: it parses, imports the one command that it needs, and maps errors to exit codes."""

from __future__ import annotations

import contextlib
import gc
import importlib
import os
import sys
from types import ModuleType
from typing import NoReturn

from actors._common import passwords
from actors._common.errors import PerdureError, RunCancelled, RunFailed, RunParked
from actors._common.text import inert
from supervisor._cli import parser

_EXIT_CODES: dict[type, int] = {RunFailed: 1, RunParked: 3, RunCancelled: 4}


def _load(module: str) -> ModuleType:
    """Import a command's module with the garbage collector off, which makes the command faster.

    Imports make little garbage, and what is frozen afterwards is not scanned again at exit.
    """
    gc.disable()
    try:
        return importlib.import_module(f"supervisor._cli.{module}")
    finally:
        gc.freeze()
        gc.enable()


def main() -> NoReturn:
    passwords.hide_from_title()
    commands = parser.build()
    if "_ARGCOMPLETE" in os.environ:
        _load("completion").complete(commands)
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(AttributeError):
            stream.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    try:
        try:
            arguments = commands.parse_args()
        finally:
            print(end="", flush=True)  # It may have printed the help, for a reader that has gone.
        module, _, function = arguments.handler.partition(":")
        code = getattr(_load(module), function)(arguments)
        sys.stdout.flush()
    except PerdureError as error:
        code = _EXIT_CODES.get(type(error), 2)
        print(("perdure: " if code == 2 else "") + inert(str(error)), file=sys.stderr)
    except KeyboardInterrupt:
        code = 130
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        code = 0
    sys.exit(code or 0)
