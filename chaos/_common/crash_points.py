"""Listens to the runtime's crash points.

A crash point is a named place in the runtime's code, such as ``actor.after_tool``. When the
variables from `open_points` are set, a process reports each one that it reaches and waits for an
answer, so the harness can kill it at exactly that place.
"""

from __future__ import annotations

import contextlib
import json
import socket
import tempfile
import threading
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any

_BACKLOG = 1024
_LINE_TIMEOUT_S = 10.0
_TIMING = ("run_suspended", "run_woken", "timers_fired", "steps_open", "outcome_unseen")


@dataclass(frozen=True)
class CrashSite:
    """A crash point of one step, or of one event, of a run."""

    point: str
    run: str
    step: str = ""
    name: str = ""
    kind: str = ""  # Of the event, at the journal's points.
    nth: int = 1  # A loop's checkpoints share a step, and claims have none.

    @property
    def role(self) -> str:
        return self.point.partition(".")[0]

    def __str__(self) -> str:
        what = f"{self.name} (step {self.step})" if self.step else ""
        again = f"#{self.nth}" if self.nth > 1 else ""
        words = " ".join(filter(None, (self.kind, what, again)))
        return f"{self.point} of {words}" if words else self.point


class VisitCounter:
    """Sets `nth` on each site, so that a second visit to the same place differs from the first."""

    def __init__(self) -> None:
        self._seen: Counter[CrashSite] = Counter()

    def __call__(self, site: CrashSite) -> CrashSite:
        self._seen[site] += 1
        return replace(site, nth=self._seen[site])


def racy(sites: Iterable[CrashSite]) -> set[CrashSite]:
    """Of the sites that an undisturbed run reached, in order, those that another may not.

    They are the branches of a race; the steps from a receive with a timeout on, whose number
    depends on when messages come; asyncio's timers and cancellations; and a suspension, with the
    claim that follows it.
    """
    sites = list(sites)
    races = {(x.run, f"{x.step}.") for x in sites if x.name == "ctx.race"}
    timed: set[str] = set()
    found = set()
    for site in sites:
        if site.name == "ctx.receive" and site.kind == "timer_started":
            timed.add(site.run)
        is_claim = site.role == "supervisor" or site.kind == "attempt_started"
        if (
            any(site.run == run and site.step.startswith(race) for run, race in races)
            or (site.step and site.run in timed)
            or site.kind in _TIMING
            or (is_claim and site.nth > 1)
        ):
            found.add(site)
    return found


def _sites_of(report: dict[str, Any]) -> list[CrashSite]:
    """The journal reports a whole transaction at once."""
    return [
        CrashSite(report["point"], x["run"], _step_of(x), x.get("name", ""), x.get("kind", ""))
        for x in report.get("events", [report])
    ]


def _step_of(event: dict[str, Any]) -> str:
    step: str = event.get("step", "")
    return "" if "#" in step else step  # With a "#" it is a mark or a key, and not a step.


@contextlib.contextmanager
def open_points(on_visit: Callable[[int, list[CrashSite]], None]) -> Iterator[dict[str, str]]:
    """Yields the variables that arm a process. `on_visit` gets each visitor's pid, one at a time.

    What it raises is raised again when the block ends.
    """
    errors: list[Exception] = []
    closing = threading.Event()

    def serve() -> None:
        while not closing.is_set():
            try:
                if trouble := _hear(listener.accept()[0], on_visit):
                    errors.append(trouble)
            except OSError as error:
                errors.append(error)
                return

    # In a folder of its own, since a trial's can be too long for the address of a socket.
    with tempfile.TemporaryDirectory() as folder, socket.socket(socket.AF_UNIX) as listener:
        listener.bind(path := f"{folder}/crash")
        listener.listen(_BACKLOG)
        thread = threading.Thread(target=serve, daemon=True)
        thread.start()
        try:
            yield {"PERDURE_CRASH_SOCKET": path}
        finally:
            closing.set()
            with socket.socket(socket.AF_UNIX) as alarm:
                alarm.connect(path)
            thread.join()
    if errors:
        raise errors[0]


def _hear(
    visitor: socket.socket, on_visit: Callable[[int, list[CrashSite]], None]
) -> Exception | None:
    with visitor, visitor.makefile("rb") as lines:
        visitor.settimeout(_LINE_TIMEOUT_S)
        try:
            line = lines.readline()
        except OSError:
            return None
        try:
            if line.endswith(b"\n"):  # Otherwise it was killed as it wrote.
                report = json.loads(line)
                on_visit(report["pid"], _sites_of(report))
        except Exception as error:
            return error
    return None
