"""What a batch of child runs costs, at two sizes."""

from __future__ import annotations

from pathlib import Path

from scripts.benchmarks.daemon import now, serve, store_in
from scripts.benchmarks.figure import Figure
from scripts.benchmarks.steps import batch

SIZES = (2_000, 20_000)


def measure(folder: Path) -> list[Figure]:
    small, large = (_one(folder / str(size), size) for size in SIZES)
    ratios = [Figure(a.name, b.value / a.value, "x") for a, b in zip(small, large, strict=True)]
    named = zip(
        (*(f"{size:,} children" for size in SIZES), "ratio"), (small, large, ratios), strict=True
    )
    return [
        Figure(f"{size}: {x.name}", x.value, x.unit) for size, figures in named for x in figures
    ]


def _one(folder: Path, size: int) -> list[Figure]:
    folder.mkdir()
    with serve(folder, max_actors=8) as daemon:
        daemon.client.run(batch, {"size": 1})  # The spawner's import is not part of the run.
        started = now()
        if daemon.client.run(batch, {"size": size}, id="batch") != size:
            raise RuntimeError("the batch lost results")
        taken_s, attempts = now() - started, daemon.client.show("batch")["attempt"]
    return [
        Figure("time", taken_s, "s"),
        Figure("store", Path(store_in(folder)).stat().st_size / 1e6, "MB"),
        Figure("the parent's attempts", attempts, ""),
    ]
