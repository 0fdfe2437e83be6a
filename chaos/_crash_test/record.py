"""What is known of one run of a user's actor and of its descendants. No I/O."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field
from functools import cached_property

from actors._journal.core.details import Cancelled, Received
from actors._journal.core.events import OUTCOMES, Event
from chaos._common.crash_points import CrashSite

ROOT = "chaos"  # The id of every run of the actor. Each is made under a user of its own.
ROLES = ("actor", "journal", "supervisor")  # The processes that have crash points.

OutcomeKey = tuple[str, str, int]  # A run, a step, and which of that step's outcomes.


@dataclass(frozen=True)
class PlannedKill:
    """Kill the process in `role` when `site` is reached, or `delay_s` after that."""

    role: str
    site: CrashSite
    delay_s: float = 0.0

    def __str__(self) -> str:
        of = "" if self.site.run == ROOT else f" of run {self.site.run!r}"
        whom = "" if self.role == "actor" else f"of the {self.role} "
        return f"{whom}{'soon after' if self.delay_s else 'at'} {self.site}{of}"


@dataclass(frozen=True)
class Visit:
    """One time that a process reached a crash point."""

    site: CrashSite
    pid: int
    time: float
    killed: bool  # It was killed at the point, so it did not go on.


@dataclass(frozen=True)
class Unfinished:
    """Why a run was given up: a reason for parking, "failed", "waiting" or "silent"."""

    reason: str
    run: str
    detail: str


@dataclass
class RunRecord:
    """One run of the actor: the crash points passed, the kills that landed, and the logs."""

    user: str
    visits: list[Visit] = field(default_factory=list)
    landed: list[PlannedKill] = field(default_factory=list)
    logs: dict[str, list[Event]] = field(default_factory=dict)
    stop: Unfinished | None = None
    idle: bool = False  # It took every message and waits for more, which counts as its end.

    def passes(self, point: str, run: str, step: str) -> list[Visit]:
        wanted = (point, run, step)
        return [x for x in self.visits if (x.site.point, x.site.run, x.site.step) == wanted]

    def entries(self, run: str, step: str) -> list[Visit]:
        """Each time that the step's tool, or the model, was really called."""
        return [x for x in self.passes("actor.before_tool", run, step) if not x.killed]

    def returned(self, run: str, step: str) -> bool:
        """Whether the latest call came to its end."""
        entries, exits = self.entries(run, step), self.passes("actor.after_tool", run, step)
        return bool(entries and exits) and exits[-1].time >= entries[-1].time

    def events(self, run: str, step: str, *kinds: str) -> list[Event]:
        return [x for x in self.logs.get(run, ()) if x.step == step and x.kind in kinds]

    def cancelled(self, run: str) -> set[str]:
        """The steps whose asyncio task was cancelled, whether or not that cut them short."""
        return {
            x.step.partition("#")[0]
            for x in self.logs.get(run, ())
            if x.kind == "outcome_unseen" or (x.kind == "step_failed" and Cancelled.of(x).cancelled)
        }

    def received(self) -> int:
        """How many messages the actor under test took from its mailbox."""
        return sum(bool(Received.of(x).mail) for x in self.logs.get(ROOT, ()) if x.kind in OUTCOMES)

    @cached_property
    def outcomes(self) -> dict[OutcomeKey, Event]:
        """In journal order within each run. Read it only when the logs are whole."""
        found, seen = {}, Counter[tuple[str, str]]()
        for run, log in self.logs.items():
            for event in log:
                if event.kind in OUTCOMES:
                    seen[run, event.step] += 1
                    found[run, event.step, seen[run, event.step]] = event
        return found
