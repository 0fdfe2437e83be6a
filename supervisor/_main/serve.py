"""The start of a daemon in the foreground."""

from __future__ import annotations

import os
from collections.abc import Sequence

from msgspec.structs import replace

from actors._api.targets import parse_app
from actors._journal.stores.address import Address
from supervisor._config import settings
from supervisor._config.http import parse_listen
from supervisor._control.log import log
from supervisor._control.protocol import Options
from supervisor._main.boot import boot
from supervisor._main.daemon_options import DaemonOptions
from supervisor._main.pid1 import fork_if_first
from supervisor._main.systemd import Notifier
from supervisor._main.takeover import take_store


def serve(
    store: Address,
    path: str,
    required: bool,
    max_actors: int | None,
    apps: Sequence[str],
    listen: str | None,
) -> tuple[int, str]:
    """Returns the exit code and, unless that is 0, the reason."""

    def load() -> settings.Config:
        nonlocal required
        required = required or os.path.lexists(path)  # A file that goes missing is a mistake.
        config = settings.load(path) if required else settings.from_python()
        http = config.http if listen is None else replace(config.http, listen=parse_listen(listen))
        served = config.apps + tuple(map(parse_app, apps))
        return replace(config, apps=served, http=http, max_actors=max_actors or config.max_actors)

    fork_if_first()
    daemon_options = DaemonOptions(load, Notifier())
    daemon_options.read()  # A mistake in the files is no reason to disturb whoever has the store.
    code, reason = boot(Options(store=store.path, lock=take_store(store)), daemon_options)
    log("stopped", code=code)
    return code, reason
