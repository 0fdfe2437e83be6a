"""The cap that a run has parked on, and whether a new value for a cap would let it go on."""

from __future__ import annotations

import math
import re
from typing import NamedTuple

from actors._common.errors import UsageError
from actors._common.units import CAPS, caps_of
from actors._journal.core import budget
from actors._journal.core.events import Meter, Run
from actors._journal.stores.store import Store
from supervisor._views.explain import cap_to_raise

_ROOM = re.compile(r"needs room for (\d[\d,]*(?:\.\d+)?)\.$")  # As the journal words it.


class Reached(NamedTuple):
    id: str  # Of the run on which to raise it.
    cap: str
    now: float
    spent: float
    needed: float  # By the next call.
    suggested: float


def spent(run: Run) -> Meter:
    """By the name of the cap that each amount counts against."""
    meter = budget.total(run)
    amounts = (meter.get("tokens", 0), meter.get("cost_usd", 0), run.running_s)
    return dict(zip(CAPS, amounts, strict=True))


def reached(store: Store, run: Run) -> Reached | None:
    if not (found := cap_to_raise(run)):
        return None
    cap, id = found
    # A finished ancestor's cap is raised on the run itself, but still counts what that one spent.
    ancestors = filter(None, map(store.run, run.ancestors))
    payer = next((each for each in ancestors if f" run {each.id!r} is " in run.detail), run)
    now, used = payer.caps.get(cap, 0), spent(payer)[cap]
    room = _ROOM.search(run.detail)
    needed = float(room[1].replace(",", "")) if room else 0
    ample = 2 * max(now, used + needed)
    suggested = math.ceil(ample * 100) / 100 if cap == "max_cost_usd" else math.ceil(ample)
    return Reached(id, cap, now, used, needed, suggested)


def check(run: Run, caps: Meter, parked_on: Reached | None) -> None:
    """Refuse new caps for ``run`` with which it, or its descendant, would only park again."""
    if unknown := set(caps) - set(CAPS):
        raise UsageError(f"there is no cap {min(unknown)!r}; the caps are {', '.join(CAPS)}")
    for cap, amount in caps_of(**caps).items():
        used, needed = spent(run)[cap], 0.0
        if parked_on and (parked_on.id, parked_on.cap) == (run.id, cap):
            used, needed = parked_on.spent, parked_on.needed
        if amount <= used or amount < used + needed:
            least = f"at least {_spell(used + needed)}" if needed else f"above {_spell(used)}"
            room = f", and the next call needs room for {_spell(needed)}" if needed else ""
            raise UsageError(
                f"{cap} of run {run.id!r} must be {least}, not {_spell(amount)}: "
                f"it is a total, {_spell(used)} is spent{room}"
            )


def _spell(amount: float) -> str:
    return f"{amount:,.6f}".rstrip("0").removesuffix(".")
