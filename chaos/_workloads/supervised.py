"""A supervision tree and a schedule, for a daemon to keep going.

The tools are idempotent or have `reconcile`, so no kill leaves a run parked in doubt.
`chaos._checkers.tree` knows these children by name.
"""

from __future__ import annotations

import json
import sys

from actors import Context, actor
from chaos._common.history import Expected
from chaos._workloads.probe import Probe, after, keys
from chaos._workloads.tools import charge, fetch

_TOOLS = (fetch, charge, fetch)
_REST_S = 0.2

EXPECTED = Expected([after(len(_TOOLS), 0)], keys(len(_TOOLS), "step"))  # Of a run that completes.


@actor
async def errand(ctx: Context, witness: str) -> int:
    if ctx.id == "flaky":  # Its second run is "flaky~2".
        raise RuntimeError("the first run of this child always fails")
    result = await Probe(witness, ctx.id).branch("step", 0, *_TOOLS)(ctx)
    await ctx.sleep(_REST_S)
    return result


@actor
async def endless(ctx: Context, witness: str) -> None:
    async def one_round(ctx: Context, i: int) -> int:
        await Probe(witness, ctx.id).step(ctx, charge, f"round{i}", i)
        await ctx.sleep(_REST_S)
        return i + 1

    await ctx.iterate(one_round, 0)


def configuration(witness: str) -> str:
    """The text of ``perdure.toml``. Its supervisors never give up, and hardly pause."""
    tireless = "intensity = 1000\nperiod = 1\nbackoff = 0.01\nmax_backoff = 0.05"
    command = [sys.executable, "-m", "chaos._workloads.server", witness]

    def running(name: str) -> str:
        path = json.dumps(witness, ensure_ascii=False)
        return f'target = "{__name__}:{name}"\ninput = {{ witness = {path} }}'

    return f"""\
[schedules.tick]
cron = "* * * * * *"
catch_up = 1000
{running("errand")}

[tree]
{tireless}

[[tree.children]]
name = "steady"
{running("errand")}

[[tree.children]]
name = "once"
restart = "transient"
{running("errand")}

[[tree.children]]
name = "flaky"
restart = "transient"
{running("errand")}

[[tree.children]]
name = "group"
strategy = "rest_for_one"
{tireless}

[[tree.children.children]]
name = "server"
command = {json.dumps(command, ensure_ascii=False)}

[[tree.children.children]]
name = "follower"
{running("endless")}
"""
