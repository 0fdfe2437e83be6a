"""Daemons that share a database as separate hosts, on one machine."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator, Mapping
from pathlib import Path

from scripts.benchmarks.daemon import Daemon, serve


@contextlib.contextmanager
def variables(**values: str | None) -> Iterator[None]:
    """Set environment variables inside the block. None unsets one."""
    before = {name: os.environ.get(name) for name in values}
    _assign(values)
    try:
        yield
    finally:
        _assign(before)


def _assign(values: Mapping[str, str | None]) -> None:
    for name, value in values.items():
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value


@contextlib.contextmanager
def open_host(name: str, folder: Path, url: str, max_actors: int = 4) -> Iterator[Daemon]:
    (home := folder / name).mkdir()
    with variables(PERDURE_HOST=name), serve(home, max_actors, url) as daemon:
        yield daemon
