"""Findings, from the records of a user's runs. Pure."""

from __future__ import annotations

import json
import re
from bisect import bisect
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from actors._common import codec
from actors._common.text import one_line
from actors._journal.core.details import Billed, Failed, InDoubt, TimersFired
from actors._journal.core.events import OUTCOMES, Event
from chaos._crash_test.keys import with_usual_keys
from chaos._crash_test.record import ROOT, OutcomeKey, RunRecord, Unfinished
from chaos._crash_test.report import Finding, FindingKind, Verdict

_AGENT_CALLS = ("agent.turn", "agent.compact")
_MODEL_CALLS = (*_AGENT_CALLS, "ctx.model_call")

_DETERMINISM = (
    "An actor's own code runs again on every resume, so it must do the same each time. Use "
    "ctx.now(), ctx.random and ctx.uuid(); read files, the environment and the network in a tool; "
    "pass data through what tools return, not through globals; sort a set before you loop over it."
)
_IDEMPOTENT = (
    "It is declared idempotent, so this is allowed. If a second call costs or changes anything, "
    "give the service actors.idempotency_key(), or remove idempotent=True."
)
_NOT_IDEMPOTENT = (
    "Make a second call return what the first did, for example under actors.idempotency_key(), "
    "or replace idempotent=True with a reconcile hook."
)
_BAD_HOOK = "The reconcile hook must return Done(result) whenever the effect has happened."
_OUR_BUG = "Perdure promises that this cannot happen. Please report it, with the kept store."
_DOUBT = (
    "After such a crash the run waits for `perdure resolve`. To have it go on by itself, give the "
    "tool a reconcile hook that looks the effect up, or make it idempotent."
)
_PAID = (
    "A reply that a crash cuts off before it is recorded must be asked for again. The budget "
    "counts both calls, so leave room in it; a lower max_tokens bounds the loss."
)
_VARIES = (
    "Only a `diverged` park can show non-determinism after this point. For a full comparison, "
    "test with tools and a model that give the same result each time, as with --from-run."
)
_CHILD_VARIES = (
    "This is harmless if it comes from ctx.random or ctx.uuid(), whose seed is fixed for the "
    "actor under test but not for its children. Otherwise, test the child by itself."
)
_UNFINISHED = {
    "failed": "Make it complete under `perdure run` first.",
    "waiting": "Give it the messages that it waits for, with --send, and an input with no long sleep.",
    "silent": "If a step really takes this long, give crash_test a larger timeout_s.",
    "budget": "Raise the budget: it also counts the calls that a crash cut off.",
    "in_doubt": "The tool ends in an unknown outcome on every try; see why it does.",
}
_PARKED = "Remove the cause, and test again."
_REPLY_MISSING = "the recorded run has no reply"


def judge(records: Sequence[RunRecord]) -> list[Finding]:
    """The first record is of the undisturbed run. Like findings are merged, and counted."""
    given, records = records, [with_usual_keys(x, records[0]) for x in records]
    baseline, merged = records[0], dict[tuple[object, ...], Finding]()
    for as_given, record in zip(given, records, strict=True):
        found = [*_stopped(as_given, given[0]), *_repeats(record, records), *_doubts(record)]
        if record is not baseline:
            found += _differences(record, baseline)
        kills = " and ".join(map(str, record.landed))
        crash = f"with a kill {kills}" if kills else "with no kill"
        for each in found:
            key = (each.kind, each.run, each.step, each.name, each.remedy, each.fatal)
            first = merged.get(key) or replace(each, crash=f"{crash} ({record.user})", times=0)
            merged[key] = replace(first, times=first.times + 1)
    return list(merged.values())


def verdict(findings: Sequence[Finding], kills: int, missed: bool) -> Verdict:
    if any(x.fatal for x in findings):
        return "fail"
    unfinished = any(x.kind == "unfinished" for x in findings)
    return "unknown" if unfinished or missed or not kills else "pass"


def _finding(
    kind: FindingKind, run: str, event: Event | None, what: str, remedy: str, fatal: bool = False
) -> Finding:
    step, name = (event.step, event.name) if event else ("", "")
    return Finding(kind, "" if run == ROOT else run, step, name, what, remedy, fatal)


