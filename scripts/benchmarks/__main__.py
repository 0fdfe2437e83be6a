"""Runs the named benchmarks and prints their medians."""

from __future__ import annotations

import argparse
import json
import os
import platform
import sqlite3
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

from scripts.benchmarks import (
    batches,
    costs,
    growth,
    imports,
    live,
    postgres,
    scale,
    simulation,
    streams,
    waiting,
)
from scripts.benchmarks.agents import compare as agents
from scripts.benchmarks.figure import Figure, medians, number
from scripts.benchmarks.peers import chart, compare

BENCHMARKS: dict[str, Callable[[Path], list[Figure]]] = {
    "agents": agents.measure,
    "peers": compare.measure,
    "costs": costs.measure,
    "scale": scale.measure,
    "growth": growth.measure,
    "live": live.measure,
    "imports": imports.measure,
    "simulation": simulation.measure,
    "waiting": waiting.measure,
    "streams": streams.measure,
    "batches": batches.measure,
    "postgres": postgres.measure,
}
ROUNDS = 3
# A size does not vary with the machine's load, and `scale` and `waiting` take minutes a round.
ONCE = {"scale", "growth", "live", "waiting", "streams", "batches"}

# Where a store goes by default. The system's temporary folder is often in memory, with no fsync.
SCRATCH = Path(".perdure")


def main() -> None:
    parser = argparse.ArgumentParser(prog="sh scripts/bench", description=__doc__)
    known = ", ".join(BENCHMARKS)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"{known} (default: all)")
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    parser.add_argument(
        "--chart", metavar="FILE", help="measure nothing; print an SVG of the saved JSON of peers"
    )
    options = parser.parse_args()
    if options.chart:
        try:
            print(chart.draw(json.loads(Path(options.chart).read_text())))
        except (OSError, ValueError, KeyError, TypeError) as error:
            parser.error(f"cannot read {options.chart} as the output of `peers --json`: {error!r}")
        return
    for name in options.names:
        if name not in BENCHMARKS:
            parser.error(f"there is no benchmark {name!r}; choose from {known}")
    machine = describe_machine()
    results = {name: take(name) for name in options.names or BENCHMARKS}
    if options.json:
        print(json.dumps({"machine": machine, "benchmarks": results}))
        return
    print(", ".join(f"{key} {value}" for key, value in machine.items()))
    for name, rows in results.items():
        how = "one round" if name in ONCE else f"median of {ROUNDS}"
        print(f"\n{name} ({how})", *map(render, rows), sep="\n")


def take(name: str) -> list[dict[str, Any]]:
    SCRATCH.mkdir(mode=0o700, exist_ok=True)
    rounds, count = [], 1 if name in ONCE else ROUNDS
    for nth in range(1, count + 1):
        print(f"{name}: round {nth} of {count}", file=sys.stderr)
        with tempfile.TemporaryDirectory(prefix="bench-", dir=SCRATCH) as folder:
            rounds.append(BENCHMARKS[name](Path(folder).resolve()))
    return medians(rounds)


def describe_machine() -> dict[str, object]:
    return {
        "system": f"{platform.system()} {platform.machine()}",
        "cores": os.cpu_count(),
        "load": round(os.getloadavg()[0], 2),
        "python": platform.python_version(),
        "sqlite": sqlite3.sqlite_version,
    }


def render(row: dict[str, Any]) -> str:
    spread = f"({number(min(row['samples']))} to {number(max(row['samples']))})"
    return f"  {row['name']:<46}{number(row['value']):>7} {row['unit']:<10}{spread}"


if __name__ == "__main__":
    main()
