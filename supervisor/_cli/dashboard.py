"""The command that serves the dashboard."""

from __future__ import annotations

import importlib.util
from argparse import Namespace

from actors._common.errors import UsageError
from actors._common.text import check_name
from actors._journal.stores import address
from supervisor._cli import io


def dashboard(arguments: Namespace) -> None:
    if missing := [n for n in ("starlette", "hypercorn") if not importlib.util.find_spec(n)]:
        raise UsageError(
            f"the dashboard needs {' and '.join(missing)}; install Perdure with its 'dashboard' "
            "extra (in a clone: pip install '.[dashboard]')"
        )
    if not 0 <= (port := arguments.port or 0) <= 65535:
        raise UsageError(f"--port must be from 0 to 65535, not {port}")
    if (place := address.parse(arguments.store)) is None:
        raise UsageError("a memory store is private to its process; give --store a path")
    user = check_name("a user", arguments.user) if arguments.user else None
    absent = "" if place.exists() else ", which does not exist yet"

    def announce(link: str) -> None:
        io.say(f"the dashboard of {place.name}{absent}; keep its link private; Ctrl-C stops it")
        print(link, flush=True)

    from supervisor._dashboard.server import serve

    serve(place, user, port, announce)
