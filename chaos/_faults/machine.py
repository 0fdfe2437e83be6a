"""The harness's side of a simulated machine. `shim` is the side inside each process."""

from __future__ import annotations

import contextlib
import mmap
import os
import random
from collections.abc import Iterator
from pathlib import Path
from typing import Literal

from chaos._common.environment import overriding
from chaos._faults import shim

DiskState = Literal["well", "full", "write_error", "sync_error"]

_STATES = {
    "well": shim.WELL,
    "full": shim.FULL,
    "write_error": shim.WRITE_ERROR,
    "sync_error": shim.SYNC_ERROR,
}
_PAGE = 4096


class Machine:
    """Moves the clock, breaks the disk and cuts the power of the processes of a trial."""

    def __init__(self, folder: Path, store: Path, dials: mmap.mmap) -> None:
        self.clock_offset_s = 0.0
        self._folder = folder
        self._store = store
        self._dials = dials
        self._disk: DiskState = "well"

    @property
    def attached(self) -> bool:
        """Whether a journal has run on the simulated disk. Until then, disk faults do nothing."""
        return (self._folder / "attached").exists()

    def jump_clock(self, by_s: float) -> None:
        """Move ``time.time()`` in every process of the trial, but not in this one."""
        self.clock_offset_s += by_s
        self._publish()

    def set_disk(self, state: DiskState) -> None:
        self._disk = state
        self._publish()

    def _publish(self) -> None:
        shim.DIALS.pack_into(self._dials, 0, self.clock_offset_s, _STATES[self._disk])

    def lose_unsynced(self, chance: random.Random) -> int:
        """Finish a power cut, and return how many pages it lost.

        No process may have the store open, or be able to open it, meanwhile. Two cuts in three lose
        all that was written since each file's last sync; the third keeps a random half of it.
        """
        keep = chance.choice((0.0, 0.0, 0.5))
        lost = 0
        for path in (self._store, Path(f"{self._store}-wal")):
            copy = self._folder / "synced" / path.name
            if path.exists() and copy.exists():
                survived, pages = _surviving(copy.read_bytes(), path.read_bytes(), keep, chance)
                lost += pages
                path.write_bytes(survived)
                copy.write_bytes(survived)
        Path(f"{self._store}-shm").unlink(missing_ok=True)
        return lost


def _surviving(
    synced: bytes, written: bytes, keep: float, chance: random.Random
) -> tuple[bytes, int]:
    disk, lost = bytearray(synced), 0
    for start in range(0, len(written), _PAGE):
        page = written[start : start + _PAGE]
        if page == synced[start : start + _PAGE]:
            continue
        if chance.random() < keep:
            disk.extend(bytes(max(start - len(disk), 0)))
            disk[start : start + len(page)] = page
        else:
            lost += 1
    return bytes(disk), lost


@contextlib.contextmanager
def open_machine(folder: Path, store: Path, *, power_loss: bool) -> Iterator[Machine]:
    """Python processes that start inside the block run on the machine, which lives in ``folder``."""
    (folder / "synced" if power_loss else folder).mkdir(parents=True)
    (folder / "dials").write_bytes(bytes(shim.DIALS.size))
    path = [str(Path(__file__).with_name("site")), os.environ.get("PYTHONPATH")]
    ours = {"CHAOS_MACHINE": str(folder), "PYTHONPATH": os.pathsep.join(filter(None, path))}
    with (
        overriding(ours),
        open(folder / "dials", "r+b") as file,
        mmap.mmap(file.fileno(), 0) as dials,
    ):
        yield Machine(folder, store, dials)
