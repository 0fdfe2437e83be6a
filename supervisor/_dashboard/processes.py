"""The supervisor's processes, and what they have started, as a tree."""

from __future__ import annotations

import contextlib
from collections import defaultdict
from collections.abc import Iterator

import psutil

from actors._journal.stores.address import Address
from supervisor._dashboard.parameters import Json
from supervisor._views.reader import Reader

_ROWS = 2000


def tree(address: Address) -> Json:
    """Rows with a depth, each after its parent."""
    reader = Reader(address, "")
    if not (known := {row["pid"]: row for row in reader.ps()}):
        return {"processes": []}
    with reader.reading() as store:
        users = {run.process.pid: run.user for run in store.held() if run.process}
    root, pids = next(iter(known)), set(known)
    with contextlib.suppress(psutil.Error):
        pids |= {child.pid for child in psutil.Process(root).children(recursive=True)}
    below: dict[int, list[Json]] = defaultdict(list)
    for pid in sorted(pids, key=lambda pid: (pid not in known, pid))[:_ROWS]:
        row: Json = {"pid": pid, "role": "subprocess", "user": users.get(pid)}
        row |= {**known.get(pid, {}), **_measure(pid)}
        parent = row.pop("parent", root)  # An actor outlives its spawner.
        below[0 if pid == root else parent if parent in pids else root].append(row)

    def walk(pid: int, depth: int) -> Iterator[Json]:
        for row in below.pop(pid, []):
            yield row | {"depth": depth}
            yield from walk(row["pid"], min(depth + 1, 10))

    return {"processes": list(walk(0, 0))}


def _measure(pid: int) -> Json:
    try:
        with (process := psutil.Process(pid)).oneshot():
            return {
                "parent": process.ppid(),
                "name": process.name(),  # A command line may hold secrets.
                "memory": process.memory_info().rss,
                "cpu_s": round(sum(process.cpu_times()[:2]), 1),
                "started": round(process.create_time()),
            }
    except psutil.Error:
        return {}
