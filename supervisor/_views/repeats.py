"""What a fork or a retry would do again, and what a fork shares with its source. This only reads."""

from __future__ import annotations

import itertools
from collections import deque
from collections.abc import Iterator

from actors._common.errors import UsageError
from actors._journal.core import details
from actors._journal.core.events import BATCH, OUTCOMES, Event, Run
from actors._journal.core.fork_prefix import awaits_reply
from actors._journal.core.rules import Refused
from actors._journal.handlers import retry
from actors._journal.handlers.fork import last_kept
from actors._journal.handlers.messages import spare_id
from actors._journal.stores import items
from actors._journal.stores.filter import Filter
from actors._journal.stores.store import Store
from supervisor._views import shapes
from supervisor._views.reader import Reader, children_of
from supervisor._views.results import RepeatedEffect

MOST_REPEATS = 1000
_RUNS_A_READ = 200
_ALL = 1 << 31


def shared_children(reader: Reader, id: str, at: int) -> list[str]:
    """The children that a fork at ``at`` shares with its source, and whose messages it may miss:
    those that have not finished, and those that wrote to the source later, or whose descendants did.
    """
    with reader.reading_run(id) as (store, run):
        last = last_kept(store, run, at)
    spawned, senders = [], set()
    for event in reader.events(id):
        if event.seq > last and event.kind == "message":
            senders.add(details.Mail.of(event).sender)
        elif event.seq <= last and (event.kind, event.name) == ("step_completed", "ctx.spawn"):
            spawned.append(details.Spawned.of(event).child)
    with reader.reading() as store:
        writers = filter(None, (store.find(run.user, sender) for sender in senders if sender))
        wrote = {number for each in writers for number in (*each.ancestors, each.number)}
        children = filter(None, (store.find(run.user, child) for child in dict.fromkeys(spawned)))
        return [child.id for child in children if not child.ended or child.number in wrote]


def effects(reader: Reader, id: str, at: int) -> list[RepeatedEffect]:
    """The at-most-once calls and the messages of a run that a fork at ``at`` would make again, if
    it takes the same path. Those of a child that it would start again also name their ``run``."""
    if not isinstance(at, int) or isinstance(at, bool):
        raise UsageError(f"at must be the seq of an event in the run's log, not {at!r}")
    with reader.reading_run(id) as (store, run):
        try:
            last = last_kept(store, run, at)
        except Refused as refusal:
            raise UsageError(str(refusal)) from None
    return list(itertools.islice(_unsettled_effects(reader, run, last), MOST_REPEATS))


def effects_of_retry(reader: Reader, id: str) -> list[RepeatedEffect]:
    """As ``effects``, for the successor of a run and for those of its children."""
    with reader.reading_run(id) as (_, run):
        pass
    try:
        return list(itertools.islice(_retried_effects(reader, run), MOST_REPEATS))
    except Refused as refusal:
        raise UsageError._of(refusal.code, str(refusal)) from None


def _retried_effects(reader: Reader, source: Run) -> Iterator[RepeatedEffect]:
    """Those that are made again only if they change come last."""
    todo, dependent = deque([source]), list[RepeatedEffect]()
    while todo:
        with reader.reading() as store:
            runs = [todo.popleft() for _ in range(min(len(todo), _RUNS_A_READ))]
            plans = [(run, retry.prepare(store, run)[2]) for run in runs]
            for run, plan in plans:
                todo += _unsuccessful_children(store, run, plan.batches)
        for run, plan in plans:
            yield from _effects_in(reader, source, run, plan.redone)
            found = _effects_in(reader, source, run, plan.dependent)
            for effect in itertools.islice(found, MOST_REPEATS - len(dependent)):
                dependent.append({**effect, "if_changed": True})
    yield from dependent


