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

from bench import growth, live, recovery, steps, waiting
from bench.figure import Figure, medians

BENCHMARKS: dict[str, Callable[[Path], list[Figure]]] = {
    "steps": steps.measure,
    "recovery": recovery.measure,
    "growth": growth.measure,
    "live": live.measure,
    "waiting": waiting.measure,
}
ROUNDS = 3
# A size does not vary with the machine's load, and `waiting` takes many samples of its own.
ONCE = {"growth", "live", "waiting"}

# Where a store goes by default. The system's temporary folder is often in memory, with no fsync.
SCRATCH = Path(".perdure")


def main() -> None:
    parser = argparse.ArgumentParser(prog="sh scripts/bench", description=__doc__)
    known = ", ".join(BENCHMARKS)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"{known} (default: all)")
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    options = parser.parse_args()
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
    for number in range(1, count + 1):
        print(f"{name}: round {number} of {count}", file=sys.stderr)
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
    line = f"  {row['name']:<38}{number(row['value']):>7} {row['unit']:<10}{spread:<20}"
    if row["met"] is None:
        return line.rstrip()
    goal = f"under {row['under']}" if row["at_least"] is None else f"{row['at_least']} or more"
    return f"{line}target {goal}: {'met' if row['met'] else 'MISSED'}"


def number(value: float) -> str:
    return f"{value:,.0f}" if value >= 10 else f"{value:.2f}"


if __name__ == "__main__":
    main()
