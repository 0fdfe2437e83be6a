"""The commands that start, stop and reload a daemon."""

from __future__ import annotations

import os
from argparse import Namespace

from actors._common.errors import UsageError
from actors._journal.stores import address
from supervisor._cli import io
from supervisor._control import stop_reload


def serve(arguments: Namespace) -> int:
    from supervisor._main.serve import serve

    named = arguments.config is not None
    path = os.path.abspath(arguments.config if named else "perdure.toml")
    code, reason = serve(
        _address(arguments), path, named, arguments.max_actors, arguments.app, arguments.http
    )
    if code:
        io.say(f"perdure: {reason}")
    return code


def stop(arguments: Namespace) -> None:
    store = _address(arguments)
    if not (stopped := stop_reload.stop(store)):
        io.say(f"no daemon is serving {store.name}")
    if arguments.json:
        io.print_json({"stopped": stopped})


def reload(arguments: Namespace) -> None:
    stop_reload.reload(_address(arguments))
    if arguments.json:
        io.print_json({"reloaded": True})


def _address(arguments: Namespace) -> address.Address:
    if (store := address.parse(arguments.store)) is None:
        raise UsageError(
            "the memory store has no daemon, since no other process can reach it; "
            "give a path with --store or PERDURE_STORE"
        )
    return store
