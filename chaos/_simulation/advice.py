"""Rewrites advice for a simulation, whose store no ``perdure`` command can steer."""

from __future__ import annotations

import contextlib
import re
import shlex
from collections.abc import Iterator

from actors._common.errors import RunParked, UsageError

_PLACEHOLDERS = {"RESULT_JSON": "RESULT", "MESSAGE_JSON": "MESSAGE"}
_REPLAYED = (
    "With replay_every_step, this also happens to unchanged code that takes the time, randomness"
    " or I/O from outside ctx. Use ctx.now(), ctx.uuid(), ctx.random or a tool."
)


def as_call(command: str) -> str:
    """The call of a simulation's method that does what a ``perdure`` command on a run does."""
    _, method, *rest = shlex.split(command)
    if "--" in rest:  # Its id starts with a dash, and so comes after the flags.
        rest = rest[rest.index("--") + 1 :] + rest[: rest.index("--")]
    if method == "apps":
        return "sim.apps()"
    if method == "list":
        return f"sim.list(parent={rest[0].partition('=')[2]!r}, status={rest[2].split(',')})"
    arguments, words = [repr(rest[0])], iter(rest[1:])
    for word in words:
        if word == "--follow":
            method = "follow"
        elif word == "--retry":
            arguments.append("retry=True")
        elif word == "--store":
            next(words)
        elif word == "--step":
            arguments.append(f"step={next(words)!r}")
        elif word.startswith("--"):
            value = next(words)
            arguments.append(f"{word[2:].replace('-', '_')}={_PLACEHOLDERS.get(value, value)}")
        else:
            arguments.append(_PLACEHOLDERS.get(word, word))
    return f"sim.{method}({', '.join(arguments)})"


@contextlib.contextmanager
def in_errors(store: str, replay_every_step: bool) -> Iterator[None]:
    """Have the errors that pass through suggest calls in place of commands on ``store``."""
    try:
        yield
    except RunParked as error:
        choice = rf"(?m)^(  [^:\n]+: +)(perdure .* --store {re.escape(shlex.quote(store))})$"
        text = re.sub(choice, lambda found: found[1] + as_call(found[2]), str(error))
        if replay_every_step and error.reason == "diverged":
            text += f"\n{_REPLAYED}"
        error.args = (error.id, text, error.reason)
        raise
    except UsageError as error:
        if "'perdure list'" in str(error):
            error.args = (str(error).replace("'perdure list'", "sim.list()"),)
        raise
