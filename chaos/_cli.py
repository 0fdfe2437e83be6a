"""``python -m chaos``."""

from __future__ import annotations

import argparse
import json
import secrets
import shutil
import signal
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

from chaos import _history, _progress, _report, _report_html
from chaos._trial import Settings, run_trial

_EXIT_CODES = {"pass": 0, "fail": 1, "unknown": 3}
_INTERRUPTED = 130


def main() -> int:
    options = _parser().parse_args()
    seed = secrets.randbelow(1_000_000) if options.seed is None else options.seed
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # Clean up after `timeout`, too.
    try:
        summary = _judge(Settings(seed, options.runs, options.kills), options.report)
    except KeyboardInterrupt:
        print("\ninterrupted", file=sys.stderr)
        return _INTERRUPTED
    print(json.dumps(summary) if options.json else _report.render(summary))
    return _EXIT_CODES[summary["verdict"]]


def _judge(settings: Settings, report: Path | None) -> dict[str, Any]:
    """Run a trial in a temporary folder, which is kept only if it holds a failure."""
    command = (
        f"python -m chaos --seed {settings.seed} --runs {settings.runs} --kills {settings.kills}"
    )
    print(f"running: {command}", file=sys.stderr)
    folder, keep = Path(tempfile.mkdtemp(prefix="perdure-chaos-")).resolve(), False
    try:
        with _progress.open_progress(sys.stderr, settings.kills) as progress:
            history = run_trial(settings, folder, progress)
        summary = _report.summarize(history)
        if report:
            _report_html.write(report, history, summary)
        if keep := summary["verdict"] == "fail":
            _history.save(history, folder / "history.json")
            print(f"the store, witness and history are kept in {folder}", file=sys.stderr)
            print(f"to repeat the plan: {command}", file=sys.stderr)
        return {**summary, "kept": str(folder) if keep else None}
    finally:
        if not keep:
            shutil.rmtree(folder, ignore_errors=True)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="python -m chaos",
        description="Start Perdure on a temporary store, SIGKILL its processes at random, "
        "and check that it kept its promises.",
        epilog="exit codes: 0 pass, 1 a violation, 2 bad usage, 3 too few kills landed to tell",
    )
    add = parser.add_argument
    add("--seed", type=int, metavar="N", help="fixes the plan of runs and kills (default: random)")
    add(
        "--runs",
        type=_at_least(1),
        default=12,
        metavar="N",
        help="runs to make; more are added until every kill has landed (default: %(default)s)",
    )
    add(
        "--kills",
        type=_at_least(0),
        default=20,
        metavar="N",
        help="kills to land (default: %(default)s)",
    )
    add("--report", type=_report_html.destination, metavar="FILE.html", help="also write a page")
    add("--json", action="store_true", help="print the report as one JSON object")
    return parser


def _at_least(least: int) -> Callable[[str], int]:
    def parse(text: str) -> int:
        if not text.isdecimal() or int(text) < least:
            raise argparse.ArgumentTypeError(f"expected a whole number from {least}, not {text!r}")
        return int(text)

    return parse
