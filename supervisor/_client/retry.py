"""``retry``: a finished run's one successor, and what that may do a second time."""

from __future__ import annotations

import warnings
from typing import TYPE_CHECKING

from actors._journal.core import commands as c
from supervisor._client.commands import Operation, ask, run_of

if TYPE_CHECKING:
    from supervisor._views.results import RepeatedEffect, RetryReport

_NAMED = 5


def retry(user: str, id: str, repeats: list[RepeatedEffect]) -> Operation[RetryReport]:
    """``repeats`` must be read first, since the successor changes what its children would repeat."""
    successor = run_of((yield from ask(c.Retry(user, id))))
    return {"id": successor.id, "repeats": repeats}


def warned(made: RetryReport) -> str:
    """Warn the caller of a client's ``retry``, and give the successor's id."""
    if text := if_changed(made["repeats"]):
        warnings.warn(text, stacklevel=3)
    if repeats := [call for call in made["repeats"] if "if_changed" not in call]:
        calls = ", ".join(f"{call['name']} ({place_of(call)})" for call in repeats[:_NAMED])
        more = f" and {len(repeats) - _NAMED:,} more" * (len(repeats) > _NAMED)
        text = f"run {made['id']!r} may repeat these at-most-once effects: {calls}{more}"
        warnings.warn(text, stacklevel=3)
    return made["id"]


def if_changed(repeats: list[RepeatedEffect]) -> str:
    """What to say of those that are made again only if their arguments change, if there are any."""
    names = ", ".join([*dict.fromkeys(x["name"] for x in repeats if "if_changed" in x)][:_NAMED])
    return names and (
        f"at-most-once calls of {names} came after a failure; the retry makes each again if its "
        "arguments have changed, as those from a model, ctx.uuid, ctx.now or ctx.id will"
    )


def place_of(call: RepeatedEffect) -> str:
    return f"step {call['step']}" + (f" of run {call['run']!r}" if "run" in call else "")