def _effects_in(
    reader: Reader, source: Run, run: Run, steps: list[list[Event]]
) -> Iterator[RepeatedEffect]:
    """Of these steps of a run, and of the children that they started.

    A spawn that is taken again makes a new child, however the old one ended. An agent's call of an
    actor does so only if that completed, and otherwise retries it.
    """
    tally = _Tally(run.id, 0)
    for event in itertools.chain(*steps):
        tally.note(event)
    for effect in tally.effects.values():
        yield effect if run is source else {**effect, "run": run.id}
    for id in tally.children:
        with reader.reading() as store:
            child = store.find(run.user, id)
        if child and (id in tally.spawned or child.status == "completed"):
            for effect in _unsettled_effects(reader, child, 0):
                yield {**effect, "run": effect.get("run", child.id)}


def _unsuccessful_children(store: Store, run: Run, batches: list[str]) -> list[Run]:
    """A batch of a successor may also have children of its source."""
    ended = Filter(("failed", "cancelled"), children_of=children_of(store, run))
    numbers = {child.number for child in store.runs(run.user, 0, _ALL, ended)}
    numbers.update(*(items.unsuccessful_children(store, run.number, key) for key in batches))
    children = filter(None, map(store.run, sorted(numbers)))
    return [child for child in children if child.ended and not child.successor]


def _unsettled_effects(reader: Reader, source: Run, last: int) -> Iterator[RepeatedEffect]:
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
            batched = items.children(store, run.number, tally.batches)
            for id in (*tally.children, *unrecorded, *batched):
                spare = spare_id(run, id.removeprefix(f"{run.id}/"))
                child = store.find(run.user, spare) or store.find(run.user, id)
                if child and child.id not in seen:
                    seen.add(child.id)
                    todo.append(child)


class _Tally:
    """Folds one log into the effects and children that a fork would not inherit.

    The fork keeps the events up to ``last``. It repeats an effect whose outcome is not among them.
    """

    def __init__(self, id: str, last: int) -> None:
        self._id, self._last = id, last
        self.effects: dict[str, RepeatedEffect] = {}  # By the step whose outcome settles each.
        self.children: list[str] = []
        self.spawned: set[str] = set()  # Those of the children that came from `ctx.spawn`.
        self.kept_children: set[str] = set()
        self.batches: set[str] = set()

    def note(self, event: Event) -> None:
        kept = event.seq <= self._last
        if event.kind in ("step_started", "step_in_doubt"):
            self._add(event.step, event, shapes.value(event.value))
        elif event.kind == "step_released" or (kept and event.kind in OUTCOMES):
            self.effects.pop(event.step, None)
        elif event.kind == "step_resolved" and details.Resolved.of(event).answer == "retry":
            self.effects.pop(event.step, None)  # A person said that it had no effect.
        elif event.kind == "reply" and kept:
            self.effects.pop(details.MailReply.of(event).reply_to, None)
        if event.kind == "batch_started":
            self.batches.add(event.step)
        elif kept and event.name == BATCH:
            self.batches.discard(event.step)
        if event.kind == "step_completed" and event.info:
            self._note_other_run(event, kept)

    def _note_other_run(self, event: Event, kept: bool) -> None:
        """Note the outcome of a step that sent to, started or waited for another run."""
        to, awaited = details.Sent.of(event).to, details.Awaited.of(event).status
        if to and ((wait := awaits_reply(event)) or not kept):
            self._add(wait or event.step, event, {"to": to})
        elif event.name == "ctx.spawn" and kept:
            self.kept_children.add(details.Spawned.of(event).child)
        elif event.name == "ctx.spawn":
            self.children.append(child := details.Spawned.of(event).child)
            self.spawned.add(child)
        elif awaited and not kept and event.name not in ("child.result", "ctx.monitor"):
            self.children.append(f"{self._id}/{event.step}")  # An agent that was called as a tool.
        elif event.name == "ctx.race" and kept:  # The fork does not run its losers again.
            within = f"{event.step}."
            self.effects = {k: v for k, v in self.effects.items() if not k.startswith(within)}

    def _add(self, key: str, event: Event, arguments: object) -> None:
        if len(self.effects) < 2 * MOST_REPEATS:
            self.effects[key] = {"step": event.step, "name": event.name, "arguments": arguments}
