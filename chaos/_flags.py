"""The flags of ``python -m chaos``, and the trial that they stand for."""

from __future__ import annotations

import argparse
import shlex
from collections.abc import Callable, Collection
from pathlib import Path

from actors import UsageError
from actors._common import passwords
from actors._common.units import format_duration, parse_duration
from chaos._common.history import GENERATED
from chaos._common.plan import DAEMON_VICTIMS, FAULTS
from chaos._crash_test.record import ROLES
from chaos._report import page
from chaos._trial.trial import TrialSettings
from chaos._workloads.catalog import WORKLOADS

_RUNS = len(WORKLOADS)
_KILLS = 30
SIMULATED_KILLS = 5000
_DAEMON_KILLS = len(DAEMON_VICTIMS)
_FAULT_COUNT = 80
_MAX_HOSTS = 32
_OWN_ONLY = ("input", "send", "roles", "from_run", "user")
_BUILT_IN_ONLY = ("runs", "faults", "workloads", "report", "check", "hosts", "daemon_kills")
_HOSTS_ONLY = ("fault_count", "restart")
_RANDOM_ONLY = ("runs", "kills", "duration", "faults", "hosts", "daemon_kills")


def parse() -> argparse.Namespace:
    parser = _parser()
    options = parser.parse_args()

    def refuse(names: tuple[str, ...], why: str) -> None:
        for name in (x for x in names if getattr(options, x) is not None):
            parser.error(f"--{name.replace('_', '-')} {why}")

    if options.simulate:
        if options.target or options.sweep:
            parser.error("--simulate runs generated programs; leave out TARGET and --sweep")
        refuse((*_BUILT_IN_ONLY, "store"), "does not go with --simulate")
    else:
        refuse(("frameworks",), "needs --simulate")
    if options.target:
        refuse(_BUILT_IN_ONLY, "is for the built-in workloads; leave out TARGET")
    else:
        refuse(_OWN_ONLY, "needs a TARGET, such as app.py:name")
    if options.hosts:
        refuse(("kills", "duration", "faults", "check", "daemon_kills"), "does not go with --hosts")
        if options.hosts > _MAX_HOSTS:
            parser.error(f"--hosts takes up to {_MAX_HOSTS}, not {options.hosts}")
        if options.store is None:
            refuse(("restart",), "needs --store; without it the trial restarts its own server")
        elif not passwords.is_url(options.store):
            parser.error("with --hosts, --store must start with postgresql://")
    else:
        refuse(_HOSTS_ONLY, "needs --hosts")
        refuse(() if options.target else ("store",), "needs --hosts or a TARGET")
    if options.sweep:
        refuse(_RANDOM_ONLY, "does not go with --sweep, which kills once at every crash point")
        if GENERATED in (options.workloads or ()):
            parser.error(f"--sweep cannot take {GENERATED}, whose program differs in each run")
    return options


def settings(options: argparse.Namespace, any_seed: int) -> TrialSettings:
    seed = any_seed if options.seed is None else options.seed
    if options.hosts:
        return _with_hosts(options, seed)
    runs, kills = options.runs or _RUNS, options.kills
    if kills is None and not (options.duration or options.sweep):
        kills = _KILLS
    narrowed = options.sweep or options.faults or options.workloads or kills == 0
    usual = 0 if narrowed else _DAEMON_KILLS
    given = {
        "seed": None if options.sweep else seed,
        "runs": None if options.sweep else runs,
        "kills": kills,
        "duration": options.duration and format_duration(options.duration),
        "daemon-kills": options.daemon_kills,
        "faults": options.faults and ",".join(options.faults),
        "workloads": options.workloads and ",".join(options.workloads),
    }
    words = [f"--{name} {value}" for name, value in given.items() if value is not None]
    return TrialSettings(
        seed,
        runs,
        kills,
        command=" ".join(["python -m chaos", *["--sweep"] * options.sweep, *words]),
        faults=options.faults or FAULTS,
        workloads=options.workloads
        or [x for x in WORKLOADS if x != GENERATED or not options.sweep],
        duration_s=options.duration,
        daemon_kills=usual if options.daemon_kills is None else options.daemon_kills,
    )


