"""``perdure check``: replay the unfinished runs against the code on disk."""

from __future__ import annotations

import textwrap
from argparse import Namespace

from actors._common.text import inert
from supervisor._cli import io
from supervisor._client.client import Client
from supervisor._views.results import CheckProblem


def check(arguments: Namespace) -> int:
    with Client(arguments.store, arguments.user) as client:
        report = client.check(target=arguments.target, apps=arguments.app)
    if arguments.json:
        io.print_json(report)
    else:
        for problem in report["problems"]:
            print(inert(_spell(problem)))
        count, bad = report["runs"], len(report["problems"])
        runs = f"{count:,} unfinished run{'s' * (count != 1)}"
        print(f"{bad:,} of {runs} would not go on" if bad else f"ok: {runs} replayed")
    return 0 if report["ok"] else 1


def _spell(problem: CheckProblem) -> str:
    owner = f" of user {problem['user']!r}" if problem["user"] else ""
    first, _, rest = problem["detail"].partition("\n")
    line = f"run {problem['id']!r}{owner} ({problem['reason']}): {first}"
    return f"{line}\n{textwrap.indent(rest, '  ')}".rstrip()
