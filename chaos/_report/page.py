"""A judged history as one page that needs no other file and no network."""

from __future__ import annotations

import argparse
import base64
import bisect
import hashlib
import html
import json
import os
import sys
from collections import Counter
from collections.abc import Iterable, Sequence
from importlib import resources
from pathlib import Path
from typing import Any

from actors._common.text import inert, one_line
from chaos._checkers import recovery
from chaos._common.history import TrialHistory
from chaos._report.summary import (
    RECOVERY_COLUMNS,
    conclusion,
    facts,
    recovery_rows,
    sample,
    verdict_rows,
)
from chaos._report.timeline import timeline

_MAX_VIOLATIONS_SHOWN = 200
_MAX_MESSAGE = 2000
_EDGES_S = [10 ** (step / 5) for step in range(-14, 10)]  # Five bins a decade, from 1 ms to 100 s.
_TICKS = {0: "1 ms", 5: "10 ms", 10: "0.1 s", 15: "1 s", 20: "10 s"}
_BIN_WIDTH, _BIN_HEIGHT = 10, 80

_TIMELINE = """<h2>Timeline</h2>
<p class="note"><span class="key kill">kill</span> <span class="key fault">other fault</span>
<span class="key finished">attempt that completed</span> <span class="key died">died or failed</span>
<span class="key parked">parked</span> <span class="key suspended">suspended</span></p>
<div class="controls"><button id="earlier">Earlier</button><button id="later">Later</button>
<button id="closer">Zoom in</button><button id="wider">Zoom out</button>
<button id="whole">Whole trial</button>
<input id="find" type="search" placeholder="Find a run by id" aria-label="Find a run by id">
<span id="window" class="note"></span></div>
<noscript><p>The timeline needs JavaScript.</p></noscript>
<canvas id="overview" role="img" aria-label="Faults over the whole trial"></canvas>
<canvas id="timeline" role="img" aria-label="Attempts and faults over time"></canvas>
<p id="detail" class="note">Point at a mark to read it. Drag to move; Ctrl and the wheel zoom.</p>"""


def destination(text: str) -> Path:
    """The type of ``--report``: a bad path is refused before the trial, not after it."""
    path = Path(text)
    if os.path.isdir(path):
        raise argparse.ArgumentTypeError(f"{text!r} is a folder; name a file, such as report.html")
    if not os.path.isdir(path.parent):
        raise argparse.ArgumentTypeError(f"there is no folder {str(path.parent)!r}; make it first")
    if not os.access(path if os.path.exists(path) else path.parent, os.W_OK):
        raise argparse.ArgumentTypeError(f"{text!r} cannot be written; choose another place")
    return path


def write(path: Path, history: TrialHistory, summary: dict[str, Any]) -> None:
    """A page that cannot be written must not cost a long trial its verdict."""
    try:
        path.write_text(page(history, summary), encoding="utf-8")
    except OSError as error:
        print(f"the report cannot be written to {path}: {error.strerror}", file=sys.stderr)
    else:
        print(f"the report is in {path}", file=sys.stderr)


def page(history: TrialHistory, summary: dict[str, Any]) -> str:
    """`summary` is what `summarize` makes of `history`."""
    style, script = _asset("page.css"), _asset("page.js")
    policy = f"default-src 'none'; style-src {_digest(style)}; script-src {_digest(script)}"
    # With no "<" in it, nothing in the data can end its element.
    data = json.dumps(timeline(history), separators=(",", ":")).replace("<", "\\u003c")
    verdict, explained = _text(summary["verdict"]), _text(conclusion(summary))
    return f"""<!doctype html>
<html lang="en"><head><meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="{policy}">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>Perdure chaos, seed {_text(summary["seed"])}: {verdict}</title>
<style>{style}</style></head><body>
<h1>Perdure chaos: <span class="{verdict}">{explained}</span></h1>
<p><code>{_text(history.command)}</code></p>
{_table((), ([_cell(k), _cell(v)] for k, v in facts(summary).items()))}
{_violations(summary["violations"])}
{_TIMELINE}
{_recovery_section(history, summary)}
{_verdicts(summary)}
<script id="data" type="application/json">{data}</script>
<script>{script}</script>
</body></html>
"""


