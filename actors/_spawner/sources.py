"""Noticing that the code which a spawner imported has been edited since."""

from __future__ import annotations

import contextlib
import hashlib
import os
import sys
from collections.abc import Iterator
from importlib.machinery import SourceFileLoader
from typing import Any

_OURS = os.path.dirname(os.path.dirname(__file__)) + os.sep
_STANDARD = os.path.dirname(os.__file__) + os.sep
_INSTALLED = ("site-packages", "dist-packages")

Stamps = dict[str, tuple[int, int, int] | None]


def is_library(path: str) -> bool:
    """Whether a file is Perdure's, Python's, or of an installed package."""
    return path.startswith((_OURS, _STANDARD)) or any(part in path for part in _INSTALLED)


def is_standard(path: str) -> bool:
    return path.startswith(_STANDARD) and not any(part in path for part in _INSTALLED)


def _stamp(path: str) -> tuple[int, int, int] | None:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_ino, status.st_ctime_ns, status.st_size


class Sources:
    def __init__(self) -> None:
        self.stamps: Stamps = {}

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        """Note each of the user's files before it is read, and compile it from source.

        Cached bytecode is checked by size and whole seconds, so it misses a quick swap of two lines.
        An installed package is watched through its folder, which an upgrade changes.
        """
        original = SourceFileLoader.path_stats

        def path_stats(loader: SourceFileLoader, path: str) -> Any:
            if is_library(path):
                return original(loader, path)
            self.stamps[path] = _stamp(path)
            raise OSError("do not use the bytecode cache")

        self.stamps |= {entry: _stamp(entry) for entry in sys.path if entry.endswith(_INSTALLED)}
        SourceFileLoader.path_stats = path_stats  # type: ignore[method-assign, assignment]
        try:
            yield
        finally:
            SourceFileLoader.path_stats = original  # type: ignore[method-assign]

    def changed(self) -> bool:
        return any(_stamp(path) != stamp for path, stamp in self.stamps.items())

    def version(self) -> str:
        """The same for the same source and libraries, wherever they are."""
        parts = [sys.version.encode()]
        for path in self.stamps:
            with contextlib.suppress(OSError):
                if os.path.isdir(path):
                    parts += [x for x in os.listdir(os.fsencode(path)) if x.endswith(b".dist-info")]
                else:
                    with open(path, "rb") as file:
                        parts.append(hashlib.file_digest(file, "sha256").digest())
        return hashlib.sha256(b"".join(sorted(parts))).hexdigest()[:12]
