"""``fork``: a new run that starts from an old one's past."""

from __future__ import annotations

import warnings
from typing import TYPE_CHECKING

from actors._common.chance import random_hex
from actors._common.text import check_name
from actors._journal.core import commands as c
from supervisor._client.commands import Commands, Operation, ask
from supervisor._views import repeats

if TYPE_CHECKING:
    from supervisor._client.commands import Target
    from supervisor._views.reader import Reader
    from supervisor._views.results import ForkReport

_NAMED = 20


def fork(
    commands: Commands, reader: Reader, id: str, at: int, new_id: str | None, target: Target | None
) -> Operation[ForkReport]:
    if new_id is not None:
        check_name("a run's id", new_id)
    repeated = repeats.effects(reader, id, at)
    shared = repeats.shared_children(reader, id, at)
    name, code = yield from commands.new_code(target)
    new_id = new_id or f"{id[:200]}-fork-{random_hex(8)}"
    yield from ask(c.Fork(reader.user, id, at, new_id, random_hex(32), code, name))
    return {"id": new_id, "repeats": repeated, "shared_children": shared}


def sharing_warning(made: ForkReport) -> str:
    """What to tell whoever made a fork about its ``shared_children``, if anything."""
    if not (shared := made["shared_children"]):
        return ""
    names = ", ".join(map(repr, shared[:_NAMED]))
    if len(shared) > _NAMED:
        names += f" and {len(shared) - _NAMED:,} more"
    return (
        f"the fork {made['id']!r} shares these children with its source: {names}. Their messages "
        "go to the source, so the fork would wait for ever for one; send it yourself, or fork "
        "before the ctx.spawn"
    )


def warned(made: ForkReport) -> ForkReport:
    """Warn the caller of a client's ``fork``."""
    if warning := sharing_warning(made):
        warnings.warn(warning, stacklevel=3)
    return made
