"""The commands that replay a run's past: ``fork`` and ``check``."""

from __future__ import annotations

import textwrap
from argparse import Namespace
from typing import Any

from actors._common.text import inert
from supervisor._cli import io
from supervisor._cli.operator import say_if_only_recorded
from supervisor._client.client import Client
from supervisor._client.fork import MOST_REPEATS, sharing_warning

_SHOWN = 20


def fork(arguments: Namespace) -> None:
    with Client(arguments.store, arguments.user) as client:
        made = client._fork(arguments.id, arguments.at, arguments.new_id, arguments.target)
        _warn(made["repeats"])
        if warning := sharing_warning(made):
            io.say(f"warning: {warning}")
        say_if_only_recorded(client, made["id"], "forked")
    io.print_result(made if arguments.json else made["id"], arguments.json)


def _warn(repeats: list[dict[str, Any]]) -> None:
    if repeats:
        io.say(
            "warning: if it takes the same path, the fork will repeat these at-most-once effects:"
        )
    for call in repeats[:_SHOWN]:
        where = f"step {call['step']}" + (f" of run {call['run']!r}" if "run" in call else "")
        io.say(f"  {call['name']} ({where}) with {io.brief(call['arguments'], 200)}")
    if len(repeats) > _SHOWN:
        at_least = "at least " * (len(repeats) == MOST_REPEATS)
        io.say(f"  and {at_least}{len(repeats) - _SHOWN} more, which --json lists")


def check(arguments: Namespace) -> int:
    with Client(arguments.store, arguments.user) as client:
        report = client.check(target=arguments.target)
    if arguments.json:
        io.print_json(report)
    else:
        for problem in report["problems"]:
            print(inert(_spell(problem)))
        count, bad = report["runs"], len(report["problems"])
        runs = f"{count:,} unfinished run{'s' * (count != 1)}"
        print(f"{bad:,} of {runs} would not go on" if bad else f"ok: {runs} replayed")
    return 0 if report["ok"] else 1


def _spell(problem: dict[str, Any]) -> str:
    owner = f" of user {problem['user']!r}" if problem["user"] else ""
    first, _, rest = problem["detail"].partition("\n")
    line = f"run {problem['id']!r}{owner} ({problem['reason']}): {first}"
    return f"{line}\n{textwrap.indent(rest, '  ')}".rstrip()
