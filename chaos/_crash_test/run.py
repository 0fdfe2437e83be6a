"""Crash a user's own actor: `crash_test`, and ``python -m chaos TARGET``."""

from __future__ import annotations

import argparse
import contextlib
import itertools
import json
import math
import os
import secrets
import shlex
import shutil
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import TYPE_CHECKING, Any

from actors import PerdureError, UsageError
from actors import _values as values
from actors._api.submission import identify
from actors._common import codec
from actors._common.text import inert
from actors._values.inputs import encode_input
from chaos._common.progress import open_progress
from chaos._crash_test import plan
from chaos._crash_test.judge import judge, verdict
from chaos._crash_test.record import ROLES, PlannedKill
from chaos._crash_test.report import CrashReport
from chaos._crash_test.runner import Runner, open_runner
from chaos._workloads.model import pointed_at
from chaos.mock import MockAnthropic, MockOpenAI
from supervisor._cli.io import read_json

if TYPE_CHECKING:
    from actors import Actor

_KILLS = 10
_TIMEOUT_S = 300.0
_DEFAULT_ROLES = ("actor",)
_EXIT_CODES = {"pass": 0, "fail": 1, "unknown": 3}
_BAD_USAGE = 2


@dataclass(frozen=True)
class _Test:
    target: Actor[Any] | str
    input: Mapping[str, Any] | None
    sweep: bool
    kills: int | None
    seed: int
    from_run: str | None
    store: str | os.PathLike[str] | None
    user: str | None
    timeout_s: float = _TIMEOUT_S
    messages: Sequence[object] = ()
    roles: Sequence[str] = _DEFAULT_ROLES
    duration_s: float | None = None
    input_file: str | None = None  # As @FILE, to keep the command short.
    message_files: Sequence[str | None] = ()  # The same, for each message.


def crash_test(
    target: Actor[Any] | str,
    input: Mapping[str, Any] | None = None,
    *,
    sweep: bool = False,
    kills: int | None = None,
    seed: int | None = None,
    from_run: str | None = None,
    store: str | os.PathLike[str] | None = None,
    user: str | None = None,
    timeout_s: float = _TIMEOUT_S,
    messages: Sequence[object] = (),
    roles: Sequence[str] = _DEFAULT_ROLES,
) -> CrashReport:
    """Run an actor once undisturbed and once more for each kill. Its tools really run.

    The report is true if the test passed; otherwise it is also printed to stderr. The test sets
    environment variables while it lasts, so make one at a time in a process.

    Args:
        target: An actor, or ``file.py:name`` or ``package.module:name``.
        input: The actor's input; by default none, or that of `from_run`.
        sweep: Kill at every crash point in turn.
        kills: How many kills to try. By default 10, or fewer if that covers every point.
        seed: Fixes the choice of points.
        from_run: The id of a finished run whose model replies a mock then serves.
        store: The store that holds `from_run`. It is only read.
        user: The user that `from_run` belongs to.
        timeout_s: Give up on a run in which no step begins or ends for this long.
        messages: Put in each run's mailbox, in this order, before it begins. An actor that takes
            them all and waits for more is tested up to that wait.
        roles: Which processes to kill, of "actor", "journal" and "supervisor".

    Returns:
        A `CrashReport`, so that a test can be ``assert crash_test(my_actor, {"n": 3})``.

    Raises:
        UsageError: For a bad target, input or option.
    """
    test = _Test(
        target, input, sweep, kills, _seed(seed), from_run, store, user, timeout_s, messages, roles
    )
    if not (report := _run(test)):
        print(report, file=sys.stderr)
    return report


def main(options: argparse.Namespace) -> int:
    raw, sends = options.input, options.send or ()
    try:
        test = _Test(
            options.target, None if raw is None else read_json("--input", raw), options.sweep,
            options.kills, _seed(options.seed), options.from_run, options.store, options.user,
            messages=[read_json("--send", x) for x in sends], roles=options.roles or _DEFAULT_ROLES,
            duration_s=options.duration, input_file=_file(raw), message_files=[*map(_file, sends)],
        )  # fmt: skip
        report = _run(test)
    except PerdureError as error:
        print(inert(f"error: {error}"), file=sys.stderr)
        return _BAD_USAGE
    print(json.dumps(asdict(report)) if options.json else report)
    return _EXIT_CODES[report.verdict]


def _file(argument: str | None) -> str | None:
    """The argument, if it names a file that can be read again."""
    return argument if argument and argument.startswith("@") and argument != "@-" else None


def _seed(seed: int | None) -> int:
    return secrets.randbelow(1_000_000) if seed is None else seed


