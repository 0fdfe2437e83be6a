"""Tells which steps of two runs are the same, when their keys hold ids that a model made up. Pure."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

import msgspec

from actors._journal.core.events import OUTCOMES, Event
from chaos._common.crash_points import CrashSite, VisitCounter
from chaos._crash_test.record import RunRecord


def _is_named(key: str) -> bool:
    """Positions and branches take turns in a key, and a name stands in place of a branch."""
    return any(not part.removeprefix("i").isdigit() for part in key.split(".")[1::2])


class SiteMatcher:
    """Gives each site of a run under way the key that it had in the undisturbed run.

    A new key stands for the first step of that name which has not been met yet.
    """

    def __init__(self, usual: Iterable[CrashSite]) -> None:
        self._unmet = {(x.run, x.step): x.name for x in usual if _is_named(x.step)}
        self._keys: dict[tuple[str, str], str] = {}
        self._number = VisitCounter()

    def __call__(self, site: CrashSite) -> CrashSite:
        if (place := (site.run, site.step)) not in self._keys:
            key = site.step
            if place not in self._unmet and _is_named(key):
                alike = (x for x, name in self._unmet.items() if name == site.name)
                key = next((step for run, step in alike if run == site.run), key)
            self._keys[place] = key
            self._unmet.pop((site.run, key), None)
        return self._number(replace(site, step=self._keys[place]))


def usual_keys(log: Sequence[Event], usual: Sequence[Event]) -> dict[str, str]:
    """For each key that only `log` has, that of a like step which only `usual` has.

    If every step gave the same result in both, then new keys are the code's own doing.
    """
    results = {x.step: x.value for x in usual if x.kind in OUTCOMES}
    if all(results.get(x.step, x.value) == x.value for x in log if x.kind in OUTCOMES):
        return {}
    mine, theirs = _named_steps(log), _named_steps(usual)
    free = {key: call for key, call in theirs.items() if key not in mine}
    found: dict[str, str] = {}
    for width in (2, 1):  # Those with the same arguments pair off first.
        for key, call in mine.items():
            if key in theirs or key in found:
                continue
            if match := next((x for x in free if free[x][:width] == call[:width]), None):
                found[key] = match
                del free[match]
    return found


def _named_steps(log: Sequence[Event]) -> dict[str, tuple[str, int]]:
    calls = (x for x in log if x.kind in OUTCOMES or x.kind == "step_started")
    return {x.step: (x.name, x.digest) for x in calls if _is_named(x.step)}


def with_usual_keys(record: RunRecord, baseline: RunRecord) -> RunRecord:
    keys = {run: usual_keys(log, baseline.logs.get(run, ())) for run, log in record.logs.items()}
    logs = {run: [_rekeyed(x, keys[run]) for x in log] for run, log in record.logs.items()}
    visits = [
        replace(x, site=replace(x.site, step=key))
        if (key := keys.get(x.site.run, {}).get(x.site.step))
        else x
        for x in record.visits
    ]
    return replace(record, logs=logs, visits=visits)


def _rekeyed(event: Event, keys: Mapping[str, str]) -> Event:
    step, sign, mark = event.step.partition("#")
    return msgspec.structs.replace(event, step=keys.get(step, step) + sign + mark)
