"""Every command and flag.

Perdure keeps argparse because every command pays for the parser's import, and argparse takes about
12 ms where a CLI library took 140 ms. For the same reason, handlers are named by strings, and only
the chosen one is imported.
"""

from __future__ import annotations

import argparse
import functools
from typing import TYPE_CHECKING

from actors._common.units import parse_duration
from actors._release import VERSION

if TYPE_CHECKING:
    Subparsers = argparse._SubParsersAction[argparse.ArgumentParser]

_TARGET = "a served actor's name, file.py:name or package.module:name"
_EXIT_CODES = "exit codes: 0 done, 1 failed, 2 bad usage, 3 parked, 4 cancelled, 130 interrupted"


def build() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="perdure",
        description="Run agents that outlive crashes, deploys and reboots.",
        epilog=_EXIT_CODES,
        allow_abbrev=False,
    )
    parser.add_argument("--version", action="version", version=f"perdure {VERSION}")
    _common(parser, None)
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for group in (
        _run_commands,
        _operator_commands,
        _reading_commands,
        _daemon_commands,
        _maintenance_commands,
    ):
        group(commands)
    return parser


def add(
    commands: Subparsers, name: str, handler: str, summary: str, *, id: bool = False
) -> argparse.ArgumentParser:
    """``handler`` is module:function, in this package."""
    parser = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
    parser.set_defaults(handler=handler)
    if id:
        parser.add_argument("id", metavar="ID")
    _common(parser, argparse.SUPPRESS)
    parser.add_argument("--json", action="store_true", help="print JSON")
    return parser


def _common(parser: argparse.ArgumentParser, default: object) -> None:
    option = functools.partial(parser.add_argument, default=default)
    option("--store", help="a path, a URL or memory (default: $PERDURE_STORE, .perdure/journal.db)")
    option("--user", help="the namespace of run ids")
    option("--no-execute", action="store_true", help="leave every run to a daemon")


def _app_option(parser: argparse.ArgumentParser, help: str) -> None:
    parser.add_argument(
        "--app", action="append", default=[], metavar="MODULE_OR_FILE", help=f"{help}; repeatable"
    )


def _filter_options(parser: argparse.ArgumentParser) -> None:
    option = parser.add_argument
    option("--all-users", action="store_true", help="in every namespace")
    option("--status", type=words, metavar="S,S", help="such as parked or failed")
    option("--actor", metavar="NAME", help="of this actor")
    option("--parent", metavar="ID", help="the children of this run")
    option("--since", type=duration, metavar="TIME", help="started within, such as 2h")
    option("--older-than", type=duration, metavar="TIME", help="started before that")


def _add_for_many(commands: Subparsers, name: str, summary: str) -> argparse.ArgumentParser:
    parser = add(commands, name, f"many:{name}", summary)
    parser.add_argument("id", metavar="ID", nargs="?", help="or else the filters of list")
    _filter_options(parser)
    parser.add_argument("--limit", type=positive, metavar="N", help="only the newest N")
    parser.add_argument("--dry-run", action="store_true", help="only say which runs")
    return parser


def positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"expected a whole number from 1, found {text!r}")
    return int(text)


def duration(text: str) -> float:
    try:
        return parse_duration(text)
    except ValueError as error:
        raise argparse.ArgumentTypeError(str(error)) from None


def age(text: str) -> float:
    """A duration that needs its unit, so that prune cannot take 30, meant as days, for seconds."""
    if (seconds := duration(text)) and text.strip()[-1].isdigit():
        raise argparse.ArgumentTypeError(f"give a unit, as in {text}d for days or {text}s")
    return seconds


def words(text: str) -> tuple[str, ...]:
    return tuple(word.strip() for word in text.split(","))


def port(text: str) -> int:
    if not text.isdecimal() or int(text) > 65_535:
        raise argparse.ArgumentTypeError(f"expected a port from 0 to 65535, found {text!r}")
    return int(text)


