"""What a daemon is started with, and the files that it reads again at each reload."""

from __future__ import annotations

import importlib.util
import os
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from actors._common.errors import UsageError
from supervisor._config import http
from supervisor._config.settings import Config, environment
from supervisor._control.protocol import Environment

State = Literal["ready", "reloading", "stopping"]


class Settings(NamedTuple):
    config: Config
    environment: Environment  # For actors and programs. It holds no token.
    tokens: tuple[http.Token, ...]


@dataclass(frozen=True)
class DaemonOptions:
    load: Callable[[], Config]
    announce: Callable[[State], None]  # To whatever started the daemon.
    # The variables that hold tokens, or once did. They are taken out of this process's environment.
    _hidden: dict[bytes, bytes] = field(default_factory=dict)

    def read(self) -> Settings:
        config = self.load()
        for name in config.http.variables - self._hidden.keys():
            self._hidden[name] = os.environb.pop(name, b"")
        whole = environment(config, {**os.environb, **self._hidden})
        tokens = http.read_tokens(config.http, whole) if config.http.listen else ()
        if tokens and not all(map(importlib.util.find_spec, ("starlette", "hypercorn"))):
            raise UsageError(
                "serving HTTP needs Perdure's 'http' extra (in a clone: pip install '.[http]')"
            )
        return Settings(config, {k: v for k, v in whole.items() if k not in self._hidden}, tokens)
