"""The first thing that a short-lived supervisor does: start a spawner for its founder's app, so
that the two do their imports side by side."""

from __future__ import annotations

import contextlib
import json
import os
import sys
from typing import NoReturn

from supervisor._control import launch


def main() -> NoReturn:
    given, spawner = json.loads(sys.argv[1]), None
    launch.prepare()
    if given["app"]:
        with contextlib.suppress(OSError):  # If the app is needed, that will be reported then.
            spawner = launch.spawner(given["app"], os.environb)

    import msgspec

    from supervisor._control.protocol import Options
    from supervisor._main.boot import boot

    code, _ = boot(msgspec.convert(given, Options), spawner=spawner)
    sys.stderr.flush()
    os._exit(code)
