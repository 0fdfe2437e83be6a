"""Draws the saved JSON of the ``peers`` benchmark as one self-contained SVG."""

from __future__ import annotations

from html import escape
from typing import Any

from scripts.benchmarks.figure import number
from scripts.benchmarks.peers import compare
from scripts.benchmarks.peers.environment import VERSIONS

_Rows = dict[str, dict[str, Any]]

_WIDTH, _MARGIN, _BARS_X, _BARS_WIDTH, _ROW, _HEADING, _GAP = 760, 24, 196, 370, 21, 14, 28
_TITLES = {
    compare.SERIAL: ("One run", "steps a second, more is better"),
    compare.CONCURRENT: ("64 runs of 100 steps at once", "steps a second, more is better"),
    compare.SHORT: ("Five-step runs, 8 at a time", "runs a second, more is better"),
    compare.RECOVERY: ("Kill to next step, after 1,000 steps", "milliseconds, less is better"),
    compare.STORAGE: ("Store after 1,000 turns of 2 KB", "megabytes, less is better"),
}
_UNSYNCED = f"{compare.LOOMFLOW} (no fsync)"
# The chart brings its own background, so it reads well even where page and system themes differ.
_STYLE = """
text { font: 13px system-ui, -apple-system, "Segoe UI", Helvetica, Arial, sans-serif; fill: #1f2328 }
.card { fill: #fff; stroke: #d1d9e0 } .title { font-size: 15px; font-weight: 600 }
.note { font-size: 12px; font-weight: 400; fill: #59636e } .strong { font-weight: 600 }
.ours { fill: #0969da } .peer { fill: #818b98 } .aside { fill: #d1d9e0 }
@media (prefers-color-scheme: dark) {
  text { fill: #f0f6fc } .card { fill: #0d1117; stroke: #3d444d } .note { fill: #9198a1 }
  .ours { fill: #4493f8 } .peer { fill: #7d8590 } .aside { fill: #3d444d }
}
"""


def draw(saved: dict[str, Any]) -> str:
    rows = {row["name"]: row for row in saved["benchmarks"]["peers"]}
    parts, y = [], _MARGIN + 14
    for workload, (title, note) in _TITLES.items():
        parts.append(
            f'<text x="{_MARGIN}" y="{y}" class="title">{title}'
            f'<tspan dx="10" class="note">{note}</tspan></text>'
        )
        bars = _bars(rows, workload, y + _HEADING)
        parts += bars
        y += _HEADING + len(bars) * _ROW + _GAP
    for line in _footnotes(saved["machine"], len(next(iter(rows.values()))["samples"])):
        parts.append(f'<text x="{_MARGIN}" y="{y}" class="note">{escape(line)}</text>')
        y += 18
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{_WIDTH}" height="{y}" '
            f'viewBox="0 0 {_WIDTH} {y}" role="img">',
            "<title>Perdure beside DBOS, LangGraph, LoomFlow and bare SQLite</title>",
            f"<style>{_STYLE}</style>",
            f'<rect x=".5" y=".5" width="{_WIDTH - 1}" height="{y - 1}" rx="8" class="card"/>',
            *parts,
            "</svg>",
        ]
    )


def _bars(rows: _Rows, workload: str, top: int) -> list[str]:
    ours = compare.ours_in(workload)
    names = [*ours, *compare.BASELINES, compare.LOOMFLOW, compare.FLOOR]
    values = {name: rows[compare.figure_name(workload, name)]["value"] for name in names}
    bars = []
    for place, (name, value) in enumerate(values.items()):
        y, width = top + place * _ROW, max(2, _BARS_WIDTH * value / max(values.values()))
        kind = "ours" if name in ours else "peer" if name in compare.BASELINES else "aside"
        weight = ' class="strong"' if name in ours else ""
        ratio = _ratio(rows[compare.ratio_name(workload, name)]) if name in ours else ""
        bars.append(
            f'<text x="{_BARS_X - 10}" y="{y + 12}" text-anchor="end"{weight}>'
            f"{_UNSYNCED if name == compare.LOOMFLOW else name}</text>"
            f'<rect x="{_BARS_X}" y="{y}" width="{width:.1f}" height="15" rx="2" class="{kind}"/>'
            f'<text x="{_BARS_X + width + 8:.1f}" y="{y + 12}"{weight}>{number(value)}{ratio}</text>'
        )
    return bars


def _ratio(row: dict[str, Any]) -> str:
    value, word = row["value"], row["unit"].removeprefix("x ")
    if word == "floor":
        word = compare.FLOOR
    elif value < 1:
        value, word = 1 / value, "slower" if word == "faster" else "later"
    digits = 0 if value >= 10 else 1 if value >= 2 else 2
    return f'<tspan dx="10" class="ours">{value:.{digits}f}&#215; {escape(word)}</tspan>'


def _footnotes(machine: dict[str, Any], rounds: int) -> list[str]:
    peers = ", ".join(
        f"{name} {VERSIONS[name.lower()]}" for name in (*compare.BASELINES, compare.LOOMFLOW)
    )
    return [
        f"Medians of {rounds} rounds. Speed is compared with the better of DBOS and LangGraph.",
        f"{machine['system']}, {machine['cores']} cores, Python {machine['python']}, "
        f"SQLite {machine['sqlite']}. {peers}.",
    ]
