"""The sd_notify protocol: a datagram for each change of state."""

from __future__ import annotations

import os
import socket
import time

from supervisor._control.log import log
from supervisor._main.daemon_options import State


class Notifier:
    def __init__(self) -> None:
        # Taken out of the environment, so that no actor or program can speak for the daemon.
        name = os.environ.pop("NOTIFY_SOCKET", "")
        self._address = f"\0{name[1:]}" if name.startswith("@") else name

    def __call__(self, state: State) -> None:
        if not self._address:
            return
        text = f"{state.upper()}=1"
        if state == "reloading":
            text += f"\nMONOTONIC_USEC={time.monotonic_ns() // 1000}"
        try:
            with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as sender:
                sender.settimeout(1)
                sender.sendto(text.encode(), self._address)
        except OSError as error:
            log("notify_failed", state=state, cause=str(error))
