"""Where to kill a user's actor, chosen from what its undisturbed run passed. Pure."""

from __future__ import annotations

import random

from chaos._common.crash_points import racy
from chaos._crash_test.record import Blow, Record

_LONG_CALL_S = 0.1  # A shorter call is hard to hit in its middle.


def blows(calm: Record, seed: int) -> list[Blow]:
    """Every place to kill an actor's process, the most telling first.

    A kill at the last point has all of the code replayed. One just after a call, before its
    result is recorded, shows what that call costs.
    """
    spots = [x.spot for x in calm.visits if x.spot.role == "actor"]

    def rank(blow: Blow) -> tuple[bool, bool, float]:
        luck = random.Random(f"{seed} {blow}").random()  # Whatever order parallel steps took.
        return blow.spot != spots[-1], blow.spot.point != "actor.after_tool", luck

    return sorted([*map(Blow, spots), *_inside_calls(calm)], key=rank)


def _inside_calls(calm: Record) -> list[Blow]:
    ends = {
        (x.spot.run, x.spot.step, x.spot.nth): x.time
        for x in calm.visits
        if x.spot.point == "actor.after_tool"
    }
    lengths = {
        x.spot: ends.get((x.spot.run, x.spot.step, x.spot.nth), x.time) - x.time
        for x in calm.visits
        if x.spot.point == "actor.before_tool"
    }
    return [Blow(spot, took / 2) for spot, took in lengths.items() if took >= _LONG_CALL_S]


def missed(planned: list[Blow], records: list[Record]) -> list[Blow]:
    """The blows that did not land, but for those that depend on timing."""
    landed = {blow for record in records for blow in record.landed}
    excused = racy(x.spot for x in records[0].visits)
    return [x for x in planned if not (x in landed or x.delay_s or x.spot in excused)]
