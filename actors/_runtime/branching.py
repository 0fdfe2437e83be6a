"""Steps in parallel: ``gather``, ``map`` and ``race``."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import trio

from actors._journal.records import Event, info
from actors._runtime.call import Call
from actors._runtime.engine import Engine
from actors._runtime.turns import Body, Branch


async def _fork(
    engine: Engine,
    parent: Branch,
    bodies: Sequence[Body],
    on_end: Callable[[int], None] = lambda index: None,
) -> Sequence[Branch]:
    try:
        return await engine.turns.fork(parent, bodies, on_end)
    except trio.Cancelled:
        await engine.interrupted(parent)
        raise


async def gather(engine: Engine, parent: Branch, bodies: Sequence[Body]) -> list[Any]:
    return [child.unwrap() for child in await _fork(engine, parent, bodies)]


async def map_calls(
    engine: Engine, parent: Branch, key: str, calls: Sequence[Call], limit: int
) -> list[Any]:
    results: list[Any] = [None] * len(calls)
    errors: dict[int, Exception] = {}
    todo = enumerate(calls)

    async def work(branch: Branch) -> None:
        for index, call in todo:
            try:
                results[index] = await call.run(branch, f"{key}.{index}")
            except Exception as error:
                errors[index] = error

    await gather(engine, parent, [work] * min(limit, len(calls)))
    if errors:
        raise errors[min(errors)]
    return results


async def race(engine: Engine, parent: Branch, key: str, bodies: Sequence[Body]) -> Any:
    """The winner is recorded after the losers have settled, and nobody learns of it sooner."""
    recorded = engine.history.recorded.get(key)
    winner: int | None = recorded.details().get("winner") if recorded else None
    losers: set[str] = set()

    async def contend(index: int, branch: Branch) -> Any:
        nonlocal winner
        try:
            return await bodies[index](branch)
        finally:
            if winner is None and not branch.stopped and engine.history.has_intent_under(key):
                winner = index  # A loser must first get back to the call that it has to settle.
                await engine.turns.wait_replayed(branch)

    def on_end(index: int) -> None:
        nonlocal winner
        if winner in (None, index) and not parent.stopped:
            winner = index
            for other, child in enumerate(parent.children):
                if other != index:
                    losers.add(f"{key}.{other}")
                    child.stop()
            engine.history.lose(losers)

    async def perform(_: list[Event]) -> None:
        await engine.turns.wait_replayed(parent)
        # A loser's question, if sent again to a new journal, could be answered after this record.
        while any(step.startswith(f"{key}.") for step in engine.polling):
            await trio.sleep(0.001)
        details = info(winner=winner)
        engine.conclude(Event("step_completed", key, "ctx.race", len(bodies), None, details))

    contenders = [functools.partial(contend, index) for index in range(len(bodies))]
    children = await _fork(engine, parent, contenders, on_end)
    await engine.step(parent, key, "ctx.race", len(bodies), perform)
    engine.history.forget(losers)
    return children[winner or 0].unwrap()