def _run_commands(commands: Subparsers) -> None:
    run = add(commands, "run", "run:run", "start, attach to or resume a run; print its result")
    start = add(commands, "start", "run:start", "record a run durably; print its id")
    for command in (run, start):
        option = command.add_argument
        option("target", metavar="TARGET", help=_TARGET)
        option("--id", help="the run's id, and so its idempotency key (default: a new one)")
        option("--input", metavar="JSON|@FILE", help="an object of the actor's arguments")
        option("--idfile", metavar="F", help="write the id here before any tool runs")
        option("--queue", metavar="NAME", help="a queue of the daemon's configuration")
        option("--max-memory", metavar="SIZE", help="fail the run above this, such as 512MB")
        option(
            "--deadline", type=duration, metavar="TIME", help="fail it this long after its start"
        )
        option("--priority", type=int, metavar="N", help="higher starts first (default: 0)")
        option("--delay", type=duration, metavar="TIME", help="start it this much later")
        option("--group", metavar="NAME", help="such as a tenant; groups take turns")

    chat = add(commands, "chat", "chat:chat", "talk to an agent; Ctrl-C stops its reply")
    chat.add_argument("target", metavar="TARGET", help=_TARGET)
    chat.add_argument("--id", help="the conversation to start or go on with (default: a new one)")
    chat.add_argument("--input", metavar="JSON|@FILE", help="the input of a new conversation's run")

    wait = add(commands, "wait", "run:wait", "wait for a run; print its result", id=True)
    wait.add_argument(
        "--timeout", type=duration, metavar="TIME", help="then give up, with exit 124"
    )

    resume = _add_for_many(commands, "resume", "let runs go on; print the result of one")
    resume.add_argument("--no-wait", action="store_true", help="return once it is recorded")
    resume.add_argument("--target", help=f"where its code is now: {_TARGET}")
    resume.add_argument("--max-tokens", type=positive, metavar="N", help="a new cap, in all")
    resume.add_argument("--max-cost-usd", type=float, metavar="USD", help="a new cap, in all")
    resume.add_argument("--max-wall-clock", type=duration, metavar="TIME", help="such as 90 or 2h")

    research = add(commands, "research", "research:research", "run the built-in research agent")
    research.epilog = "With no store and no model named, it uses memory, and cannot be resumed."
    option = research.add_argument
    option("--topic", metavar="T", help="a few plain words (default: exception handling)")
    option("--source", metavar="S", help="python (default), a folder, wikipedia or a SearXNG URL")
    option("--allow-private", action="store_true", help="read pages at private addresses too")
    option("--model", metavar="M", help="let this model plan the research and write it up")
    providers = ("anthropic", "openai", "bedrock", "vertex")
    option("--provider", choices=providers, help="where the model runs (default: anthropic)")
    option("--context-window", metavar="N", type=positive, help="in tokens, for an unlisted model")
    option("--max-tokens", metavar="N", type=positive, help="with a model (default: 1000000)")
    option("--max-cost-usd", metavar="USD", type=float, help="with a model (default: 5)")
    option("--resume", metavar="ID", help="go on with a run, with its recorded topic and source")
    option("--idfile", metavar="F", help="write the id here before any tool runs")


def _operator_commands(commands: Subparsers) -> None:
    _add_for_many(commands, "cancel", "cancel runs")
    _add_for_many(commands, "retry", "try again what failed in finished runs; print the new ids")

    send = add(commands, "send", "operator:send", "put a message in a run's mailbox", id=True)
    send.add_argument("message", metavar="JSON|@FILE")
    send.add_argument("--key", help="a second send with the same key does nothing")
    send.add_argument("--start", metavar="TARGET", help="start this actor if the id is new")
    send.add_argument("--input", metavar="JSON|@FILE", help="the input of the run that it starts")
    add(commands, "interrupt", "operator:interrupt", "stop the reply in flight", id=True)

    approve = add(commands, "approve", "operator:approve", "allow a call that waits", id=True)
    deny = add(commands, "deny", "operator:deny", "refuse a call that waits", id=True)
    deny.add_argument("--reason", help="what the actor or the model is told")
    for command in (approve, deny):
        command.add_argument("--step", help="which step, if several wait")
        command.add_argument("--by", metavar="NAME", help="who answers, for the record")
    approve.add_argument("--arguments", metavar="JSON|@FILE", help="corrected arguments, by name")

    resolve = add(commands, "resolve", "operator:resolve", "settle a call in doubt", id=True)
    answer = resolve.add_mutually_exclusive_group(required=True)
    answer.add_argument("--done", metavar="JSON", help="it took effect, with this result")
    answer.add_argument("--retry", action="store_true", help="it did not; run it again")
    answer.add_argument(
        "--fail",
        metavar="TEXT",
        help="raise a ToolError in the actor, or an AgentError at a blocked step",
    )
    resolve.add_argument("--step", help="which step, if several are in doubt")
    resolve.add_argument(
        "--seq", type=positive, metavar="N", help="answer only this try, as show numbers it"
    )


