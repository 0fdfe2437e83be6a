"""What grows, and how fast, at ten times the steps in a run, finished runs and waiting runs."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import psutil

from scripts.benchmarks import fill
from scripts.benchmarks.daemon import Daemon, expect, now, serve, store_in
from scripts.benchmarks.figure import Figure
from scripts.benchmarks.probes import elapsed_ms, idle_percent, in_turns, stamped, wake_ms
from scripts.benchmarks.steps import brief, veteran

SIZE = 10_000
FACTOR = 10
IDLE_S = 5.0
SAMPLES = 21
SLOW_SAMPLES = 3

_LONG = "long"
_RECORD_TIMEOUT_S = 900.0


@dataclass(frozen=True)
class _Pair:
    """Two stores that differ only in size."""

    noun: str
    sizes: dict[Path, int]

    @classmethod
    def under(cls, folder: Path, noun: str, size: int) -> _Pair:
        sizes = {folder / f"{noun}-{n}": n for n in (size, size * FACTOR)}
        for each in sizes:
            each.mkdir()
        return cls(noun, sizes)

    @contextlib.contextmanager
    def served(self) -> Iterator[list[Daemon]]:
        with contextlib.ExitStack() as stack:
            yield [stack.enter_context(serve(folder)) for folder in self.sizes]

    def each(self, what: str, values: Sequence[float], unit: str) -> list[Figure]:
        return [
            Figure(f"{size:,} {self.noun}: {what}", value, unit)
            for size, value in zip(self.sizes.values(), values, strict=True)
        ]

    def growth(self, what: str, values: Sequence[float], unit: str) -> list[Figure]:
        ratio = Figure(f"{FACTOR}x {self.noun}: {what}", values[1] / values[0], "x")
        return [*self.each(what, values, unit), ratio]


def measure(folder: Path, size: int = SIZE, idle_s: float = IDLE_S) -> list[Figure]:
    return [*steps(folder, size), *finished(folder, size, idle_s), *waiting(folder, size, idle_s)]


def steps(folder: Path, size: int = SIZE) -> list[Figure]:
    pair = _Pair.under(folder, "steps", size)
    with pair.served() as daemons:
        recorded = [_record_s(daemon, pair.sizes[daemon.folder]) for daemon in daemons]
        requests = _requests(pair, daemons, lambda daemon, turn: _LONG)
        replays = in_turns(daemons, _replay_ms, SLOW_SAMPLES)
        peaks = [_peak_mib(_victim(daemon, SLOW_SAMPLES)) for daemon in daemons]
        for daemon in daemons:
            _victim(daemon, SLOW_SAMPLES).kill()
            daemon.client.wait(_LONG, timeout=_RECORD_TIMEOUT_S)
    return [
        *pair.growth("first run", recorded, "s"),
        *pair.growth("kill to next step", replays, "ms"),
        *pair.growth("peak RSS in replay", peaks, "MiB"),
        *requests,
        *_files(pair),
    ]


def finished(folder: Path, size: int = SIZE, idle_s: float = IDLE_S) -> list[Figure]:
    return _many(_Pair.under(folder, "finished", size), fill.finished, idle_s, wake=False)


def waiting(folder: Path, size: int = SIZE, idle_s: float = IDLE_S) -> list[Figure]:
    return _many(_Pair.under(folder, "waiting", size), fill.waiting, idle_s, wake=True)


def _many(
    pair: _Pair, make: Callable[[Path, int], None], idle_s: float, *, wake: bool
) -> list[Figure]:
    def pick(daemon: Daemon, turn: int) -> str:
        return fill.name(turn * pair.sizes[daemon.folder] // SAMPLES)

    for folder, size in pair.sizes.items():
        make(folder, size)
    fill.verify(*next(iter(pair.sizes.items())))
    figures = _files(pair)
    starts = in_turns(list(pair.sizes), _start_ms, SLOW_SAMPLES)
    figures += pair.growth("daemon start", starts, "ms")
    with pair.served() as daemons:
        figures += _requests(pair, daemons, pick)
        if wake:
            wakes = in_turns(daemons, lambda x, turn: wake_ms(x, pick(x, turn)), SAMPLES)
            figures += pair.growth("wake", wakes, "ms")
            for daemon in daemons:
                daemon.await_suspension(pick(daemon, SAMPLES - 1))
        newest = in_turns(
            daemons, lambda x, _: elapsed_ms(lambda: x.client.list(limit=50)), SAMPLES
        )
        figures += pair.growth("list the newest 50", newest, "ms")
        whole = in_turns(daemons, lambda x, _: elapsed_ms(x.client.list), 1)
        figures += pair.growth("list all", whole, "ms")
        figures += pair.each("idle CPU", idle_percent(daemons, idle_s), "% core")
        figures += pair.growth("PSS of the tree", [x.pss_mib() for x in daemons], "MiB")
    return figures


def _requests(
    pair: _Pair, daemons: list[Daemon], pick: Callable[[Daemon, int], str]
) -> list[Figure]:
    def show_ms(daemon: Daemon, turn: int) -> float:
        return elapsed_ms(lambda: daemon.client.show(pick(daemon, turn)))

    def submit_ms(daemon: Daemon, turn: int) -> float:
        id = f"new-{turn}"
        taken = elapsed_ms(lambda: daemon.client.start(brief, id=id))
        daemon.client.wait(id)
        daemon.await_exit(id)
        return taken

    return [
        *pair.growth("show", in_turns(daemons, show_ms, SAMPLES), "ms"),
        *pair.growth("submit", in_turns(daemons, submit_ms, SAMPLES), "ms"),
    ]


def _files(pair: _Pair) -> list[Figure]:
    """The stores must be closed, so that no write-ahead log is left."""
    sizes = [Path(store_in(folder)).stat().st_size / 1e6 for folder in pair.sizes]
    return pair.growth("store", sizes, "MB")


def _start_ms(folder: Path, _: int) -> float:
    """Until a new run's result, since a daemon may answer before it has read its store."""
    started = now()
    with serve(folder) as daemon:
        daemon.client.run(brief)
        return (now() - started) * 1000


def _record_s(daemon: Daemon, steps: int) -> float:
    daemon.client.run(brief)  # The spawner's import is not part of the run.
    input = {"folder": str(daemon.folder), "steps": steps, "kills": SLOW_SAMPLES + 1}
    started = now()
    daemon.client.start(veteran, input, id=_LONG)
    _victim(daemon, 0)
    return now() - started


def _victim(daemon: Daemon, kill: int) -> psutil.Process:
    """The long run's process, once it waits for this kill."""
    expect((daemon.folder / f"kill-{kill}").exists, "the long run", _RECORD_TIMEOUT_S, 0.02)
    (pid,) = [row["pid"] for row in daemon.client.ps() if row["run"] == _LONG]
    return psutil.Process(pid)


def _replay_ms(daemon: Daemon, kill: int) -> float:
    victim = _victim(daemon, kill)
    killed = now()
    victim.kill()
    return (stamped(daemon.folder / f"kill-{kill}") - killed) * 1000


def _peak_mib(process: psutil.Process) -> float:
    (kib,) = re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text())
    return int(kib) / 1024
