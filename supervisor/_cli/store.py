"""The commands that copy a store, move it and make it smaller."""

from __future__ import annotations

from argparse import Namespace

from actors._common.errors import UsageError
from actors._common.text import inert
from actors._journal.process.migrate import migrate, retires
from actors._journal.stores import address
from supervisor._cli import io
from supervisor._client.client import Client
from supervisor._views.results import PrunedRun

_ROWS = 20


def backup(arguments: Namespace) -> None:
    with Client(arguments.store, arguments.user) as client:
        report = client.backup(arguments.file)
    if arguments.json:
        io.print_json(report)
    else:
        held = f"{_count(report['runs'], 'run')}, {_count(report['events'], 'event')}"
        print(inert(f"wrote {report['file']}: {held}, {report['bytes']:,} bytes"))


def migrate_store(arguments: Namespace) -> None:
    source, destination = address.parse(arguments.source), address.parse(arguments.destination)
    if source is None or destination is None:
        raise UsageError("a memory store is private to its process; give paths or URLs")
    if arguments.user:
        raise UsageError("migrate moves the runs of every user, so it takes no --user")
    moved = migrate(source, destination)
    if arguments.json:
        io.print_json({"source": source.name, "destination": destination.name, **moved._asdict()})
    else:
        held = f"{_count(moved.runs, 'run')} ({moved.unfinished:,} unfinished)"
        print(inert(f"moved {held} and {_count(moved.events, 'event')} to {destination.name}"))
        if moved.released:
            print(f"released {_count(moved.released, 'run')} that a dead process held")
        print("verified every row against the source, and every run against its log")
    state = "can now only be read" if retires(source) else "is unchanged"
    io.say(
        f"{source.name} {state}. Do not serve it beside the new store: "
        "its unfinished runs would run twice."
    )


def prune(arguments: Namespace) -> None:
    with Client(arguments.store, arguments.user) as client:
        report = client.prune(
            older_than=arguments.older_than,
            status=arguments.status,
            dry_run=arguments.dry_run,
            all_users=arguments.all_users,
        )
    if arguments.json:
        io.print_json(report)
        return
    removed, kept = report["removed"], report["kept"]
    remove, keep = ("would remove", "would keep") if arguments.dry_run else ("removed", "kept")
    summary = f"{remove} {_count(len(removed), 'run')} and {_count(report['events'], 'event')}"
    _print_runs(summary, removed)
    if kept:
        _print_runs(f"{keep} {_count(len(kept), 'run')} still needed", kept)


def _print_runs(heading: str, runs: list[PrunedRun]) -> None:
    print(heading)
    for run in runs[:_ROWS]:
        user = f", user {run['user']}" if run["user"] else ""
        why = f": {run['why']}" if "why" in run else ""
        print(inert(f"  {run['id']} ({run['status']}{user}){why}"))
    if len(runs) > _ROWS:
        print(f"  and {len(runs) - _ROWS:,} more; --json names them all")


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"