def _daemon_commands(commands: Subparsers) -> None:
    serve = add(commands, "serve", "daemon:serve", "be the store's daemon, in the foreground")
    serve.add_argument("--config", metavar="F", help="default: perdure.toml, if there is one")
    serve.add_argument("--max-actors", type=positive, metavar="N", help="live processes at most")
    serve.add_argument("--http", metavar="[HOST:]PORT", help="serve the HTTP API, with a token")
    _app_option(serve, "serve its actors by name")
    add(commands, "apps", "show:apps", "list the actors that are served by name")
    add(commands, "stop", "daemon:stop", "drain the daemon, and wait until it has exited")
    add(commands, "reload", "daemon:reload", "have the daemon take up new code and configuration")


def _reading_commands(commands: Subparsers) -> None:
    runs = add(commands, "list", "list_runs:list_runs", "list runs")
    runs.add_argument("--limit", type=positive, help="the newest N (default: 50; with --json, all)")
    _filter_options(runs)
    add(commands, "show", "show:show", "say where a run is, and why", id=True)
    log = add(commands, "log", "show:log", "print a run's events", id=True)
    log.add_argument("--follow", "-f", action="store_true", help="until it finishes or parks")
    stream = add(commands, "stream", "show:stream", "print a run's stream as JSON lines", id=True)
    stream.add_argument("--after", metavar="CURSOR", help="of the last item that you have")
    stream.add_argument("--also", type=words, metavar="K,K", help="more kinds: message, log")
    add(commands, "checkpoints", "show:checkpoints", "list a run's checkpoints", id=True)
    add(commands, "ps", "show:ps", "list the store's processes")
    add(commands, "verify", "show:verify", "check the store and every run's log")


def _maintenance_commands(commands: Subparsers) -> None:
    page = add(commands, "dashboard", "dashboard:dashboard", "serve the dashboard on loopback")
    page.add_argument("--port", type=port, metavar="N", help="0 takes any that is free")

    fork = add(commands, "fork", "fork:fork", "start a new run from a run's past", id=True)
    fork.add_argument("--at", type=positive, required=True, metavar="SEQ", help="as in the log")
    fork.add_argument("--id", dest="new_id", metavar="NEW", help="its id (default: a new one)")
    check = add(commands, "check", "check:check", "replay unfinished runs on today's code")
    _app_option(check, "check the runs that it would serve")
    for command in (fork, check):
        command.add_argument("--target", help=f"use this code instead: {_TARGET}")

    backup = add(commands, "backup", "store:backup", "copy the store, even while it is in use")
    backup.add_argument("file", metavar="FILE")

    migrate = add(commands, "migrate", "store:migrate_store", "move a stopped store into a new one")
    migrate.add_argument(
        "source", metavar="SOURCE", help="a path or a URL; it takes no new work afterwards"
    )
    migrate.add_argument("destination", metavar="DESTINATION", help="it must hold no runs")

    option = add(commands, "prune", "store:prune", "delete finished runs").add_argument
    option("--older-than", type=age, required=True, metavar="TIME", help="since they ended")
    option("--status", type=words, metavar="S,S", help="of completed, failed, cancelled")
    option("--dry-run", action="store_true", help="only say what would go")
    option("--all-users", action="store_true", help="in every namespace")

    shell = add(commands, "completion", "completion:script", "print a shell's completion script")
    shell.add_argument("shell", choices=("bash", "zsh", "fish"))
