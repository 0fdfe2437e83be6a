"""A judged history, for programs and for people. Pure."""

from __future__ import annotations

from collections import Counter
from dataclasses import asdict
from typing import Any

from chaos import _checkers
from chaos._history import History
from chaos._plan import ROLES

_MAX_VIOLATIONS_SHOWN = 20


def summarize(history: History) -> dict[str, Any]:
    violations = _checkers.check(history)
    kills = Counter(kill.role for kill in history.kills)
    resolutions = [resolution for run in history.runs for resolution in run.resolutions]
    effects = [note for note in history.witness if note.kind == "effect"]
    idempotent = [(note.run, note.key) for note in effects if note.guarantee == "idempotent"]
    turns = {(request.run, request.turn) for request in history.requests}
    runs = [run for run in history.runs if run.parent is None]
    receives = {(x.run, x.key): x.peer for x in history.witness if x.kind == "received"}
    return {
        "verdict": _checkers.verdict(history, violations),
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
        "duration_s": round(history.duration_s, 1),
    }


def render(summary: dict[str, Any]) -> str:
    by_role = ", ".join(f"{role} {count}" for role, count in summary["kills"].items())
    rows = {
        "seed": "{seed}",
        "kills": f"{sum(summary['kills'].values())} ({by_role})",
        "runs": "{completed} of {runs} completed in {duration_s} s, with {children} children",
        "at most once": "{at_most_once_effects} effects",
        "idempotent": "{idempotent_effects} effects, {idempotent_repeats} repeats (allowed)",
        "in doubt": "{resolved_done} had happened, {resolved_retry} had not",
        "messages": "{messages} delivered",
        "timers": "{timers} fired, {receive_timeouts} of them in a receive",
        "model": "{model_turns} turns, {model_repeats} further requests",
        "violations": str(len(summary["violations"])),
    }
    lines = [f"{label:<14}{text.format_map(summary)}" for label, text in rows.items()]
    for violation in summary["violations"][:_MAX_VIOLATIONS_SHOWN]:
        where = f" in {violation['run']}" if violation["run"] else ""
        lines.append(f"  {violation['check']}{where}: {violation['message']}")
    why = ": too few kills landed to tell" if summary["verdict"] == "unknown" else ""
    return "\n".join([*lines, f"{'verdict':<14}{summary['verdict']}{why}"])
