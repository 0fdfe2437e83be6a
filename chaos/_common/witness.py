"""The witness: a file outside the journal in which workloads note what really happened.

The checkers compare it with the store, so the runtime is never judged by its own record alone.
"""

from __future__ import annotations

import os
import time
from pathlib import Path

import msgspec

from chaos._common.history import Note

_decoder = msgspec.json.Decoder(Note)


def write_note(path: str, note: Note) -> None:
    """Append one line with one system call, so that writers never interleave."""
    note = msgspec.structs.replace(note, time=time.monotonic())
    descriptor = os.open(path, os.O_WRONLY | os.O_APPEND)
    try:
        os.write(descriptor, b"\n" + msgspec.json.encode(note))
    finally:
        os.close(descriptor)


def read_notes(path: str, run: str | None = None, start: int = 0) -> list[Note]:
    """Every whole note, or those of one run. `start` is a size that the file once had.

    SIGKILL can cut a write short where it crosses a page. Each note starts with its own newline,
    so the stump spoils no other, and every reader agrees that it never happened.
    """
    with open(path, "rb") as file:
        file.seek(start)
        lines = file.read().split(b"\n")[bool(start) :]  # The first may be the end of a note.
    wanted = b"" if run is None else b'"run":' + msgspec.json.encode(run)
    return [_decoder.decode(line) for line in lines if wanted in line and line.endswith(b"}")]


def effect(path: str, run: str, key: str) -> Note | None:
    """The effect of a step, if it has happened."""
    return next((x for x in read_notes(path, run) if x.kind == "effect" and x.key == key), None)


class LineCounter:
    """Counts the lines of a growing witness without reading any twice."""

    def __init__(self, path: str) -> None:
        self._path = path
        self._offset = 0
        self._lines = 0

    def lines(self) -> int:
        with open(self._path, "rb") as file:
            file.seek(self._offset)
            new = file.read()
        self._offset += len(new)
        self._lines += new.count(b"\n")
        return self._lines


def scratch_path(path: str, name: str) -> Path:
    """The path of a scratch file in the witness's folder."""
    return Path(path).with_name(name)
