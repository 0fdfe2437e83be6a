"""Answering questions about an app: which actors it has, and whether one takes an input."""

from __future__ import annotations

import contextlib
import os
import select
import signal
import socket
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any, NoReturn

from actors._api import schemas, targets
from actors._api.actor import Actor
from actors._common import limits, linux
from actors._common.errors import UsageError
from actors._common.text import storable
from actors._protocol import messages as m
from actors._spawner import exit_hooks, import_plan
from actors._wire.channel import Channel, Closed


def describe(module: ModuleType, request: m.Describe) -> m.Described:
    try:
        name, actor = targets.find(module, request.attribute)
        needs = () if request.input is None else actor._admit(request.input)
    except UsageError as error:
        return m.Described(error=storable(str(error)))
    return m.Described(name, needs=needs)


def list_actors(module: ModuleType, version: str) -> m.Listed:
    """It may import pydantic, so a spawner leaves it to a child."""
    actors = [
        m.ListedActor(name, attribute, _home(actor, module), schemas.of_input(actor))
        for attribute, (name, actor) in targets.actors_in(module).items()
    ]
    return m.Listed(version, os.path.abspath(getattr(module, "__file__", None) or ""), actors)


def _home(actor: Actor[Any], app: ModuleType) -> str:
    module = sys.modules.get(actor.__module__, app)
    if (attribute := targets.attribute_of(actor, module)) is None:
        module, attribute = app, targets.attribute_of(actor, app)
    return f"{getattr(module, '__file__', module.__name__)}:{attribute}"


def answer_apart(
    plan: import_plan.Plan,
    answer_of: Callable[[ModuleType], m.FromActor],
    failure_of: Callable[[str], m.FromActor],
    asker: int,
) -> None:
    """For an app that the spawner does not hold: import it in a child of this process.

    The answer waits until that child and all that it started are gone, since the attempt that
    follows may need a port or a lock that they held.
    """
    tag = exit_hooks.wear_new_tag()
    ours, theirs = socket.socketpair()
    lifeline, writer = os.pipe()
    if (pid := os.fork()) == 0:
        for fd in (asker, writer, ours.detach()):
            os.close(fd)
        _import_and_answer(plan, answer_of, failure_of, Channel(theirs, m.ToActor), lifeline)
    theirs.close()
    child: Channel[m.FromActor] = Channel(ours, m.FromActor)
    answer = failure_of("its import ended or hung")
    poll = select.poll()
    poll.register(asker, select.POLLIN)
    poll.register(child, select.POLLIN)
    if child.fileno() in dict(poll.poll(limits.IMPORT_S * 1000)):
        with contextlib.suppress(Closed, TimeoutError):
            answer = child.receive(limits.EXIT_S)
            child.receive(3 * limits.EXIT_S)  # It says when its exit hooks have run.
    exit_hooks.kill_started_by(pid, tag)
    post_whole(Channel(asker, m.ToActor), answer)


def post_whole(channel: Channel[m.ToActor], answer: m.FromActor) -> None:
    """For a process that is about to end. Schemas may be more than a socket's buffer holds."""
    channel.post(answer)
    while channel.unsent and select.select([], [channel], [], limits.EXIT_S)[1]:
        channel.flush()


def _import_and_answer(
    plan: import_plan.Plan,
    answer_of: Callable[[ModuleType], m.FromActor],
    failure_of: Callable[[str], m.FromActor],
    parent: Channel[m.ToActor],
    lifeline: int,
) -> NoReturn:
    try:
        os.setsid()
        linux.die_with(lifeline)
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        try:
            post_whole(parent, answer_of(import_plan.load_after_fork(plan)))
        except import_plan.Unimportable as error:
            parent.post(failure_of(str(error)))
        exit_hooks.wind_up(import_plan.THREADS_S)
        parent.post(m.Stopping())
        signal.pause()  # While it lives, its descendants can be told from other processes.
    finally:
        os._exit(0)


def unchecked(plan: import_plan.Plan, request: m.Describe, why: str) -> m.Described:
    """The app did import once. Its run is accepted, and parks if the attempt's import fails too."""
    if request.attribute in plan.actors:
        return m.Described(plan.actors[request.attribute])
    return m.Described(error=why)
