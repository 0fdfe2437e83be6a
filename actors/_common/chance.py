"""The random part of ids, seeds and nonces. A simulation supplies its own, to be repeatable."""

from __future__ import annotations

import os
from collections.abc import Callable
from contextvars import ContextVar

source: ContextVar[Callable[[int], bytes]] = ContextVar("source")


def random_hex(digits: int) -> str:
    return source.get(os.urandom)(digits // 2).hex()
