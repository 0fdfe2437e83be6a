"""The start of a daemon in the foreground."""

from __future__ import annotations

import os

from msgspec.structs import replace

from actors._journal.address import Address
from supervisor import _config
from supervisor._protocol import Options
from supervisor._server.boot import boot
from supervisor._server.charter import Charter
from supervisor._server.init import fork_if_first
from supervisor._server.log import log
from supervisor._server.systemd import Notifier
from supervisor._server.takeover import take_store


def serve(store: Address, path: str, required: bool, max_actors: int | None) -> tuple[int, str]:
    """Returns the exit code and, unless that is 0, the reason."""

    def load() -> _config.Config:
        nonlocal required
        required = required or os.path.lexists(path)  # A file that goes missing is a mistake.
        config = _config.load(path) if required else _config.from_python()
        return replace(config, max_actors=max_actors or config.max_actors)

    fork_if_first()
    charter = Charter(load, Notifier())
    charter.read()  # A mistake in the files is no reason to disturb whoever has the store.
    code, reason = boot(Options(store=store.path, lock=take_store(store)), charter)
    log("stopped", code=code)
    return code, reason
