"""Where a supervisor of release 0.1.0 starts a spawner. It is told that the releases differ."""

from __future__ import annotations

import contextlib
import sys

from actors._protocol import messages as m
from actors._release import VERSION
from actors._wire.channel import Channel, Closed


def main() -> None:
    supervisor: Channel[m.ToSpawner] = Channel(int(sys.argv[1]), m.ToSpawner)
    with contextlib.suppress(Closed):
        supervisor.receive()
        versions = f"has Perdure {VERSION}, and the supervisor has 0.1.0"
        advice = "install the same release in both"
        supervisor.post(m.Loaded(f"its interpreter, {sys.executable}, {versions}; {advice}"))
