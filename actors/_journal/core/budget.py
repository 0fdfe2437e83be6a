"""What runs have spent, and what their budgets still allow. No I/O, clock or randomness.

A call reserves the most that it can cost. Its outcome replaces the reserve with what was billed;
if there is no outcome, the reserve stands.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import msgspec
from msgspec.structs import replace

from actors._journal.core import details
from actors._journal.core.events import Event, Meter, Run

_LIMIT_OF = {"tokens": "max_tokens", "cost_usd": "max_cost_usd"}


class CostBound(msgspec.Struct, frozen=True, array_like=True):
    """The most that a model call can cost. The dollars are None if the price is unknown."""

    input_tokens: int
    least_output: int
    most_output: int
    input_usd: float | None
    usd_per_output: float | None

    def reserve(self, output: int) -> Meter:
        if self.input_usd is None or self.usd_per_output is None:
            return {"tokens": self.input_tokens + output, "unpriced_calls": 1}
        usd = round(self.input_usd + output * self.usd_per_output, 10)
        return {"tokens": self.input_tokens + output, "cost_usd": usd}


class Grant(NamedTuple):
    output: int = 0
    busy: bool = False  # There may be room once other calls have settled.
    why_not: str = ""


def plus(meter: Meter, more: Meter, sign: int = 1) -> Meter:
    total = dict(meter)
    for key, amount in more.items():
        total[key] = round(total.get(key, 0) + sign * amount, 10)
    return {key: amount for key, amount in total.items() if amount}


def own(run: Run) -> Meter:
    meter = run.usage
    for reserve in run.reserves.values():
        meter = plus(meter, {f"reserved_{key}": reserve.get(key, 0) for key in _LIMIT_OF})
    return meter


def total(run: Run) -> Meter:
    return plus(own(run), run.descendants)


def settle(run: Run, event: Event) -> Run:
    reserves = dict(run.reserves)
    reserve = reserves.pop(event.step)
    billed = details.Billed.of(event)
    spent = _cut_off(reserve) if billed.cut_off else billed.usage
    return replace(run, reserves=reserves, usage=plus(run.usage, spent))


def _cut_off(reserve: Meter) -> Meter:
    apart = {f"cut_off_{key}": reserve.get(key, 0) for key in _LIMIT_OF}
    return {**reserve, **apart, "cut_off_calls": 1}


def end_attempt(run: Run, event: Event) -> dict[str, Any]:
    """The changes to a run that stops running."""
    usage = run.usage
    for reserve in run.reserves.values():
        usage = plus(usage, _cut_off(reserve))
    ran_s = event.time - run.running_since
    if event.kind == "attempt_ended":  # It may have been noticed long after the process died.
        ran_s = details.AttemptEnded.of(event).ran_s
    return {"usage": usage, "reserves": {}, "running_s": run.running_s + max(ran_s, 0)}


def tightest(budgets: Sequence[Meter]) -> Meter:
    """The budget that keeps within all of these."""
    names = dict.fromkeys(name for budget in budgets for name in budget)
    return {name: min(budget.get(name, math.inf) for budget in budgets) for name in names}


def redeclared(run: Run, declared: Meter, edited: Sequence[str]) -> details.BudgetSet:
    """The changes to a run whose code now declares this budget.

    A limit that a person set outlasts the conversation that it was set in: a later budget is raised
    or lowered to it. Only an edit of that limit in the code ends it.
    """
    budget, raised, lowered = {}, dict(run.raised), dict(run.lowered)
    for name in dict.fromkeys([*run.caps, *declared, *raised, *lowered]):
        now, before = run.caps.get(name, math.inf), run.declared.get(name, math.inf)
        if name in edited or now != before:
            raised.pop(name, None)
            lowered.pop(name, None)
        if name not in edited and now != before:
            (raised if now > before else lowered)[name] = now
        limit = max(declared.get(name, math.inf), raised.get(name, 0))
        if (limit := min(limit, lowered.get(name, math.inf))) < math.inf:
            budget[name] = limit
    return details.BudgetSet(budget, declared, raised, lowered)


def out_of_time(run: Run, ran_s: float) -> str:
    limit = run.caps.get("max_wall_clock", math.inf)
    if run.running_s + ran_s < limit:
        return ""
    return f"it has run for {run.running_s + ran_s:.1f} s, and max_wall_clock is {limit:g} s."


def grant(lineage: Sequence[Run], quote: CostBound) -> Grant:
    """How much output a call may ask for, under the budgets of its run and of every ancestor."""
    output, busy = quote.most_output, False
    for run in lineage:
        meter = total(run)
        for key, name in _LIMIT_OF.items():
            if (limit := run.caps.get(name)) is None:
                continue
            if run.ended:  # Nobody can raise its limit now, so one set on the caller stands in.
                limit = max(limit, _set_by_person(lineage[0], name))
            # The command that is suggested for going on reads this; see `explain.cap_to_raise`.
            whose = f" of {'the finished ' * bool(run.ended)}run {run.id!r}" * (
                run is not lineage[0]
            )
            if key == "cost_usd" and (quote.input_usd is None or meter.get("unpriced_calls")):
                why = f"{name}{whose} cannot be kept, since the model's price is unknown."
                return Grant(why_not=f"{why} Give the Agent a price=.")
            spent, held = meter.get(key, 0), meter.get(f"reserved_{key}", 0)
            if _affordable(quote, key, limit - spent) < quote.least_output:
                need = quote.reserve(quote.least_output)[key]
                why = f"{name}{whose} is {_spell(limit)}, of which {_spell(spent)} is spent"
                return Grant(why_not=f"{why}; the next call needs room for {_spell(need)}.")
            room = _affordable(quote, key, limit - spent - held)
            busy = busy or (held > 0 and room < quote.most_output)
            output = min(output, room)
    return Grant(busy=True) if busy else Grant(output)


def _set_by_person(run: Run, name: str) -> float:
    return 0 if run.caps.get(name) == run.declared.get(name) else run.caps.get(name, 0)


def _spell(amount: float) -> str:
    return f"{amount:,.6f}".rstrip("0").removesuffix(".")


def _affordable(quote: CostBound, key: str, left: float) -> int:
    if key == "tokens":
        return int(left) - quote.input_tokens
    if (left := left - (quote.input_usd or 0)) < 0:
        return 0
    return int(left / quote.usd_per_output) if quote.usd_per_output else quote.most_output


def report(run: Run) -> dict[str, Any]:
    """The usage that users see: of the run and its descendants, cut-off calls included."""
    return present(total(run))


def present(meter: Meter) -> dict[str, Any]:
    counts = (
        "tokens", "input_tokens", "output_tokens", "cache_read_tokens", "cache_write_tokens",
        "web_searches", "calls", "cut_off_calls", "cut_off_tokens",
    )  # fmt: skip
    priced = not meter.get("unpriced_calls")
    dollars = {key: float(meter.get(key, 0)) for key in ("cost_usd", "cut_off_cost_usd")}
    return {key: int(meter.get(key, 0)) for key in counts} | {
        key: amount if priced else None for key, amount in dollars.items()
    }
