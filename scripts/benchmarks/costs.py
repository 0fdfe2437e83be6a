"""What an at-most-once step and an asyncio body cost, and how soon a command answers."""

from __future__ import annotations

import subprocess
import sys
from functools import partial
from pathlib import Path

from actors import Actor
from scripts.benchmarks import fill
from scripts.benchmarks.daemon import store_in
from scripts.benchmarks.figure import Figure
from scripts.benchmarks.probes import elapsed_ms, in_turns
from scripts.benchmarks.steps import asyncio_stepper, stepper
from supervisor.api import Client, connect

STEPS = 1000
PAIRS = 3
RUNS = 1000
COMMANDS = 11

_COMMAND_TIMEOUT_S = 60.0


def measure(folder: Path, steps: int = STEPS, runs: int = RUNS) -> list[Figure]:
    with connect(store=str(folder / "steps.db")) as client:
        rates = [*_rates(client, "sync", steps), *_rates(client, "async", steps)]
        rates += _bodies(client, steps)
    return [*rates, *_commands(folder, runs)]


def _rates(client: Client, kind: str, steps: int) -> list[Figure]:
    def rate(once: bool, _: int) -> float:
        return client.run(stepper, {"kind": kind, "once": once, "steps": steps})

    idempotent, once = in_turns([False, True], rate, PAIRS)
    return [
        Figure(f"{kind} tool: idempotent", idempotent, "steps/s"),
        Figure(f"{kind} tool: at most once", once, "steps/s"),
        Figure(f"{kind} tool: ratio", once / idempotent, ""),
    ]


def _bodies(client: Client, steps: int) -> list[Figure]:
    def step_us(body: Actor[float], _: int) -> float:
        return 1e6 / client.run(body, {"kind": "async", "once": False, "steps": steps})

    on_trio, on_asyncio = in_turns([stepper, asyncio_stepper], step_us, PAIRS)
    return [
        Figure("a step in a trio body", on_trio, "us"),
        Figure("a step in an asyncio body", on_asyncio, "us"),
        Figure("asyncio body: ratio", on_asyncio / on_trio, ""),
    ]


def _commands(folder: Path, runs: int) -> list[Figure]:
    fill.finished(folder, runs)
    perdure = str(Path(sys.executable).with_name("perdure"))
    commands = [
        [sys.executable, "-c", ""],
        [perdure, "--help"],
        [perdure, "list", "--store", store_in(folder)],
    ]
    run = partial(subprocess.run, check=True, capture_output=True, timeout=_COMMAND_TIMEOUT_S)
    bare, usage, listing = in_turns(commands, lambda x, _: elapsed_ms(lambda: run(x)), COMMANDS)
    return [
        Figure("Python alone", bare, "ms"),
        Figure("perdure --help", usage, "ms"),
        Figure(f"perdure list, {runs:,} runs", listing, "ms"),
    ]