def _check(test: _Test) -> None:
    if test.kills is not None and (not isinstance(test.kills, int) or test.kills < 0):
        raise UsageError(f"kills must be a whole number from 0, not {test.kills!r}")
    if test.sweep and test.kills is not None:
        raise UsageError("a sweep kills at every crash point, so it takes no number of kills")
    if not test.timeout_s > 0:
        raise UsageError(f"timeout_s must be above 0, not {test.timeout_s!r}")
    if test.from_run is None and (test.store is not None or test.user is not None):
        raise UsageError(
            "a store or a user only says where to find the run of --from-run; "
            "the test itself uses a temporary store"
        )
    if not isinstance(test.messages, list | tuple):
        raise UsageError(f"messages must be a list, not {type(test.messages).__name__}")
    listed = isinstance(test.roles, list | tuple) and test.roles
    if not listed or any(role not in ROLES for role in test.roles):
        raise UsageError(f"roles must list some of {', '.join(ROLES)}, not {test.roles!r}")
    encode_input(test.input)


def _run(test: _Test) -> CrashReport:
    """Run the test in a temporary folder, which is kept only if it holds a failure."""
    _check(test)
    name = _spell(test.target)
    folder, keep = os.path.realpath(tempfile.mkdtemp(prefix="perdure-chaos-")), False
    try:
        store = os.path.join(folder, "journal.db")
        with (
            _model(test) as input,
            open_runner(store, test.target, input, test.messages, test.timeout_s) as runner,
        ):
            print(_warning(name, test.from_run), file=sys.stderr)
            planned = _run_all(runner, test)
        records = runner.records
        findings = judge(records)
        hit = [kill.role for record in records for kill in record.landed]
        missed = tuple(map(str, plan.missed(planned, records))) if test.sweep else ()
        outcome = verdict(findings, len(hit), bool(missed))
        report = CrashReport(
            name, outcome, tuple(findings), len(records), len(hit), test.seed, missed,
            killed={role: hit.count(role) for role in test.roles},
            sent=len(test.messages), received=records[0].received(),
        )  # fmt: skip
        if keep := outcome == "fail":
            return replace(report, kept=store, command=_command(test, name, len(records) - 1))
        return report
    finally:
        if not keep:
            shutil.rmtree(folder, ignore_errors=True)


def _warning(name: str, from_run: str | None) -> str:
    model = "Model calls are real too, and are billed, unless you use --from-run or a mock."
    if from_run is not None:
        model = f"Model replies come from run {from_run!r}, at no cost."
    return inert(f"The tools of {name} will really run, many times over.\n{model}")


@contextlib.contextmanager
def _model(test: _Test) -> Iterator[Mapping[str, Any] | None]:
    """Serve the recorded replies, if there are any to serve. Yields the input."""
    if test.from_run is None:
        yield test.input
        return
    from chaos._crash_test import replies  # Here, since it imports the slow Anthropic SDK.

    recording = replies.read(test.from_run, test.store, test.user)
    with (
        MockAnthropic(recording.answer) as messages,
        MockOpenAI(recording.answer) as chat,
        pointed_at(messages, chat),
    ):
        yield recording.input if test.input is None else test.input


def _run_all(runner: Runner, test: _Test) -> list[PlannedKill]:
    """Make the baseline run, and then one for each kill. Returns every possible kill."""
    baseline = runner.run_once()
    roles = list(dict.fromkeys(test.roles))
    planned = [] if baseline.stop else plan.possible_kills(baseline, test.seed, roles)
    wanted = len(planned) if test.sweep else test.kills
    if wanted is None and test.duration_s is None:
        wanted = min(_KILLS, len(planned))
    deadline, landed = time.monotonic() + (test.duration_s or math.inf), 0
    with open_progress(sys.stderr, wanted, test.duration_s) as progress:
        for kill in itertools.islice(itertools.cycle(planned), wanted):
            progress(landed, len(runner.records))
            record = runner.run_once([kill])
            landed += len(record.landed)
            if time.monotonic() > deadline or (record.stop and record.stop.reason == "silent"):
                break
    return planned


def _spell(target: Actor[Any] | str) -> str:
    if isinstance(target, str):
        return target
    code = identify(target, None).code
    return f"{code.app.module or os.path.relpath(code.app.file)}:{code.attribute}"


def _command(test: _Test, name: str, tried: int) -> str:
    input = test.input_file
    if input is None and test.input is not None:
        input = _as_json(encode_input(test.input).data)
    flags = {
        "--input": input,
        "--from-run": test.from_run,
        "--store": test.store and os.fspath(test.store),
        "--user": test.user,
        "--roles": None if tuple(test.roles) == _DEFAULT_ROLES else ",".join(test.roles),
        "--seed": test.seed,
        "--kills": None if test.sweep else tried,
    }
    words = [str(x) for flag in flags.items() if flag[1] is not None for x in flag]
    for message, file in itertools.zip_longest(test.messages, test.message_files):
        words.append(f"--send={file or _as_json(values.dump(message))}")
    return shlex.join(["python", "-m", "chaos", name, *words, *["--sweep"] * test.sweep])


def _as_json(data: bytes) -> str:
    return json.dumps(codec.jsonable(codec.decode(data)))