def _violations(violations: list[dict[str, Any]]) -> str:
    if not violations:
        return ""
    shown = sample(violations, _MAX_VIOLATIONS_SHOWN)
    rows = (
        [_cell(x["check"]), _run(x["run"]), _cell(one_line(x["message"], _MAX_MESSAGE), "message")]
        for x in shown
    )
    count = f"{len(shown)} of {len(violations):,}" if shown != violations else len(shown)
    head = [_heading(name) for name in ("check", "run", "what went wrong")]
    return f"<h2>Violations ({count})</h2>{_table(head, rows)}"


def _run(id: str | None) -> str:
    return f'<td><button data-run="{_text(id)}">{_text(id)}</button></td>' if id else _cell("")


def _verdicts(summary: dict[str, Any]) -> str:
    rows = []
    for promise, check, count in verdict_rows(summary):
        tone = "fail" if count else "note" if count is None else ""
        figure = "-" if count is None else f"{count:,}"
        rows.append([_cell(promise), _cell(check, tone), _cell(figure, f"number {tone}")])
    head = [_heading("promise"), _heading("check"), _heading("violations", "number")]
    return f"<h2>Promises and checks</h2>{_table(head, rows)}"


def _recovery_section(history: TrialHistory, summary: dict[str, Any]) -> str:
    figures = [_heading(name, "number") for name in RECOVERY_COLUMNS]
    rows = (
        [_cell(role), _cell(recovery.MEASURES[role]), *(_cell(x, "number") for x in cells)]
        for role, cells in recovery_rows(summary).items()
    )
    table = _table([_heading("role"), _heading("from the kill"), *figures], rows)
    charts = "".join(_histogram(role, x) for role, x in recovery.times(history).items() if x)
    return f'<h2>Recovery time, in ms</h2>{table}<div class="histograms">{charts}</div>'


def _histogram(role: str, seconds: Sequence[float]) -> str:
    """The axis is logarithmic, and the same for every role. The end bins take all beyond them."""
    counts = Counter(bisect.bisect(_EDGES_S, x) for x in seconds)
    most, floor, width = max(counts.values()), _BIN_HEIGHT + 14, _BIN_WIDTH * (len(_EDGES_S) + 1)
    parts = [f'<text x="0" y="10">tallest bar: {most:,}</text>']
    for place, label in _TICKS.items():
        x = place * _BIN_WIDTH
        parts.append(f'<line x1="{x}" x2="{x}" y1="14" y2="{floor + 14}"/>')
        parts.append(f'<text x="{x + 3}" y="{floor + 13}">{label}</text>')
    for place, count in sorted(counts.items()):
        height = max(round(count / most * _BIN_HEIGHT), 1)
        parts.append(
            f'<rect x="{place * _BIN_WIDTH}" y="{floor - height}" width="{_BIN_WIDTH - 1}" '
            f'height="{height}"><title>{count:,} {_bin_label(place)}</title></rect>'
        )
    return (
        f'<figure><figcaption>{_text(role)}</figcaption><svg viewBox="0 0 {width} {floor + 16}" '
        f'role="img" aria-label="Recovery times of the {_text(role)}">{"".join(parts)}'
        f'<line x1="0" x2="{width}" y1="{floor}" y2="{floor}"/></svg></figure>'
    )


def _bin_label(place: int) -> str:
    low = f"from {1000 * _EDGES_S[place - 1]:,.1f} ms" if place else ""
    high = f"under {1000 * _EDGES_S[place]:,.1f} ms" if place < len(_EDGES_S) else ""
    return ", ".join(filter(None, (low, high)))


def _table(head: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    top = f"<thead><tr>{''.join(head)}</tr></thead>" if head else ""
    body = "\n".join(f"<tr>{''.join(row)}</tr>" for row in rows)
    return f'<div class="scroll"><table>{top}<tbody>{body}</tbody></table></div>'


def _heading(text: str, classes: str = "") -> str:
    return f'<th class="{classes}">{_text(text)}</th>'


def _cell(text: str, classes: str = "") -> str:
    return f'<td class="{classes}">{_text(text)}</td>'


def _text(value: object) -> str:
    return html.escape(inert(str(value)))


def _asset(name: str) -> str:
    return resources.files(__package__).joinpath(name).read_text(encoding="utf-8")


def _digest(source: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()}'"
