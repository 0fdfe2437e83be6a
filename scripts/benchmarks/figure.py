"""One measured quantity, and its median over several rounds."""

from __future__ import annotations

import statistics
from dataclasses import asdict, dataclass
from typing import Any


@dataclass(frozen=True)
class Figure:
    name: str
    value: float
    unit: str


def medians(rounds: list[list[Figure]]) -> list[dict[str, Any]]:
    """For each figure, its median over the rounds, with the samples beside it."""
    rows = []
    for samples in zip(*rounds, strict=True):
        values = [sample.value for sample in samples]
        median = samples[values.index(statistics.median_low(values))]
        rows.append({**asdict(median), "samples": values})
    return rows


def number(value: float) -> str:
    return f"{value:,.0f}" if value >= 10 else f"{value:.2f}"
