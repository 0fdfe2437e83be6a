"""Where to kill a user's actor, chosen from what its undisturbed run passed. Pure."""

from __future__ import annotations

import itertools
import random
from collections.abc import Sequence

from chaos._common.crash_points import racy
from chaos._crash_test.record import PlannedKill, RunRecord

_LONG_CALL_S = 0.1  # A shorter call is hard to hit in its middle.


def possible_kills(baseline: RunRecord, seed: int, roles: Sequence[str]) -> list[PlannedKill]:
    """Every possible kill. The roles take turns, so that a few kills reach them all."""
    turns = itertools.zip_longest(*(_kills_of(role, baseline, seed) for role in roles))
    return [kill for turn in turns for kill in turn if kill]


def _kills_of(role: str, baseline: RunRecord, seed: int) -> list[PlannedKill]:
    """Every place to kill the process in one role, the most telling first.

    A kill at the last point has all of the code replayed. One just after a call, before its
    result is recorded, shows what that call costs.
    """
    # The supervisor's own points all come before an attempt, so it also dies as each call ends.
    also = "actor.after_tool" if role == "supervisor" else None
    sites = [x.site for x in baseline.visits if x.site.role == role or x.site.point == also]

    def rank(kill: PlannedKill) -> tuple[bool, bool, float]:
        order = random.Random(f"{seed} {kill}").random()  # Whatever order parallel steps took.
        return kill.site != sites[-1], kill.site.point != "actor.after_tool", order

    inside = _inside_calls(baseline) if role == "actor" else []
    return sorted([*(PlannedKill(role, site) for site in sites), *inside], key=rank)


def _inside_calls(baseline: RunRecord) -> list[PlannedKill]:
    ends = {
        (x.site.run, x.site.step, x.site.nth): x.time
        for x in baseline.visits
        if x.site.point == "actor.after_tool"
    }
    lengths = {
        x.site: ends.get((x.site.run, x.site.step, x.site.nth), x.time) - x.time
        for x in baseline.visits
        if x.site.point == "actor.before_tool"
    }
    return [
        PlannedKill("actor", site, took / 2)
        for site, took in lengths.items()
        if took >= _LONG_CALL_S
    ]


def missed(planned: list[PlannedKill], records: list[RunRecord]) -> list[PlannedKill]:
    """The planned kills that did not land, apart from those that depend on timing."""
    landed = {kill for record in records for kill in record.landed}
    excused = racy(x.site for x in records[0].visits)
    cancelled = {(run, step) for x in records for run in x.logs for step in x.cancelled(run)}
    excused |= {x.site for x in planned if (x.site.run, x.site.step) in cancelled}
    return [x for x in planned if not (x in landed or x.delay_s or x.site in excused)]
