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
from supervisor._client.internal import InternalClient
from supervisor._client.progress import ProgressDisplay
from supervisor._views import explain


def attend(
    client: InternalClient, call: Callable[[ProgressDisplay], Any], timeout_s: float | None = None
) -> tuple[Any, str]:
    """Make a call that waits for a run's result, and show the run's progress meanwhile.

    If the run parks for an approval, ask at the terminal, and then wait again for ``timeout_s``.
    Returns the result, and the last words of a model that the progress display has shown.
    """
    try:
        while True:
            try:
                with client.showing_progress() as progress:
                    result = call(progress)
                return result, progress.last_words
            except RunParked as parked:
                if parked.reason != "approval" or not approvals.ask_in_place(client, parked.id):
                    raise
                # The parked run may be a descendant of the one whose result is wanted.
                call = functools.partial(_wait, client, client.awaited_id or parked.id, timeout_s)
    except KeyboardInterrupt:
        how, reader = "", client.reader
        if client.awaited_id and not client.in_memory:
            resume = explain.command_line("resume", client.awaited_id, reader.user, reader.address)
            how = f"; to go on: {resume}"
        io.say(f"interrupted{how}\nsteps in flight may finish first (Ctrl-C again not to wait)")
        raise


def _wait(client: InternalClient, id: str, timeout_s: float | None, _: ProgressDisplay) -> Any:
    return client.wait(id, timeout=timeout_s)


def run(arguments: Namespace) -> None:
    input = None if arguments.input is None else io.read_json("--input", arguments.input)

    def call(progress: ProgressDisplay) -> Any:
        def on_start(id: str) -> None:
            if arguments.idfile:
                io.write_id(arguments.idfile, id)
            if arguments.id is None:
                progress.say(f"run {id}")

        return client.run_announced(
            arguments.target, input, arguments.id, on_start, **_options(arguments)
        )

    with InternalClient.of(arguments) as client:
        result, shown = attend(client, call)
    io.print_result(result, arguments.json, shown)


def resume(arguments: Namespace) -> None:
    with InternalClient.of(arguments) as client:
        client.show(arguments.id)  # An unknown id should create no store.
        budget = {name: getattr(arguments, name) for name in CAPS}
        if arguments.no_wait:
            client.resume(arguments.id, target=arguments.target, wait=False, **budget)
            say_if_only_recorded(client, arguments.id, "resumed")
            return io.print_json(client.show(arguments.id)) if arguments.json else None
        result, shown = attend(
            client, lambda _: client.resume(arguments.id, target=arguments.target, **budget)
        )
    io.print_result(result, arguments.json, shown)


def start(arguments: Namespace) -> None:
    input = None if arguments.input is None else io.read_json("--input", arguments.input)
    with InternalClient.of(arguments) as client:
        if client.in_memory:
            raise UsageError("the memory store ends with this command; give start a --store")
        id = client.start_held(arguments.target, input, arguments.id, **_options(arguments))
        if arguments.idfile:
            io.write_id(arguments.idfile, id)
        say_if_only_recorded(client, id, "started")
        io.print_result(client.show(id) if arguments.json else id, arguments.json)


def wait(arguments: Namespace) -> int:
    with InternalClient.of(arguments) as client:
        client.show(arguments.id)  # An unknown id should create no store.
        try:
            result, shown = attend(
                client,
                functools.partial(_wait, client, arguments.id, arguments.timeout),
                arguments.timeout,
            )
        except TimeoutError as error:
            io.say(str(error))
            return 124
    io.print_result(result, arguments.json, shown)
    return 0


def _options(arguments: Namespace) -> RunOptions:
    return {
        "queue": arguments.queue,
        "max_memory": arguments.max_memory,
        "deadline": arguments.deadline,
        "priority": arguments.priority,
        "delay": arguments.delay,
        "group": arguments.group,
    }
