"""A handler for ``on_parked`` and ``on_failed``, and the check that it ran when it should."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from typing import Any

from actors import Context, actor
from chaos._programs.oracle import Finding
from chaos._simulation.simulation import Simulation


@actor
async def alert(ctx: Context, run: dict[str, Any]) -> str:
    await ctx.sleep(0.1)
    return str(run["id"])


def finish(sim: Simulation, settle_s: float) -> None:
    """With no more faults, let every alert end."""
    sim.advance(settle_s)
    for run in sim.list(status="parked", actor="alert"):
        sim.resume(run["id"])


def judge(sim: Simulation) -> Iterator[Finding]:
    """A run that parks again for the same request has nothing new to say, and a handler has none."""
    runs = sim.list()
    alerts = (run["id"] for run in runs if run["actor"] == "alert")
    told = Counter((id.partition("@")[0], sim.show(id)["result"]) for id in alerts)
    for run in runs:
        events = [] if run["actor"] == "alert" else sim.log(run["id"])
        for kind in ("parked", "failed"):
            happened = [event["info"] for event in events if event["kind"] == f"run_{kind}"]
            approvals = sum(info.get("reason") == "approval" for info in happened)
            least = len(happened) - max(approvals - 1, 0)
            if not least <= (count := told[f"on_{kind}", run["id"]]) <= len(happened):
                yield (
                    "alerted_once",
                    f"{run['id']} {kind} {len(happened)} times, with {count} alerts",
                )