def _stopped(record: RunRecord, baseline: RunRecord) -> Iterator[Finding]:
    if (stop := record.stop) is None:
        return
    if stop.reason == "diverged":
        how = one_line(stop.detail.partition(". Revert the change")[0], 400)
        what = f"the resumed run parked as diverged: {how}"
        yield _finding("nondeterminism", stop.run, _named(record, stop), what, _DETERMINISM, True)
    elif stop.reason != "failed" or record is baseline:
        remedy = _UNFINISHED.get(stop.reason, _PARKED)
        if _REPLY_MISSING in stop.detail:
            remedy = "Give the input and code of the recorded run, or record a new one."
        what = f"{stop.reason}: {one_line(stop.detail, 400)}"
        hung = stop.reason in ("waiting", "crash_loop") and bool(record.landed)
        yield _finding("unfinished", stop.run, None, what, _DETERMINISM if hung else remedy, hung)
    else:
        what = f"it completed when undisturbed, and now failed: {one_line(stop.detail, 400)}"
        errors = [x for x in record.logs[ROOT] if x.kind == "step_failed"]
        remedy = "Each run meets what earlier runs and tries left behind; see that tools allow it."
        last = errors[-1] if errors else None
        yield _finding("unfinished", ROOT, last, what, remedy, bool(record.landed))


def _named(record: RunRecord, stop: Unfinished) -> Event | None:
    step = re.search(r"\bstep (\d(?:[\w.:=,%/~+-]*\w)?)", stop.detail)
    return next((x for x in record.logs[stop.run] if step and x.step == step[1]), None)


def _repeats(record: RunRecord, records: Sequence[RunRecord]) -> Iterator[Finding]:
    """Findings for the calls that a crash caused to be made again.

    A second call in the same process is one of the tool's own retries, and is left out.
    """
    calls = {x.site: None for x in record.visits if x.site.point == "actor.before_tool"}
    for site in (x for x in calls if x.nth == 2):
        run, step = site.run, site.step
        if len({x.pid for x in record.entries(run, step)}) < 2:
            continue
        event = Event("step_started", step, site.name)
        if _ran_after_its_record(record, run, step):
            what = "it ran again after its result was recorded"
            yield _finding("repeated", run, event, what, _OUR_BUG, True)
        elif site.name in _MODEL_CALLS:
            yield _finding("paid_twice", run, event, _bill(record, run, step), _PAID)
        elif record.events(run, step, "step_started"):
            yield from _at_most_once(record, run, event)
        elif change := _changed_by_repeat(record, records, (run, step, 1)):
            yield _finding("repeated", run, event, change, _NOT_IDEMPOTENT, True)
        else:
            yield _finding("repeated", run, event, "it was called again", _IDEMPOTENT)


def _ran_after_its_record(record: RunRecord, run: str, step: str) -> bool:
    commits = [
        x for x in record.passes("journal.after_commit", run, step) if x.site.kind in OUTCOMES
    ]
    return bool(commits) and commits[0].time < record.entries(run, step)[-1].time


def _bill(record: RunRecord, run: str, step: str) -> str:
    outcome = record.outcomes.get((run, step, 1))
    usage = Billed.of(outcome).usage if outcome else {}
    cost = f", ${usage['cost_usd']:.4f}" if "cost_usd" in usage else ""
    size = f" (a call of {usage['tokens']:,.0f} tokens{cost})" if "tokens" in usage else ""
    return f"the model was asked again{size}"


def _at_most_once(record: RunRecord, run: str, event: Event) -> Iterator[Finding]:
    step = event.step
    entries = record.entries(run, step)
    permissions = record.events(run, step, "step_released", "step_resolved")
    finished = {x.pid for x in record.passes("actor.after_tool", run, step)}
    raised = record.events(run, step, "step_retrying", "step_failed", "step_timed_out")
    if len(entries) - 1 > len(permissions):
        what = "it ran again, though it is not idempotent"
        yield _finding("repeated", run, event, what, _OUR_BUG, True)
    elif all(x.kind == "step_released" for x in permissions):
        if finished & {x.pid for x in entries[:-1]} and not raised:
            what = "it had finished, but its reconcile hook returned None, so it ran again"
            yield _finding("repeated", run, event, what, _BAD_HOOK, True)
        else:
            what = "it was cut short, its reconcile hook found no effect, and it ran again"
            yield _finding("repeated", run, event, what, _BAD_HOOK)


def _changed_by_repeat(record: RunRecord, records: Sequence[RunRecord], place: OutcomeKey) -> str:
    """How a second call changed a tool's result, or "" if it did not.

    Some results vary anyway, so a change counts only if at least two runs called the tool once, and
    all of those agree.
    """
    mine = record.outcomes.get(place)
    if mine is None or any(place[1] in x.cancelled(place[0]) for x in records):
        return ""
    others = [x.outcomes.get(place) for x in records if len(x.entries(*place[:2])) == 1]
    usual = [x for x in others if x and x.digest == mine.digest and x.name == mine.name]
    if len(usual) < 2 or any(_comparable(x) != _comparable(usual[0]) for x in usual):
        return ""
    if _comparable(mine) == _comparable(usual[0]):
        return ""
    return f"called again, it gave {_show(mine)}; called once, it gives {_show(usual[0])}"


