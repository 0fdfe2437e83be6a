"""``fork``, and the effects that a fork would repeat."""

from __future__ import annotations

import itertools
import os
import warnings
from collections.abc import Iterator
from typing import TYPE_CHECKING

from actors._common.errors import UsageError
from actors._common.text import check_name
from actors._journal.core import commands as c
from actors._journal.core.events import OUTCOMES, Event, Run
from actors._journal.core.fork_prefix import awaits_reply
from actors._journal.core.rules import Refused
from actors._journal.handlers.fork import last_kept
from actors._journal.handlers.messages import spare_id
from supervisor._client.commands import Commands, Operation, _ask
from supervisor._views import shapes

if TYPE_CHECKING:
    from supervisor._client.commands import Target
    from supervisor._views.reader import Reader
    from supervisor._views.shapes import View

MOST_REPEATS = 1000
_NAMED = 20


def fork(
    commands: Commands, reader: Reader, id: str, at: int, new_id: str | None, target: Target | None
) -> Operation[View]:
    if new_id is not None:
        check_name("a run's id", new_id)
    repeated = repeats(reader, id, at)
    shared = shared_children(reader, id, at)
    name, code, _ = (
        (yield from commands._identify(target, None, None)) if target else ("", None, ())
    )
    new_id = new_id or commands.new_id(f"{id[:200]}-fork", 8)
    yield from _ask(c.Fork(reader.user, id, at, new_id, os.urandom(16).hex(), code, name))
    return {"id": new_id, "repeats": repeated, "shared_children": shared}


def shared_children(reader: Reader, id: str, at: int) -> list[str]:
    """The children that a fork at ``at`` shares with its source, and whose messages it may miss:
    those that have not finished, and those that wrote to the source later, or whose descendants did.
    """
    with reader.reading_run(id) as (store, run):
        last = last_kept(store, run, at)
    spawned, senders = [], set()
    for event in reader.events(id):
        if event.seq > last and event.kind == "message":
            senders.add(event.details().get("sender"))
        elif event.seq <= last and (event.kind, event.name) == ("step_completed", "ctx.spawn"):
            spawned.append(event.details()["child"])
    with reader.reading() as store:
        writers = filter(None, (store.find(run.user, sender) for sender in senders if sender))
        wrote = {number for each in writers for number in (*each.ancestors, each.number)}
        children = filter(None, (store.find(run.user, child) for child in dict.fromkeys(spawned)))
        return [child.id for child in children if not child.ended or child.number in wrote]


def sharing_warning(made: View) -> str:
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


def warned(made: View) -> View:
    """Warn the caller of a client's ``fork``."""
    if warning := sharing_warning(made):
        warnings.warn(warning, stacklevel=3)
    return made


def repeats(reader: Reader, id: str, at: int) -> list[View]:
    """The at-most-once calls and the messages of a run that a fork at ``at`` would make again, if
    it takes the same path. Those of a child that it would start again also name their ``run``."""
    if not isinstance(at, int) or isinstance(at, bool):
        raise UsageError(f"at must be the seq of an event in the run's log, not {at!r}")
    with reader.reading_run(id) as (store, run):
        try:
            last = last_kept(store, run, at)
        except Refused as refusal:
            raise UsageError(str(refusal)) from None
    return list(itertools.islice(_effects(reader, run, last), MOST_REPEATS))


def _effects(reader: Reader, source: Run, last: int) -> Iterator[View]:
    todo, seen = [source], {source.id}
    for run in todo:
        tally = _Tally(run.id, last if run is source else 0)
        for event in reader.events(run.id):
            tally.note(event)
        for effect in tally.effects.values():
            yield effect if run is source else {**effect, "run": run.id}
        with reader.reading() as store:
            # An agent's call of another agent leaves no event until it is over.
            unrecorded = [
                child.id
                for child in store.descendants(run)
                if child.parent == run.id and child.id not in tally.kept_children
            ]
            for id in (*tally.children, *unrecorded):
                spare = spare_id(run, id.rpartition("/")[2])
                child = store.find(run.user, spare) or store.find(run.user, id)
                if child and child.id not in seen:
                    seen.add(child.id)
                    todo.append(child)


class _Tally:
    """What a log holds that its events up to ``last`` do not settle."""

    def __init__(self, id: str, last: int) -> None:
        self._id, self._last = id, last
        self.effects: dict[str, View] = {}  # By the step whose outcome settles each.
        self.children: list[str] = []
        self.kept_children: set[str] = set()

    def note(self, event: Event) -> None:
        kept = event.seq <= self._last
        if event.kind in ("step_started", "step_in_doubt"):
            self._add(event.step, event, shapes.value(event.value))
        elif event.kind == "step_released" or (kept and event.kind in OUTCOMES):
            self.effects.pop(event.step, None)
        elif event.kind == "step_resolved" and event.details()["answer"] == "retry":
            self.effects.pop(event.step, None)  # A person said that it had no effect.
        elif event.kind == "reply" and kept:
            self.effects.pop(event.details()["reply_to"], None)
        if event.kind == "step_completed" and event.info:
            self._note_talk(event, kept)

    def _note_talk(self, event: Event, kept: bool) -> None:
        details = event.details()
        if "to" in details and ((wait := awaits_reply(event)) or not kept):
            self._add(wait or event.step, event, {"to": details["to"]})
        elif "child" in details and kept:
            self.kept_children.add(details["child"])
        elif "child" in details:
            self.children.append(details["child"])
        elif "status" in details and not kept and event.name not in ("child.result", "ctx.monitor"):
            self.children.append(f"{self._id}/{event.step}")  # An agent that was called as a tool.
        elif event.name == "ctx.race" and kept:  # Its losers' asks stay lost.
            within = f"{event.step}."
            self.effects = {k: v for k, v in self.effects.items() if not k.startswith(within)}

    def _add(self, key: str, event: Event, arguments: object) -> None:
        if len(self.effects) < 2 * MOST_REPEATS:
            self.effects[key] = {"step": event.step, "name": event.name, "arguments": arguments}
