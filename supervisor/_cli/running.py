"""The commands that wait for a run."""

from __future__ import annotations

import functools
from argparse import Namespace
from collections.abc import Callable
from typing import Any

from actors._caps import CAPS
from actors._errors import RunParked
from supervisor._cli import approvals, io
from supervisor._client import explain
from supervisor._client.client import Client
from supervisor._client.progress import Progress
from supervisor._client.verbs import Verb


def attend(client: Client, verb: Callable[[Progress], Verb[Any]]) -> Any:
    """Wait for a run's result, and show its progress meanwhile."""
    try:
        while True:  # Each turn but the last waits for a person.
            try:
                with Progress() as progress:
                    return client._drive(verb(progress), progress)
            except RunParked as parked:
                if parked.reason != "approval" or not approvals.ask_in_place(client, parked.id):
                    raise
                verb = functools.partial(_wait, client, parked.id)
    except KeyboardInterrupt:
        name = None if client._folder else client._awaited
        how = f"; to go on: {explain.command('resume', name, client._address)}" if name else ""
        io.say(f"interrupted{how}\nsteps in flight may finish first (Ctrl-C again not to wait)")
        raise


def _wait(client: Client, id: str, _: Progress) -> Verb[Any]:
    return client._verbs.wait(id)


def run(arguments: Namespace) -> None:
    input = None if arguments.input is None else io.read_json("--input", arguments.input)

    def verb(progress: Progress) -> Verb[Any]:
        def on_start(id: str) -> None:
            if arguments.idfile:
                io.write_id(arguments.idfile, id)
            if arguments.id is None:
                progress.say(f"run {id}")

        return client._verbs.run(arguments.target, input, arguments.id, on_start)

    with Client(arguments.store, arguments.user) as client:
        result = attend(client, verb)
    io.print_result(result, arguments.json)


def resume(arguments: Namespace) -> None:
    with Client(arguments.store, arguments.user) as client:
        client.show(arguments.id)  # An unknown id should create no store.
        caps = {name: getattr(arguments, name) for name in CAPS}
        result = attend(
            client, lambda _: client._verbs.resume(arguments.id, arguments.target, **caps)
        )
    io.print_result(result, arguments.json)