def _with_hosts(options: argparse.Namespace, seed: int) -> TrialSettings:
    """The agent is left out, since each new host would spend seconds importing its SDK."""
    workloads = options.workloads or tuple(x for x in WORKLOADS if x != "agent")
    runs, count = options.runs or len(workloads), options.fault_count or _FAULT_COUNT
    given = {
        "hosts": options.hosts,
        "seed": seed,
        "runs": runs,
        "fault-count": count,
        "workloads": options.workloads and ",".join(options.workloads),
        "store": options.store and passwords.without_secrets(options.store),
        "restart": options.restart and "COMMAND",  # It may hold a password.
    }
    words = [f"--{name} {shlex.quote(str(x))}" for name, x in given.items() if x is not None]
    command = " ".join(["python -m chaos", *words])
    return TrialSettings(
        seed,
        runs,
        None,
        command=command,
        workloads=workloads,
        hosts=options.hosts,
        fault_count=count,
    )


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="python -m chaos",
        description="Start Perdure on a temporary store, kill its processes, break its disk and "
        "clock, and check that it kept its promises. With a TARGET, crash your own actor.",
        epilog="exit codes: 0 pass, 1 a violation, 2 bad usage, 3 too few faults landed to tell",
    )
    add = parser.add_argument
    add("target", nargs="?", metavar="TARGET", help="your actor: file.py:name or module:name")
    add("--seed", type=int, metavar="N", help="fixes the plan of runs and faults (default: random)")
    add(
        "--kills",
        type=_at_least(0),
        metavar="N",
        help=f"kills to land (default: {_KILLS}, or {SIMULATED_KILLS:,} with --simulate)",
    )
    add("--duration", type=_seconds, metavar="TIME", help="deal faults this long: 90, 10m, 1h30m")
    add(
        "--simulate", action="store_true", help="run generated programs in process, on virtual time"
    )
    add(
        "--frameworks",
        action="store_true",
        default=None,
        help="with --simulate, generate the agents of Pydantic AI, LangChain and OpenAI too",
    )
    add("--sweep", action="store_true", help="kill at every crash point of every step in turn")
    add(
        "--store",
        help="with --hosts, the server on which to make a scratch database (default: start one); "
        "with --from-run, where that run is, which is only read",
    )
    add("--json", action="store_true", help="print the report as one JSON object")
    add = parser.add_argument_group("with the built-in workloads").add_argument
    add("--runs", type=_at_least(1), metavar="N", help=f"make at least N runs (default: {_RUNS})")
    add("--faults", type=_some(FAULTS), metavar="A,B", help=f"of {', '.join(FAULTS)}")
    add("--workloads", type=_some(WORKLOADS), metavar="A,B", help=f"of {', '.join(WORKLOADS)}")
    add(
        "--daemon-kills",
        type=_at_least(0),
        metavar="N",
        help=f"kills to deal to a daemon with a supervision tree (default: {_DAEMON_KILLS}, "
        "or 0 with --faults or --workloads)",
    )
    add("--report", type=page.destination, metavar="FILE.html", help="also write a page")
    add("--check", type=Path, metavar="FILE", help="judge a kept history.json, and run nothing")
    add = parser.add_argument_group("with many hosts on PostgreSQL").add_argument
    add("--hosts", type=_at_least(1), metavar="N", help="kill, pause and cut off N daemons")
    add("--fault-count", type=_at_least(1), metavar="N", help=f"to land (default: {_FAULT_COUNT})")
    add("--restart", metavar="COMMAND", help="a shell command that restarts the server of --store")
    add = parser.add_argument_group("with a TARGET, whose tools will really run").add_argument
    add("--input", metavar="JSON", help="the actor's input, or @FILE")
    add("--send", action="append", metavar="JSON", help="a message for it, or @FILE; repeatable")
    add(
        "--roles",
        type=_some(ROLES),
        metavar="A,B",
        help=f"kill {', '.join(ROLES)} (default: actor)",
    )
    add("--from-run", metavar="ID", help="serve this finished run's model replies from a mock")
    add("--user", help="whose run it is")
    return parser


def _at_least(least: int) -> Callable[[str], int]:
    def parse(text: str) -> int:
        if not text.isdecimal() or int(text) < least:
            raise argparse.ArgumentTypeError(f"expected a whole number from {least}, not {text!r}")
        return int(text)

    return parse


def _seconds(text: str) -> float:
    try:
        seconds = parse_duration(text)
    except UsageError as error:
        raise argparse.ArgumentTypeError(str(error)) from None
    if not seconds:
        raise argparse.ArgumentTypeError(f"expected a time longer than 0, and found {text!r}")
    return seconds


def _some(known: Collection[str]) -> Callable[[str], tuple[str, ...]]:
    def parse(text: str) -> tuple[str, ...]:
        names = tuple(dict.fromkeys(name.strip() for name in text.split(",")))
        for name in (x for x in names if x not in known):
            raise argparse.ArgumentTypeError(f"{name!r} is not one of {', '.join(known)}")
        return names

    return parse
