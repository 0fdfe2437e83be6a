"""What a run's log means for replay. No I/O, clock or randomness.

A step's key is its position: "2" is the actor's second step, "2.1.3" the third in branch 1 of that, and
"2.i5.1" the first in iteration 5. The log is read newest first, so that a loop's last checkpoint can
hide all that the loop did before it. What is left falls into two groups:

- *Recorded* steps have an outcome. The outcomes wait in a queue, in journal order, and ``Branches``
  pops each when the code has come back to its step. New outcomes join the same queue, so live code and
  replay take one path.
- *Unfinished* steps have events but no outcome: an intent, a timer, a failed try. ``match`` hands those
  events to the step, which goes on from them.

Replay is over when both are empty. ``match`` raises ``Diverged`` if the code takes another step than
the one recorded under that key. The losers of a race may have recorded outcomes that they never
received; ``lose`` has those dropped when they reach the head of the queue.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable
from itertools import chain

from actors._journal.core import details
from actors._journal.core.events import OUTCOMES, Event

_MARKS = frozenset({"log", "emitted", "published", "call_begun", "outcome_unseen"})


class Diverged(Exception):
    """The code no longer takes the steps that the log records."""


class History:
    """The recorded steps that the code has yet to take again."""

    def __init__(self, newest_first: Iterable[Event]) -> None:
        self.input = b""
        self.outcomes: deque[Event] = deque()  # In journal order; live ones join at the end.
        self.recorded: dict[str, Event] = {}
        self.unfinished: dict[str, list[Event]] = {}  # The events so far of steps with no outcome.
        self.marks: set[str] = set()  # Of the events in `_MARKS`, and of patches that are taken.
        # Patches that were taken, with no step recorded after them. The code that took one may have
        # been rolled back since, so it counts only if this attempt asks for it too.
        self.unused_patches: dict[str, Event] = {}
        # An asyncio body's timers by id: the order in which they fired, and after which outcome.
        self.timers: dict[int, tuple[tuple[int, int], int]] = {}
        # Its steps whose beginnings are in the log. In the list, the next to begin comes last, each
        # with the seq of the outcome that it began after, and of the event that says so.
        self.opened: set[str] = set()
        self.to_open: list[tuple[int, int, str]] = []
        self.reached = 0  # The seq of the outcome last popped.
        self._lost: set[str] = set()  # Branches that lost a race.
        self._load(newest_first)
        self.to_open.sort(reverse=True)
        loops = [event for event in self.outcomes if event.name == "ctx.iterate"]
        self.size = len(self.recorded) - len(loops)
        self.checkpoint: int = details.Checkpoint.of(loops[-1]).iteration if loops else 0

    def _load(self, newest_first: Iterable[Event]) -> None:
        checkpointed: set[str] = set()
        decided: set[str] = set()
        patches: set[str] = set()
        recorded, keep = self.recorded, self.outcomes.appendleft
        for event in newest_first:
            step, kind = event.step, event.kind
            if kind == "run_started":
                self.input = event.value or b""
            elif kind == "timers_fired":
                for index, (after, id) in enumerate(details.TimersFired.of(event).timers):
                    self.timers.setdefault(id, ((event.seq, index), after))
            elif kind == "steps_open":
                for after, key in details.StepsOpen.of(event).steps:
                    self.opened.add(key)
                    self.to_open.append((after, event.seq, key))
            elif not step or step in recorded or (checkpointed and _under(step, checkpointed)):
                continue
            elif kind in OUTCOMES:
                recorded[step] = event
                if self.unfinished:  # A timeout's kill can come just too late.
                    self.unfinished.pop(step, None)
                keep(event)
                if kind == "checkpoint":
                    checkpointed.add(step)
                elif event.name == "ctx.race":
                    decided.add(step)
            elif kind in _MARKS:
                self.marks.add(step)
            elif kind == "patched":
                if step not in patches:
                    patches.add(step)
                    self._load_patch(event)
            elif not _under(step, decided):
                self.unfinished.setdefault(step, []).insert(0, event)

    def _load_patch(self, latest: Event) -> None:
        """Called while only the events that are newer than this one have been loaded."""
        if details.Patched.of(latest).withdrawn:
            return
        self.marks.add(latest.step)
        prefix, dot, position = latest.step.partition("#")[0].rpartition(".")
        if not self.goes_beyond(f"{prefix}{dot}{int(position) + 1}"):
            self.unused_patches[latest.step] = latest

    @property
    def consumed(self) -> bool:
        return not self.recorded and not self.unfinished

    def take_unused_patches(self) -> list[Event]:
        """Forget the patches that this attempt has not asked for, and return them."""
        unused, self.unused_patches = self.unused_patches, {}
        self.marks -= unused.keys()
        return list(unused.values())

    def digest_of(self, step: str) -> int | None:
        """Of the arguments with which the step was recorded, if it was."""
        known = self.recorded.get(step) or next(iter(self.unfinished.get(step, ())), None)
        return known.digest if known else None

    def match(self, step: str, name: str, digest: int) -> Event | list[Event]:
        """The step's outcome if it has one, and otherwise its events so far."""
        outcome = self.recorded.get(step)
        begun = [] if outcome else self.unfinished.get(step, [])
        if (known := outcome or (begun[0] if begun else None)) is None:
            return begun
        if known.name != name:
            raise Diverged(
                f"step {step} was recorded as {known.name}, but the code now calls {name}"
            )
        if known.digest != digest:
            raise Diverged(f"{name} (step {step}) was recorded with other arguments")
        return outcome or self.unfinished.pop(step)

    def head(self) -> Event | None:
        """The outcome to hand over next."""
        while self._lost and self.outcomes and _under(self.outcomes[0].step, self._lost):
            self.pop()
        return self.outcomes[0] if self.outcomes else None

    def pop(self) -> Event:
        event = self.outcomes.popleft()
        self.recorded.pop(event.step, None)
        self.reached = event.seq
        return event

    def has_intent_under(self, step: str) -> bool:
        """Whether an at-most-once call in there has begun, and the code has yet to come back to it."""
        return any(
            _under(key, {step}) and any(event.kind == "step_started" for event in events)
            for key, events in self.unfinished.items()
        )

    def goes_beyond(self, step: str) -> bool:
        """Whether anything is recorded from ``step`` on, other than in branches parallel to it."""
        here = step.split(".")
        self.head()
        return any(_follows(key.split("."), here) for key in chain(self.unfinished, self.recorded))

    def is_decided(self, race: str) -> bool:
        """Whether an outcome is recorded for this race, or for one that it is inside."""
        while race:
            if (outcome := self.recorded.get(race)) and outcome.name == "ctx.race":
                return True
            race = race.rpartition(".")[0]
        return False

    def lose(self, branches: set[str], *, keep_unfinished: bool) -> None:
        """Nobody will ask for what these branches recorded, or are about to.

        In a race that ``is_decided``, an unfinished step is one that a loser took as it unwound.
        """
        self._lost |= branches
        if not keep_unfinished:
            for step in [step for step in self.unfinished if _under(step, branches)]:
                del self.unfinished[step]

    def forget(self, branches: set[str]) -> None:
        """The race is over, so what is recorded in these branches from now on is their cleanup."""
        self._lost = {lost for lost in self._lost - branches if not _under(lost, branches)}

    def leftover(self) -> Event:
        """The first recorded step that the code has not taken."""
        event = next((e for e in self.outcomes if e.step in self.recorded), None)
        return event or next(iter(self.unfinished.values()))[0]


def _under(step: str, ancestors: set[str]) -> bool:
    while step := step.rpartition(".")[0]:
        if step in ancestors:
            return True
    return False


def _follows(key: list[str], here: list[str]) -> bool:
    """A key's parts are by turns a position and a branch."""
    for depth, (theirs, ours) in enumerate(zip(key, here, strict=False)):
        if theirs != ours:
            return depth % 2 == 0 and int(theirs) > int(ours)
    return True
