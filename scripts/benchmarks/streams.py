"""How soon a model's words reach a stream's reader, and what it costs to wake an old chat."""

from __future__ import annotations

import asyncio
import statistics
import threading
from pathlib import Path

from actors.agent import Agent
from chaos._workloads.model import pointed_at
from chaos.mock import MockAnthropic, Reply
from scripts.benchmarks.daemon import expect, now, serve, store_in
from scripts.benchmarks.figure import Figure
from scripts.benchmarks.probes import in_turns
from supervisor.api import connect_async

RUNS = 50
WORDS = 200
PACE_S = 0.05
TURNS = 1000
WAKES = 31

_WORD = "word "
_PATIENCE_S = 300.0

talker = Agent(model="claude-opus-4-7", chat=True)


def measure(folder: Path, runs: int = RUNS, words: int = WORDS, turns: int = TURNS) -> list[Figure]:
    return [*latency(folder / "latency", runs, words), *waking(folder / "waking", turns)]


def latency(folder: Path, runs: int, words: int) -> list[Figure]:
    folder.mkdir()
    go = threading.Event()
    mock = MockAnthropic([Reply(_WORD * words, hold=go, pace=PACE_S)])

    async def read_all() -> list[list[float]]:
        async with connect_async(store=store_in(folder)) as client:

            async def read(id: str) -> list[float]:
                """When each word came."""
                arrivals: list[float] = []
                async for item in client.stream(id):
                    if item["kind"] == "reply":
                        return arrivals
                    if item["kind"] == "text":
                        arrivals += [now()] * (len(item["value"]) // len(_WORD))
                raise RuntimeError(f"{id} ended with no reply")

            asyncio.get_running_loop().call_later(2, go.set)  # By then every reader is waiting.
            return await asyncio.gather(*(read(str(run)) for run in range(runs)))

    with mock, pointed_at(mock), serve(folder, max_actors=runs) as daemon:
        for run in map(str, range(runs)):
            daemon.client.send(run, run, start=talker)
        expect(lambda: len(mock.requests) == runs, f"{runs} requests", _PATIENCE_S)
        arrivals = asyncio.run(read_all())
    delays_ms = [
        1000 * (came - sent)
        for request in mock.requests
        for sent, came in zip(request._paced_at, arrivals[int(request.prompt)], strict=True)
    ]
    name = f"chunk to reader, {runs} runs"
    return [
        Figure(f"{name}: median", statistics.median(delays_ms), "ms"),
        Figure(f"{name}: 99th percentile", statistics.quantiles(delays_ms, n=100)[-1], "ms"),
    ]


def waking(folder: Path, turns: int) -> list[Figure]:
    folder.mkdir()
    asked: list[float] = []

    def answer(_: object) -> str:
        asked.append(now())
        return "Yes."

    mock = MockAnthropic(answer)
    with mock, pointed_at(mock), serve(folder) as daemon:

        def wake_ms(id: str, _: int) -> float:
            """From the message to the reserve for its answer, after which the SDK takes over."""
            daemon.client.send(id, "And then?", start=talker)
            daemon.await_suspension(id)
            mock.requests.clear()
            with daemon.client._reader.reading_run(id) as (store, run):
                times = {e.kind: e.time for e in [*store.events_before(run.number, 0, 12)][::-1]}
            return 1000 * (times["model_started"] - times["message"])

        def request_ms(id: str, turn: int) -> float:
            sent = now()
            wake_ms(id, turn)
            return 1000 * (asked[-1] - sent)

        for id, count in (("young", min(10, turns)), ("old", turns)):
            for turn in range(count):
                wake_ms(id, turn)
        young, old = in_turns(["young", "old"], wake_ms, WAKES)
        (whole,) = in_turns(["new"], request_ms, WAKES)
    return [
        Figure("waking a chat at turn 10", young, "ms"),
        Figure(f"waking a chat at turn {turns:,}", old, "ms"),
        Figure("from send to the model's request", whole, "ms"),
    ]
