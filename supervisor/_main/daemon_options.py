"""What a daemon is started with, and the files that it reads again at each reload."""

from __future__ import annotations

import os
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from supervisor._config.settings import Config, environment
from supervisor._control.protocol import Environment

State = Literal["ready", "reloading", "stopping"]


@dataclass(frozen=True)
class DaemonOptions:
    load: Callable[[], Config]
    announce: Callable[[State], None]  # To whatever started the daemon.

    def read(self) -> tuple[Config, Environment]:
        config = self.load()
        return config, environment(config, os.environb)
