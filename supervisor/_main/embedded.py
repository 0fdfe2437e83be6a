"""The start of an embedded supervisor: a daemon that lives no longer than its host."""

from __future__ import annotations

import os
import select
import shutil
import sys
import threading
from typing import NoReturn

import msgspec

from actors._common import linux
from actors._common.errors import PerdureError
from actors._journal.stores.address import Address
from actors._wire.channel import Channel
from supervisor._config import settings
from supervisor._control.protocol import Options, Report
from supervisor._main.boot import boot
from supervisor._main.daemon_options import DaemonOptions, State
from supervisor._main.takeover import take_store


class EmbedOptions(msgspec.Struct):
    """What the host sends down the tether."""

    host: int
    store: str
    temporary: bool
    given: settings.Config  # In Python. It overrides the file.
    file: str | None

    def load(self) -> settings.Config:
        base, given = settings.load(self.file) if self.file else settings.Config(), self.given
        return msgspec.structs.replace(
            base,
            apps=base.apps + given.apps,
            max_actors=given.max_actors or base.max_actors,
            queues=base.queues | given.queues,
            schedules=base.schedules | given.schedules,
            tree=given.tree or base.tree,
        )


def main() -> NoReturn:
    os.environ.pop("NOTIFY_SOCKET", None)  # It is the host's.
    tether: Channel[EmbedOptions] = Channel(int(sys.argv[1]), EmbedOptions)
    embed_options = tether.receive()
    threading.Thread(target=_die_with_host, args=(tether, embed_options), daemon=True).start()

    def announce(state: State) -> None:
        if state == "ready":
            tether.post(Report(ready=True))

    try:
        options = Options(store=embed_options.store, lock=take_store(Address(embed_options.store)))
        daemon_options = DaemonOptions(embed_options.load, announce)
        daemon_options.read()  # It hides the tokens before any other process starts.
        code, reason = boot(options, daemon_options, embedded=True)
    except PerdureError as error:
        code, reason = 2, str(error)
    tether.post(Report(error=reason))
    os._exit(code)


def _die_with_host(tether: Channel[EmbedOptions], embed_options: EmbedOptions) -> None:
    """The tether alone would not do: a fork of the host may hold it open."""
    gone = select.poll()
    gone.register(tether, select.POLLHUP)
    if (host := linux.open_exit_fd(embed_options.host)) is not None:
        gone.register(host, select.POLLIN)
    while os.getppid() == embed_options.host and not gone.poll(1000 if host is None else None):
        pass
    if embed_options.temporary:
        shutil.rmtree(os.path.dirname(embed_options.store), ignore_errors=True)
    os._exit(1)  # As in a crash, all its processes die with it.
