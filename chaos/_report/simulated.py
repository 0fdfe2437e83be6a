"""The report of ``--simulate``, for programs and for people. Pure."""

from __future__ import annotations

import itertools
from collections import Counter
from typing import Any

from chaos._common.history import TrialHistory
from chaos._common.plan import ROLES
from chaos._programs.campaign import Campaign
from chaos._programs.oracle import CHECKS
from chaos._report import summary as usual

_PAIRS_SHOWN = 10


def summarize(campaign: Campaign, seed: int) -> dict[str, Any]:
    """A trial's report, in which what a simulation does not do is zero, and some more fields."""
    failed = Counter(check for check, _ in campaign.findings)
    faults, where = campaign.faults, f"program {campaign.programs}"
    pairs, flags = campaign.possible_pairs, "--simulate" + " --frameworks" * campaign.frameworks
    return {
        **usual.summarize(TrialHistory(seed, 0, [], [], [])),
        **campaign.counts,
        "verdict": "fail" if failed else "pass" if campaign.kills else "unknown",
        "kills": {role: faults[f"{role} killed"] for role in ROLES},
        "violations": [{"check": c, "run": where, "message": m} for c, m in campaign.findings],
        "duration_s": round(campaign.duration_s, 1),
        "faults": {kind: faults[kind] for kind in sorted(faults) if not kind.endswith("killed")},
        "checks": [
            {"promise": promise or None, "check": check, "violations": failed[check]}
            for check, promise in CHECKS.items()
        ],
        "command": f"python -m chaos {flags} --seed {seed} --kills {max(campaign.kills, 1)}",
        "kept": None,
        "programs": campaign.programs,
        "history_digest": campaign.history.hexdigest(),
        "workers": campaign.workers,
        "features": {feature: campaign.features[feature] for feature in campaign.possible_features},
        "pairs": {"possible": len(pairs), "missed": sorted(pairs - campaign.pairs)},
        "program": campaign.script,
    }


def render(summary: dict[str, Any]) -> str:
    features, pairs = summary["features"], summary["pairs"]
    unreached = [name for name, count in features.items() if not count]
    missed = [" with ".join(pair) for pair in pairs["missed"]]
    facts = usual.facts(summary) | {
        "programs": f"{summary['programs']}, on {summary['workers']} workers",
        "features": _reached(len(features), unreached),
        "pairs": _reached(pairs["possible"], missed),
        "history": summary["history_digest"],
    }
    lines = [f"{label:<14}{text}" for label, text in facts.items()]
    script = ["", "# Save this as a file, and run it with Python.", summary["program"]]
    return "\n".join([*lines, *script * bool(summary["program"]), *usual.verdict_lines(summary)])


def _reached(possible: int, missed: list[str]) -> str:
    some = ", ".join(itertools.islice(missed, _PAIRS_SHOWN))
    rest = ", ..." * (len(missed) > _PAIRS_SHOWN)
    return f"{possible - len(missed)} of {possible} reached" + f"; not {some}{rest}" * bool(missed)
