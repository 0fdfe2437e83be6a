"""The request that starts a run, as a client, a schedule or a parent makes it."""

from __future__ import annotations

from datetime import timedelta
from typing import Any, NamedTuple, TypedDict

from actors._api import targets
from actors._common import limits
from actors._common.chance import random_hex
from actors._common.errors import UsageError
from actors._common.text import check_name, suggest
from actors._common.units import caps_of, parse_size, to_seconds
from actors._journal.core.commands import Submit
from actors._journal.core.events import GATED, Code, Origin
from actors._values.inputs import Input


class RunOptions(TypedDict, total=False):
    queue: str | None
    max_memory: int | str | None
    deadline: float | timedelta | None
    priority: int | None
    delay: float | timedelta | None
    group: str | None


class Identity(NamedTuple):
    name: str
    code: Code
    needs: tuple[str, ...] = ()  # The runs whose logs it reads.


def identify(target: object, input: bytes | None) -> Identity:
    """Of an actor in this process, whose input it checks too, or of a name that a daemon serves."""
    from actors._api.actor import Actor

    if isinstance(target, str) and ":" not in target:
        return Identity(target, targets.parse_target(target))
    if not isinstance(target, Actor):
        raise UsageError(f"{target!r} is not an actor; mark it with @actor")
    name, code = targets.locate(target)
    return Identity(name, code, () if input is None else target._admit(input))


def checked_options(options: RunOptions) -> dict[str, Any]:
    """Those that are given, with sizes in bytes and times in seconds."""
    known = list(RunOptions.__annotations__)
    for option in options.keys() - known:
        raise UsageError(f"unknown option {option!r}{suggest(option, known)}")
    queue, memory = options.get("queue"), options.get("max_memory")
    checked: dict[str, Any] = caps_of(
        max_memory=parse_size(memory) if isinstance(memory, str) else memory,
        deadline=options.get("deadline"),
    )
    if memory is not None:
        checked["max_memory"] = int(checked["max_memory"])
    if queue is not None:
        checked["queue"] = check_queue(queue)
    if (group := options.get("group")) is not None:
        checked["group"] = check_name("a group", group)
    if (priority := options.get("priority")) is not None:
        if type(priority) is not int or abs(priority) > limits.PRIORITY:
            most = f"{limits.PRIORITY:,}"
            raise UsageError(f"priority is a whole number from -{most} to {most}, not {priority!r}")
        checked["priority"] = priority
    if (delay := options.get("delay")) is not None:
        checked["delay"] = to_seconds("delay", delay)
    return checked


def check_queue(name: object) -> str:
    if (name := check_name("a queue's name", name)).startswith(GATED):
        raise UsageError(f"queues whose names start with {GATED!r} belong to supervision trees")
    return name


def submission(user: str, id: str, actor: Identity, input: Input, options: RunOptions) -> Submit:
    checked = checked_options(options)
    origin = Origin(
        user=user,
        id=check_name("a run's id", id),
        actor=actor.name,
        code=actor.code,
        seed=random_hex(32),
        nonce=random_hex(32),
        needs=actor.needs,
        queue=checked.get("queue", ""),
        max_memory=checked.get("max_memory", 0),
        deadline_s=checked.get("deadline", 0.0),
        priority=checked.get("priority", 0),
        group=checked.get("group", ""),
    )
    return Submit(origin, *input, delay_s=checked.get("delay", 0.0))