def _doubts(record: RunRecord) -> Iterator[Finding]:
    for run, log in record.logs.items():
        for event in {x.step: x for x in log if x.kind == "step_in_doubt"}.values():
            why = one_line(InDoubt.of(event).why.partition("\n")[0], 200)
            what = f"the run parked, since the call may or may not have taken effect. {why}"
            yield _finding("in_doubt", run, event, what.rstrip(". "), _DOUBT)


def _differences(record: RunRecord, baseline: RunRecord) -> Iterator[Finding]:
    """Findings for a run that went another way than the baseline.

    The actor's code is to blame only if its steps had given it the same results, in the same order.
    """
    if record.stop is not None and record.stop.reason != "failed":
        return
    for run in (x for x in record.logs if x in baseline.logs):
        if (difference := _difference(record, baseline, run)) is None:
            continue
        event, what = difference
        if cause := _cause(record, baseline, run, event):
            yield _finding("varies", run, cause[0], f"{cause[1]}; later, {what}", _VARIES)
        elif run == ROOT:
            yield _finding("nondeterminism", run, event, what, _DETERMINISM, True)
        else:
            yield _finding("varies", run, event, what, _CHILD_VARIES)


def _steps(record: RunRecord, run: str) -> dict[OutcomeKey, Event]:
    return {place: event for place, event in record.outcomes.items() if place[0] == run}


def _difference(
    record: RunRecord, baseline: RunRecord, run: str
) -> tuple[Event | None, str] | None:
    """The first thing that the run's code did differently, and the step if there is one."""
    mine, theirs = _steps(record, run), _steps(baseline, run)
    races = tuple(f"{x.step}." for x in theirs.values() if x.name == "ctx.race")
    ends = [x.logs[run][-1] for x in (record, baseline)]
    both_ended = all(
        end.kind in ("run_completed", "run_failed") or (each.idle and run == ROOT)
        for each, end in zip((record, baseline), ends, strict=True)
    )
    for place, event in mine.items():
        if (usual := theirs.get(place)) is None:
            if both_ended and not event.step.startswith(races):
                return event, f"an undisturbed run does not take step {event.step}"
        elif usual.name != event.name:
            return event, f"step {event.step} is {usual.name} in an undisturbed run"
        elif usual.digest != event.digest:
            return event, f"step {event.step} had other arguments than in an undisturbed run"
        elif event.name == "ctx.iterate" and _comparable(usual) != _comparable(event):
            return event, f"checkpoint {place[2]} held {_show(event)}, not {_show(usual)}"
    if not both_ended:
        return None
    for place, usual in theirs.items():
        if place not in mine and not usual.step.startswith(races):
            return usual, f"step {usual.step} of the undisturbed run was left out"
    if _comparable(ends[0]) != _comparable(ends[1]):
        return None, f"the result was {_show(ends[0])}; undisturbed, it was {_show(ends[1])}"
    return None


def _cause(
    record: RunRecord, baseline: RunRecord, run: str, at: Event | None
) -> tuple[Event | None, str] | None:
    """What reached the code differently before it did something else."""
    mine, theirs = _steps(record, run), _steps(baseline, run)
    reordered = None
    for (place, event), usual_place in zip(mine.items(), theirs, strict=False):
        if event is at:
            break
        if place in theirs and _comparable(event) != _comparable(theirs[place]):
            return event, "it gave another result than in the undisturbed run"
        if place != usual_place:
            reordered = reordered or (event, "parallel steps ended in another order")
    if not reordered and _timing(record, run) != _timing(baseline, run):
        return None, "an asyncio timer or a cancellation came at another moment"
    return reordered


def _timing(record: RunRecord, run: str) -> object:
    """Which tasks were cancelled, and after how many outcomes each asyncio timer fired."""
    log = record.logs[run]
    outcomes = [x.seq for x in log if x.kind in OUTCOMES]
    fired = (each for x in log if x.kind == "timers_fired" for each in TimersFired.of(x).timers)
    return record.cancelled(run), [(bisect(outcomes, after), id) for after, id in fired]


def _comparable(event: Event) -> object:
    """An outcome, without what differs between any two runs: ids of calls, and usage."""
    details = event.details()
    return event.kind, _value(event), [details.get(x) for x in ("type", "message", "winner")]


def _value(event: Event) -> Any:
    value = codec.jsonable(codec.decode(event.value)) if event.value else None
    if event.name in _AGENT_CALLS and isinstance(value, dict) and "content" in value:
        return [[block.get(x) for x in ("text", "name", "input")] for block in value["content"]]
    if isinstance(value, dict) and value.keys() == {"output", "usage"}:
        return value["output"]
    return value


def _show(event: Event) -> str:
    if event.kind == "run_suspended":
        return "a wait for more messages"
    if event.kind.endswith("_failed"):
        failed = Failed.of(event)
        return one_line(f"{failed.type}: {failed.message}", 80)
    return one_line(json.dumps(_value(event), ensure_ascii=False), 80)
