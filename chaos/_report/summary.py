"""A judged history, for programs and for people. Pure."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

import msgspec

from actors._common.text import one_line
from chaos._checkers import faults, promises, recovery
from chaos._common.history import GENERATED, TrialHistory
from chaos._common.plan import ROLES
from chaos._programs import oracle

PROMISES = {
    "P1": "acknowledged is on disk",
    "P2": "one gapless log",
    "P3": "recorded never reruns",
    "P4": "no hidden repeat",
    "P5": "one live process",
    "P6": "runs are isolated",
    "P7": "budgets hold",
    "P8": "messages exactly once",
    "P9": "safe code changes",
    "P10": "values arrive whole",
}
RECOVERY_COLUMNS = ("timed", *(f"p{share}" for share in recovery.PERCENTILES), "max")

_MAX_VIOLATIONS_SHOWN = 20
_MAX_LINE = 400


def summarize(history: TrialHistory) -> dict[str, Any]:
    violations = promises.check(history)
    kills = Counter(kill.role for kill in history.kills)
    resolutions = [resolution for run in history.runs for resolution in run.resolutions]
    effects = [note for note in history.witness if note.kind == "effect"]
    idempotent = [(note.run, note.key) for note in effects if note.guarantee == "idempotent"]
    turns = {(request.run, request.turn) for request in history.requests}
    runs = [run for run in history.runs if run.parent is None]
    receives = {(x.run, x.key): x.peer for x in history.witness if x.kind == "received"}
    return {
        "verdict": promises.verdict(history, violations),
        "kills": {role: kills[role] for role in ROLES},
        "violations": [asdict(violation) for violation in violations],
        "seed": history.seed,
        "runs": len(runs),
        "completed": sum(run.error is None for run in runs),
        "children": len(history.runs) - len(runs),
        "messages": sum(bool(sender) for sender in receives.values()),
        "receive_timeouts": sum(not sender for sender in receives.values()),
        "timers": len({(x.run, x.key) for x in history.witness if x.kind == "fired"}),
        "at_most_once_effects": len(effects) - len(idempotent),
        "idempotent_effects": len(set(idempotent)),
        "idempotent_repeats": len(idempotent) - len(set(idempotent)),
        "resolved_done": sum(resolution.happened for resolution in resolutions),
        "resolved_retry": sum(not resolution.happened for resolution in resolutions),
        "model_turns": len(turns),
        "model_repeats": len(history.requests) - len(turns),
        "crash_loops": sum(run.crash_loops for run in history.runs),
        "lapses": sum(map(faults.lapses, history.runs)),
        "duration_s": round(history.duration_s, 1),
        "faults": dict(sorted(Counter(fault.kind for fault in history.faults).items())),
        "checks": _tally(violations, history),
        "recovery": {role: recovery.figures(x) for role, x in recovery.times(history).items()},
        "command": history.command,
        "sweep": history.sweep and msgspec.structs.asdict(history.sweep),
        "daemon": history.daemon and _daemon_figures(history.daemon),
    }


def _daemon_figures(history: TrialHistory) -> dict[str, Any]:
    ticks = sum("@" in run.id for run in history.runs)
    kills = Counter(kill.role for kill in history.kills)
    return {"kills": dict(sorted(kills.items())), "runs": len(history.runs) - ticks, "ticks": ticks}


def _tally(violations: Sequence[promises.Violation], history: TrialHistory) -> list[dict[str, Any]]:
    counts = Counter(violation.check for violation in violations)
    promise_of = dict.fromkeys(counts, "")
    promise_of |= oracle.CHECKS if any(x.workload == GENERATED for x in history.runs) else {}
    promise_of |= promises.PROMISES
    promise_of |= dict.fromkeys(promises.DAEMON_CHECKS if history.daemon else (), "")
    ordered = sorted(promise_of.items(), key=lambda item: (not item[1], item[1]))
    return [
        {"promise": promise or None, "check": check, "violations": counts[check]}
        for check, promise in ordered
    ]


def facts(summary: dict[str, Any]) -> dict[str, str]:
    """What the trial did, by label."""
    rows = {
        "runs": "{completed} of {runs} completed in {duration_s} s, with {children} children",
        "at most once": "{at_most_once_effects} effects",
        "idempotent": "{idempotent_effects} effects, {idempotent_repeats} repeats (allowed)",
        "in doubt": "{resolved_done} had happened, {resolved_retry} had not",
        "messages": "{messages} delivered",
        "timers": "{timers} fired, {receive_timeouts} of them in a receive",
        "model": "{model_turns} turns, {model_repeats} further requests",
    }
    return {
        "seed": str(summary["seed"]),
        "kills": _total(summary["kills"]),
        "other faults": _total(summary["faults"]),
        **{label: text.format_map(summary) for label, text in rows.items()},
        **(
            {"leases": f"{summary['lapses']} attempts ended by a lapse"}
            if summary["lapses"]
            else {}
        ),
        **({"crash points": _coverage(**summary["sweep"])} if summary["sweep"] else {}),
        **({"daemon": _daemon_facts(**summary["daemon"])} if summary.get("daemon") else {}),
    }


def _daemon_facts(kills: dict[str, int], runs: int, ticks: int) -> str:
    return f"{runs} runs in its tree, {ticks} ticks; kills: {_total(kills)}"


def _coverage(planned: int, missed: list[str], skipped: list[str]) -> str:
    hit = f"{planned - len(missed) - len(skipped)} of {planned} hit"
    never = f"; never reached: {', '.join(missed[:5])}" if missed else ""
    return f"{hit}, {len(skipped)} on paths that timing did not take again{never}"


def _total(counts: dict[str, int]) -> str:
    parts = ", ".join(f"{name} {count}" for name, count in counts.items())
    return f"{sum(counts.values())} ({parts})" if parts else "0"


def verdict_rows(summary: dict[str, Any]) -> list[tuple[str, str, int | None]]:
    """Promise, check and violations. A promise that no check guards is listed too, with None."""
    rows: list[tuple[str, str, int | None]] = []
    for promise in (*PROMISES, None):
        label = f"{promise} {PROMISES[promise]}" if promise else "other"
        checks = [
            (x["check"], x["violations"]) for x in summary["checks"] if x["promise"] == promise
        ]
        for check, count in checks or [("(not checked here)", None)]:
            rows.append((label, check, count))
            label = ""
    return rows


def recovery_rows(summary: dict[str, Any]) -> dict[str, list[str]]:
    """A cell for each of `RECOVERY_COLUMNS`, by role."""
    return {
        role: ["-" if figure is None else f"{figure:,.0f}" for figure in figures.values()]
        for role, figures in summary["recovery"].items()
    }


def conclusion(summary: dict[str, Any]) -> str:
    why = ": too few faults landed to tell" if summary["verdict"] == "unknown" else ""
    return f"{summary['verdict']}{why}"


def render(summary: dict[str, Any]) -> str:
    lines = [f"{label:<14}{text}" for label, text in facts(summary).items()]
    lines += ["", _recovery_line("recovery, ms", RECOVERY_COLUMNS, "")]
    for role, cells in recovery_rows(summary).items():
        lines.append(_recovery_line(role, cells, recovery.MEASURES[role]))
    return "\n".join([*lines, *verdict_lines(summary)])


def verdict_lines(summary: dict[str, Any]) -> list[str]:
    lines = ["", f"{'promise':<28}{'check':<30}{'violations':>10}"]
    for promise, check, count in verdict_rows(summary):
        lines.append(f"{promise:<28}{check:<30}{'-' if count is None else count:>10}")
    lines += ["", *_violation_lines(summary["violations"])]
    return [*lines, f"{'verdict':<14}{conclusion(summary)}"]


def _recovery_line(label: str, cells: Sequence[str], note: str) -> str:
    return f"{label:<12}{''.join(f'{cell:>7}' for cell in cells)}  {note}".rstrip()


def _violation_lines(violations: list[dict[str, Any]]) -> list[str]:
    lines = [f"{'violations':<14}{len(violations)}"]
    for violation in sample(violations, _MAX_VIOLATIONS_SHOWN):
        where = f" in {violation['run']}" if violation["run"] else ""
        text = f"{violation['check']}{where}: {violation['message']}"
        lines.append(f"  {one_line(text, _MAX_LINE)}")
    if (more := len(violations) - _MAX_VIOLATIONS_SHOWN) > 0:
        lines.append(f"  and {more} more; --json lists them all")
    return lines


def sample(violations: list[dict[str, Any]], most: int) -> list[dict[str, Any]]:
    """Take one violation from each check in rotation, so that no check crowds out the rest."""
    seen: Counter[str] = Counter()
    turns = []
    for place, violation in enumerate(violations):
        turns.append((seen[violation["check"]], place))
        seen[violation["check"]] += 1
    return [violations[place] for place in sorted(place for _, place in sorted(turns)[:most])]
