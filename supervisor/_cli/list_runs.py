"""``perdure list``. It is typed often, so it imports the reader alone and not a whole client."""

from __future__ import annotations

import itertools
from argparse import Namespace

from actors._common.clock import system_clock
from actors._common.text import check_name
from actors._journal.stores import address
from actors._journal.stores.filter import Filter
from supervisor._cli import io
from supervisor._views.filters import RunFilter, filter_of
from supervisor._views.reader import Reader

_TABLE_ROWS = 50


def chosen_by(arguments: Namespace) -> Filter:
    given = {name: getattr(arguments, name) for name in RunFilter.__annotations__}
    return filter_of(system_clock(), **given)


def list_runs(arguments: Namespace) -> None:
    limit = arguments.limit or (None if arguments.json else _TABLE_ROWS)
    user = check_name("a user", arguments.user) if arguments.user else ""
    where = chosen_by(arguments)
    runs = []
    if store := address.parse(arguments.store):
        newest = Reader(store, user).runs(all_users=arguments.all_users, limit=limit, where=where)
        runs = [*itertools.islice(newest, limit)][::-1]
    if arguments.json:
        io.print_json(runs)
        return
    header = ["ID", "ACTOR", "STATUS", "ATTEMPT", "STARTED (UTC)"] + ["USER"] * arguments.all_users
    rows = [
        [r["id"], r["actor"], io.status(r), r["attempt"], io.when(r["created"]), r["user"]]
        for r in runs
    ]
    io.print_table(header, [row[: len(header)] for row in rows])
    if len(runs) == limit and not arguments.limit:
        io.say(f"these are the newest {limit}; --limit shows more")
