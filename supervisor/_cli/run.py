"""The commands that wait for a run."""

from __future__ import annotations

import functools
from argparse import Namespace
from collections.abc import Callable
from typing import Any

from actors._api.submission import RunOptions
from actors._common.errors import RunParked, UsageError
from actors._common.units import CAPS
from supervisor._cli import approvals, io
from supervisor._cli.operator import say_if_only_recorded
from supervisor._client.client import Client
from supervisor._client.commands import Operation
from supervisor._client.progress import Progress
from supervisor._views import explain


def attend(
    client: Client, verb: Callable[[Progress], Operation[Any]], timeout_s: float | None = None
) -> Any:
    """Wait for a run's result, and show its progress meanwhile."""
    try:
        while True:  # Each turn but the last waits for a person.
            try:
                with Progress() as progress:
                    return client._drive(verb(progress), progress, timeout_s)
            except RunParked as parked:
                if parked.reason != "approval" or not approvals.ask_in_place(client, parked.id):
                    raise
                verb = functools.partial(_wait, client, (client._awaited or parked).id)
    except KeyboardInterrupt:
        name = None if client._folder else client._awaited
        how = f"; to go on: {explain.command('resume', name, client._address)}" if name else ""
        io.say(f"interrupted{how}\nsteps in flight may finish first (Ctrl-C again not to wait)")
        raise


def _wait(client: Client, id: str, _: Progress) -> Operation[Any]:
    return client._commands.wait(id)


def run(arguments: Namespace) -> None:
    input = None if arguments.input is None else io.read_json("--input", arguments.input)

    def verb(progress: Progress) -> Operation[Any]:
        def on_start(id: str) -> None:
            if arguments.idfile:
                io.write_id(arguments.idfile, id)
            if arguments.id is None:
                progress.say(f"run {id}")

        return client._commands.run(
            arguments.target, input, arguments.id, on_start, **_options(arguments)
        )

    with Client(arguments.store, arguments.user) as client:
        result = attend(client, verb)
    io.print_result(result, arguments.json)


def resume(arguments: Namespace) -> None:
    with Client(arguments.store, arguments.user) as client:
        client.show(arguments.id)  # An unknown id should create no store.
        caps = {name: getattr(arguments, name) for name in CAPS}
        result = attend(
            client, lambda _: client._commands.resume(arguments.id, arguments.target, **caps)
        )
    io.print_result(result, arguments.json)


def start(arguments: Namespace) -> None:
    input = None if arguments.input is None else io.read_json("--input", arguments.input)
    with Client(arguments.store, arguments.user) as client:
        if client._folder:
            raise UsageError("the memory store ends with this command; give start a --store")
        verb = client._commands.start(
            arguments.target, input, arguments.id, True, **_options(arguments)
        )
        id = client._drive(verb)
        if arguments.idfile:
            io.write_id(arguments.idfile, id)
        say_if_only_recorded(client, id, "started")
        io.print_result(client.show(id) if arguments.json else id, arguments.json)


def wait(arguments: Namespace) -> int:
    with Client(arguments.store, arguments.user) as client:
        client.show(arguments.id)  # An unknown id should create no store.
        try:
            result = attend(
                client, functools.partial(_wait, client, arguments.id), arguments.timeout
            )
        except TimeoutError as error:
            io.say(str(error))
            return 124
    io.print_result(result, arguments.json)
    return 0


def _options(arguments: Namespace) -> RunOptions:
    return {
        "queue": arguments.queue,
        "max_memory": arguments.max_memory,
        "deadline": arguments.deadline,
    }
