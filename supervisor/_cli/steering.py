"""The commands that answer or stop a run, and return at once."""

from __future__ import annotations

import contextlib
import time
from argparse import Namespace
from collections.abc import Iterator

from supervisor._cli import io
from supervisor._client import explain
from supervisor._client.client import Client
from supervisor._client.verbs import MISSING

_CANCEL_S = 1.0


@contextlib.contextmanager
def _steering(arguments: Namespace) -> Iterator[Client]:
    with Client(arguments.store, arguments.user) as client:
        client.show(arguments.id)  # An unknown id should create no store.
        yield client
        if arguments.json:
            io.print_json(client.show(arguments.id))


def _say_what_follows(client: Client, id: str, done: str) -> None:
    with client._reader.reading_run(id) as (_, run):
        if run.status == "parked":
            io.say(f"{done}; {explain.parked(run, client._address)}")
        else:
            io.say(f"{done}; to go on: {explain.command('resume', run, client._address)}")


def cancel(arguments: Namespace) -> None:
    with _steering(arguments) as client:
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
    with _steering(arguments) as client:
        retry, fail, step = arguments.retry, arguments.fail, arguments.step
        client.resolve(arguments.id, done=done, retry=retry, fail=fail, step=step)
        _say_what_follows(client, arguments.id, "recorded")


def approve(arguments: Namespace) -> None:
    with _steering(arguments) as client:
        client.approve(arguments.id, step=arguments.step)
        _say_what_follows(client, arguments.id, "approved")


def deny(arguments: Namespace) -> None:
    with _steering(arguments) as client:
        client.deny(arguments.id, reason=arguments.reason, step=arguments.step)
        _say_what_follows(client, arguments.id, "denied")
