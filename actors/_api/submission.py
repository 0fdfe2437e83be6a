"""The request that starts a run, as a client, a schedule or a parent makes it."""

from __future__ import annotations

from collections.abc import Mapping
from datetime import timedelta
from typing import Any, NamedTuple, TypedDict

from actors import _values as values
from actors._api import targets
from actors._common import codec
from actors._common.chance import random_hex
from actors._common.errors import UsageError
from actors._common.text import check_name, suggest
from actors._common.units import caps_of, parse_size
from actors._journal.core.commands import Submit
from actors._journal.core.events import GATED, Code, Origin

# MessagePack's longest header for a map. Format 1 wrote the shortest, so the input tells the two apart.
_LONG_MAP = b"\xdf"


class RunOptions(TypedDict, total=False):
    queue: str | None
    max_memory: int | str | None
    deadline: float | timedelta | None


class Input(NamedTuple):
    data: bytes
    digest: int


class Identity(NamedTuple):
    name: str
    code: Code
    needs: tuple[str, ...] = ()  # The runs whose logs it reads.


def encode_input(input: object) -> Input:
    """The digest is of its JSON form, so the same input from Python and from a shell is the same."""
    input = {} if input is None else input
    if not isinstance(input, Mapping) or not all(isinstance(key, str) for key in input):
        raise UsageError(
            "the input must be an object whose keys name the actor's parameters, "
            f"not a {type(input).__name__}"
        )
    items = values.split(values.dump(dict(input))).items()
    pairs = b"".join(codec.encode(key) + item for key, item in items)
    data = _LONG_MAP + len(items).to_bytes(4) + pairs
    return Input(data, codec.digest(codec.jsonable(codec.decode(data))))


def began_in_format_1(input: bytes) -> bool:
    return not input.startswith(_LONG_MAP)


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
        if check_name("a queue's name", queue).startswith(GATED):
            raise UsageError(f"queues whose names start with {GATED!r} belong to supervision trees")
        checked["queue"] = queue
    return checked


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
    )
    return Submit(origin, *input)
