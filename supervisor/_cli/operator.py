"""The commands that answer or stop a run, and return at once."""

from __future__ import annotations

import contextlib
import time
from argparse import Namespace
from collections.abc import Iterator

from supervisor._cli import io
from supervisor._client.commands import MISSING
from supervisor._client.internal import InternalClient
from supervisor._views import explain

_CANCEL_S = 1.0


@contextlib.contextmanager
def _client_for_run(arguments: Namespace, must_exist: bool = True) -> Iterator[InternalClient]:
    """It first checks that the run exists, and with ``--json`` shows the run afterwards."""
    with InternalClient.of(arguments) as client:
        if must_exist:
            client.show(arguments.id)  # An unknown id should create no store.
        yield client
        if arguments.json:
            io.print_json(client.show(arguments.id))


def say_if_only_recorded(client: InternalClient, id: str, done: str) -> None:
    """After a change to a run, say how to make it go on, unless a daemon will see to that."""
    with client.reader.reading_run(id) as (store, run):
        if run.status == "parked":
            io.say(f"{done}; {explain.parked(run, client.reader.address)}")
        elif run.ended or client.reached_daemon or client.reader.daemon_is_up(store):
            return
        elif run.code.name:
            io.say(f"{done}: only recorded, until a daemon serves {run.code.name}")
        else:
            how = explain.command("resume", run, client.reader.address)
            io.say(f"{done}: only recorded, since no daemon is up; to go on: {how}")


def send(arguments: Namespace) -> None:
    message = io.read_json("the message", arguments.message)
    input = arguments.input and io.read_json("--input", arguments.input)
    with _client_for_run(arguments, must_exist=not arguments.start) as client:
        client.send(arguments.id, message, key=arguments.key, start=arguments.start, input=input)
        say_if_only_recorded(client, arguments.id, "sent")


def interrupt(arguments: Namespace) -> None:
    with _client_for_run(arguments) as client:
        client.interrupt(arguments.id)


def cancel(arguments: Namespace) -> None:
    with _client_for_run(arguments) as client:
        client.cancel(arguments.id)
        deadline = time.monotonic() + _CANCEL_S
        while client.show(arguments.id)["status"] != "cancelled":
            if time.monotonic() > deadline:
                io.say(f"run {arguments.id!r} will be cancelled once its started calls have ended")
                return
            time.sleep(0.02)
        io.say(f"run {arguments.id!r} is cancelled")


def resolve(arguments: Namespace) -> None:
    done = MISSING if arguments.done is None else io.read_json("--done", arguments.done)
    with _client_for_run(arguments) as client:
        retry, fail, step = arguments.retry, arguments.fail, arguments.step
        client.resolve(
            arguments.id, done=done, retry=retry, fail=fail, step=step, seq=arguments.seq
        )
        say_if_only_recorded(client, arguments.id, "resolved")


def approve(arguments: Namespace) -> None:
    corrected = arguments.arguments and io.read_json("--arguments", arguments.arguments)
    with _client_for_run(arguments) as client:
        client.approve(arguments.id, step=arguments.step, by=arguments.by, arguments=corrected)
        say_if_only_recorded(client, arguments.id, "approved")


def deny(arguments: Namespace) -> None:
    with _client_for_run(arguments) as client:
        client.deny(arguments.id, reason=arguments.reason, step=arguments.step, by=arguments.by)
        say_if_only_recorded(client, arguments.id, "denied")
