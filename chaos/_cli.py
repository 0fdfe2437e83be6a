"""``python -m chaos``."""

from __future__ import annotations

import argparse
import contextlib
import json
import secrets
import shutil
import signal
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import msgspec

from actors import PerdureError
from actors._common import passwords
from chaos import _flags
from chaos._common.history import TrialHistory, load, save
from chaos._common.progress import open_progress
from chaos._report import page
from chaos._report.summary import render, summarize
from chaos._trial.sweep import run_sweep
from chaos._trial.trial import run_trial

_EXIT_CODES = {"pass": 0, "fail": 1, "unknown": 3}
_BAD_USAGE = 2
_INTERRUPTED = 130


def main() -> int:
    passwords.hide_from_title()
    options = _flags.parse()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # Clean up after `timeout`, too.
    try:
        if options.target:
            from chaos._crash_test import run

            return run.main(options)
        if options.simulate:
            return _simulate(options)
        if not options.check:
            summary = _run(options)
        elif history := _load(options.check):
            summary = _judge(history, options.report)
        else:
            return _BAD_USAGE
    except PerdureError as error:
        print(f"error: {error}", file=sys.stderr)
        return _BAD_USAGE
    except KeyboardInterrupt:
        print("\ninterrupted", file=sys.stderr)
        return _INTERRUPTED
    print(json.dumps(summary) if options.json else render(summary))
    return _EXIT_CODES[summary["verdict"]]


def _simulate(options: argparse.Namespace) -> int:
    from chaos._programs import campaign
    from chaos._report import simulated

    seed = secrets.randbelow(1_000_000) if options.seed is None else options.seed
    kills, duration_s = options.kills, options.duration
    if kills is None and duration_s is None:
        kills = _flags.SIMULATED_KILLS
    print(f"simulating from seed {seed}", file=sys.stderr)
    with open_progress(sys.stderr, kills, duration_s) as progress:
        done = campaign.run(seed, kills, duration_s, progress, bool(options.frameworks))
    summary = simulated.summarize(done, seed)
    print(json.dumps(summary) if options.json else simulated.render(summary))
    return _EXIT_CODES[summary["verdict"]]


def _load(path: Path) -> TrialHistory | None:
    try:
        return load(path)
    except (OSError, msgspec.DecodeError) as error:
        print(f"error: cannot read a history from {path}: {error}", file=sys.stderr)
        return None


def _judge(history: TrialHistory, report: Path | None) -> dict[str, Any]:
    summary = summarize(history)
    if report:
        page.write(report, history, summary)
    return {**summary, "kept": None}


def _run(options: argparse.Namespace) -> dict[str, Any]:
    """Run a trial in a temporary folder, which is kept only if it holds a failure."""
    settings = _flags.settings(options, secrets.randbelow(1_000_000))
    print(f"running: {settings.command}", file=sys.stderr)
    folder, keep = Path(tempfile.mkdtemp(prefix="perdure-chaos-")).resolve(), False
    try:
        with contextlib.ExitStack() as stack:
            run: Callable[..., TrialHistory] = run_sweep if options.sweep else run_trial
            goal, noun, database = settings.kills, "kills", None
            if settings.hosts:
                from chaos._hosts.database import open_database
                from chaos._hosts.trial import run_hosts

                database = stack.enter_context(open_database(options.store, options.restart))
                run = partial(run_hosts, database=database)
                goal, noun = settings.fault_count, "faults"
            with open_progress(sys.stderr, goal, settings.duration_s, noun) as progress:
                history = run(settings, folder, progress)
            summary = _judge(history, options.report)
            keep = summary["verdict"] == "fail"
            if database:
                database.keep = keep
        if keep:
            save(history, folder / "history.json")
            what = "hosts' logs" if settings.hosts else "store"
            print(f"the {what}, witness and history are kept in {folder}", file=sys.stderr)
            print(f"to repeat the plan: {settings.command}", file=sys.stderr)
        return {**summary, "kept": str(folder) if keep else None}
    finally:
        if not keep:
            shutil.rmtree(folder, ignore_errors=True)
