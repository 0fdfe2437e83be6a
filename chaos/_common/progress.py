"""One line that shows how far a trial has come. It is drawn only on a terminal."""

from __future__ import annotations

import contextlib
import os
import time
from collections.abc import Callable, Iterator
from typing import TextIO

_BAR = 20
_ERASE = "\r\x1b[K"


def line(
    kills: int,
    runs: int,
    elapsed_s: float,
    kills_wanted: int | None,
    duration_s: float | None,
    noun: str = "kills",
) -> str:
    """The bar is the fault phase, which ends at whichever of its goals comes first."""
    shares = [kills / kills_wanted] if kills_wanted else []
    shares += [elapsed_s / duration_s] if duration_s else []
    share = min(max(shares, default=1.0), 1.0)
    bar = ("#" * int(share * _BAR)).ljust(_BAR, ".")
    goal = f"/{kills_wanted:,}" if kills_wanted else ""
    text = f"{_clock(elapsed_s)} [{bar}] {kills:,}{goal} {noun}, {runs:,} runs done"
    if share == 1:
        return f"{text}, calm"
    return f"{text}, {_clock(elapsed_s / share - elapsed_s)} left" if share >= 0.02 else text


def _clock(seconds: float) -> str:
    minutes, rest = divmod(int(seconds), 60)
    return f"{minutes}:{rest:02}"


@contextlib.contextmanager
def open_progress(
    stream: TextIO, kills: int | None, duration_s: float | None = None, noun: str = "kills"
) -> Iterator[Callable[[int, int], None]]:
    """Yields what to call with the kills landed and the runs completed. The line is then erased."""
    if not stream.isatty() or os.environ.get("TERM") == "dumb":
        yield lambda landed, runs: None
        return
    began = time.monotonic()

    def show(landed: int, runs: int) -> None:
        text = line(landed, runs, time.monotonic() - began, kills, duration_s, noun)
        width = os.get_terminal_size(stream.fileno()).columns or 80
        # A line that wrapped could not be drawn over.
        print(_ERASE + text[: width - 1], end="", file=stream, flush=True)

    try:
        yield show
    finally:
        print(_ERASE, end="", file=stream, flush=True)
