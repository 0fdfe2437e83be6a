"""Single measurements that several benchmarks take."""

from __future__ import annotations

import contextlib
import statistics
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TypeVar

import psutil

from scripts.benchmarks.daemon import Daemon, expect, now

T = TypeVar("T")

_STAMP_TIMEOUT_S = 120.0


def elapsed_ms(action: Callable[[], object]) -> float:
    started = now()
    action()
    return (now() - started) * 1000


def in_turns(subjects: Sequence[T], sample: Callable[[T, int], float], turns: int) -> list[float]:
    """Each subject's median. The order alternates, so that a drift in speed touches all alike."""
    samples: list[list[float]] = [[] for _ in subjects]
    for turn in range(turns):
        for i in sorted(range(len(subjects)), reverse=turn % 2 == 1):
            samples[i].append(sample(subjects[i], turn))
    return [statistics.median(each) for each in samples]


def idle_percent(daemons: Sequence[Daemon], idle_s: float) -> list[float]:
    """Each tree's share of one core over the same window."""
    started, before = now(), [cpu_s(daemon.processes()) for daemon in daemons]
    time.sleep(idle_s)
    used = [cpu_s(x.processes()) - then for x, then in zip(daemons, before, strict=True)]
    return [100 * each / (now() - started) for each in used]


def cpu_s(processes: Sequence[psutil.Process]) -> float:
    """With the time of reaped children, so that short-lived processes count too."""
    times = []
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            times.append(process.cpu_times())
    return sum(x.user + x.system + x.children_user + x.children_system for x in times)


def wake_ms(daemon: Daemon, id: str) -> float:
    """Each sample starts from a run that has no process, so it includes a fork and a replay."""
    daemon.await_suspension(id)
    path = daemon.folder / "stamp"
    path.write_text("")
    sent = now()
    daemon.client.send(id, str(path))
    return (stamped(path) - sent) * 1000


def stamped(path: Path) -> float:
    """The time that a tool writes to ``path``, once it has."""
    expect(lambda: path.read_text().endswith("\n"), f"a time in {path}", _STAMP_TIMEOUT_S, 0.05)
    return float(path.read_text())
