"""Which part of a run's log a fork starts with. No I/O, clock or randomness."""

from __future__ import annotations

import bisect
from collections.abc import Iterable, Iterator
from typing import TypeVar

from msgspec.structs import replace

from actors._common import codec
from actors._common.handles import Child
from actors._journal.core import details
from actors._journal.core.events import OUTCOMES, Event, Run

T = TypeVar("T")

_END = 1 << 32  # Beyond any seq.
_MENDED = 100

# These stand on their own. Any other event of a step is kept only along with the step's outcome.
_LASTING = frozenset({"log", "emitted", "published", "patched", "step_blocked", "outcome_unseen"})


def select(newest_first: Iterable[Event]) -> tuple[list[Event], list[Event]]:
    """The events to copy, oldest first, and the replies that no step has taken yet.

    A step with no outcome is left out, so the fork takes it afresh. So is an unanswered ask, since
    its reply would go to the source.
    """
    kept: list[Event] = []
    concluded: set[str] = set()
    loops: set[str] = set()
    replies: dict[str, Event] = {}
    untaken: list[Event] = []
    for event in newest_first:
        step = event.step
        if event.kind == "reply":
            replies[details.MailReply.of(event).reply_to] = event
        elif event.kind in ("timers_fired", "steps_open"):
            kept.append(event)
        elif not step or (loops and is_within(step, loops)) or event.kind == "model_started":
            continue
        elif event.kind in OUTCOMES:
            if (wait := awaits_reply(event)) and wait not in concluded:
                if wait not in replies:
                    continue
                untaken.append(replies[wait])
            if event.name == "ctx.iterate":
                loops.add(step)  # All that it supersedes is left out, so it is the loop's first.
                event = replace(event, info=replace(details.Checkpoint.of(event), since=0).json())
            concluded.add(step)
            kept.append(event)
        elif event.kind in _LASTING or step.removesuffix("#begun") in concluded:
            kept.append(event)
    return _renumbered(kept[::-1]), untaken[::-1]


def _renumbered(copied: list[Event]) -> list[Event]:
    """Timers and open steps name the outcomes that they came after. The copies count from 2."""
    seqs = [event.seq for event in copied]

    def moved(entries: list[tuple[int, T]]) -> list[tuple[int, T]]:
        return [(1 + bisect.bisect(seqs, after), what) for after, what in entries]

    def copy_of(event: Event) -> Event:
        if event.kind == "timers_fired":
            timers = moved(details.TimersFired.of(event).timers)
            return replace(event, info=details.TimersFired(timers).json())
        if event.kind == "steps_open":
            steps = moved(details.StepsOpen.of(event).steps)
            return replace(event, info=details.StepsOpen(steps).json())
        return event

    return [copy_of(event) for event in copied]


def mailbox(newest_first: Iterable[Event]) -> tuple[int, list[int]]:
    """The seq of the newest message that was taken, and of those that are unread again."""
    cursor, is_unread = 0, dict[int, bool]()
    for event in newest_first:
        if event.kind in ("step_completed", "outcome_unseen") and event.info:
            seq = details.Received.of(event).mail
            cursor = max(cursor, seq)
            is_unread.setdefault(seq, event.kind == "outcome_unseen")
    return cursor, sorted(seq for seq, unread in is_unread.items() if seq and unread)


def fatal_step(end: Event, newest_first: Iterable[Event]) -> Event | None:
    """The failed step that ended a run, if one did; of a map, its first item to fail.

    It need not be the last outcome, since ``gather`` and ``map`` let the other branches settle.
    """
    message, position, found = details.Failed.of(end).message, "", None
    for count, event in enumerate(filter(_ended_by_itself, newest_first)):
        position = position or event.step.partition(".")[0]
        if event.kind == "checkpoint" or event.step.partition(".")[0] != position:
            break
        if event.kind != "step_failed":
            continue
        if found is None:
            said = details.Failed.of(event).message
            found = event if not count or (said and said in message) else None
        elif map_of(event.step) and map_of(event.step) == map_of(found.step):
            found = event
    return found


def _ended_by_itself(event: Event) -> bool:
    """The tasks that an asyncio body leaves behind are cancelled after it has failed."""
    if event.kind == "step_failed":
        return not details.Cancelled.of(event).cancelled
    return event.kind in OUTCOMES


def map_of(step: str) -> str:
    """A key's parts are by turns a position and a branch, and only a map's items end on a branch."""
    return step.rpartition(".")[0] if step.count(".") % 2 else ""


def awaits_reply(outcome: Event) -> str:
    """If this is the sending half of an ask, the step that takes the reply."""
    return details.Sent.of(outcome).reply_to if outcome.name == "ctx.ask" else ""


def is_within(step: str, loops: set[str]) -> bool:
    while step and step not in loops:
        step = step.rpartition(".")[0]
    return bool(step)


def former_ids(source: Run, copied: list[Event]) -> tuple[tuple[int, str], ...]:
    """For ``Lineage.ids``."""
    earlier = [each for each in (source.forked.ids if source.forked else ()) if each[0]]
    return _in_copy([*earlier, (_END, source.id)], copied)


def mends(
    source: Run, copied: list[Event], retried: Iterable[Event]
) -> tuple[tuple[int, tuple[str, ...]], ...]:
    """For ``Lineage.mends``. A map stands for its items."""
    steps = tuple(dict.fromkeys(map_of(each.step) or each.step for each in retried))[:_MENDED]
    earlier = source.forked.mends if source.forked else ()
    return _in_copy([*earlier, *[(_END, steps)] * bool(steps)], copied)


def _in_copy(entries: list[tuple[int, T]], copied: list[Event]) -> tuple[tuple[int, T], ...]:
    """Each names an outcome. The copies will follow ``run_started``, and so be numbered from 2."""
    seqs = {0: 0} | {e.seq: seq for seq, e in enumerate(copied, 2) if e.kind in OUTCOMES}
    last = max(seqs.values())
    return tuple(
        (next((new for old, new in seqs.items() if old >= until), last), what)
        for until, what in entries
    )


def children(copied: Iterable[Event]) -> Iterator[str]:
    """The runs to which the fork's code will hold handles."""
    for event in copied:
        if event.name == "ctx.spawn" and event.kind == "step_completed":
            yield details.Spawned.of(event).child
        elif event.name == "ctx.iterate" and event.kind == "checkpoint":
            yield from _handles(codec.decode(event.value or b""))


def _handles(value: object) -> Iterator[str]:
    if isinstance(value, Child):
        yield value.id
    elif isinstance(value, dict | list | tuple):
        for item in [*value, *value.values()] if isinstance(value, dict) else value:
            yield from _handles(item)
