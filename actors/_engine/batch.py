"""``ctx.map`` over an actor. The journal runs the batch; see ``handlers.batches``.

One step hands over the items and waits for them all. Then there is a step for each page of results.
"""

from __future__ import annotations

import functools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import msgspec

from actors import _values as values
from actors._api import submission, targets
from actors._api.actor import Actor
from actors._api.submission import RunOptions
from actors._common import codec, limits
from actors._common.errors import DeliveryError, RunCancelled, RunFailed, UsageError
from actors._common.text import storable
from actors._engine import messages
from actors._engine.line import Line
from actors._engine.step import Step
from actors._journal.core import commands as c
from actors._journal.core import details
from actors._journal.core.events import BATCH, RESULTS, Batch, Event
from actors._journal.core.replies import Refusal
from actors._values.inputs import Input, encode_input

_PAGE = 200
_PAGE_BYTES = limits.MIB
_ends = msgspec.msgpack.Decoder(list[tuple[str, str, str, msgspec.Raw]]).decode


async def map_children(
    line: Line, actor: Actor[Any] | str, items: Sequence[Any], limit: int, options: RunOptions
) -> list[Any]:
    """Each item's result, or else its exception."""
    inputs = [_input(actor, index, item) for index, item in enumerate(items)]
    identity = submission.identify(actor, None)
    identity = identity._replace(code=targets.beside(line.run.code, identity.name, identity.code))
    first = submission.submission(line.run.user, line.run.id, identity, Input(b"", 0), options)
    batch = Batch(first.origin, len(inputs), limit, first.delay_s)
    key, digest = line.next_key(), codec.digest([identity.name, [x.digest for x in inputs]])
    event = await line.step(key, BATCH, digest).take(functools.partial(_work, actor, batch, inputs))
    if event.kind == "step_failed":
        raise UsageError(details.Failed.of(event).message)

    results: list[Any] = []
    declared = Any if isinstance(actor, str) else actor._hints.get("return", Any)
    owner = details.BatchEnded.of(event).number
    while len(results) < len(inputs):
        step = line.step(line.next_key(), RESULTS)
        collect = c.Collect(step.ref, owner, key, len(results))
        page = await step.take(functools.partial(_collect, collect))
        if page.kind == "step_failed":
            raise DeliveryError(details.Failed.of(page).message)
        try:
            results += [_result(declared, *end) for end in _ends(page.value or b"")]
        except UsageError as error:
            await step.diverge(f"a result of ctx.map (step {key}) no longer fits its type: {error}")
    return results


def _input(actor: Actor[Any] | str, index: int, item: object) -> Input:
    """An item that is no mapping is the actor's first argument."""
    try:
        if not isinstance(item, Mapping) and isinstance(actor, Actor) and actor._parameters:
            return encode_input({actor._parameters[0].name: item})
        return encode_input(item)
    except UsageError as error:
        raise UsageError(f"item {index} of ctx.map: {error}") from None


async def _work(
    actor: Actor[Any] | str, batch: Batch, inputs: list[Input], step: Step
) -> Event | None:
    if not step.events and (problem := await _misfit(step, actor, inputs)):
        return step.event(details.Failed("UsageError", problem))
    added = 0
    for first, page in _pages(inputs):
        if first >= added:
            reply = await step.ask(c.AddItems(step.ref, batch, first, page))
            added = added if isinstance(reply, Refusal) else reply.count
    await step.expect("batch")
    return None


async def _misfit(step: Step, actor: Actor[Any] | str, inputs: list[Input]) -> str:
    """All are checked before any starts, so that a mistake costs nothing."""
    if isinstance(actor, str):
        return await messages.misfit(step, actor, [each.data for each in inputs])
    for index, each in enumerate(inputs):
        try:
            actor._admit(each.data)
        except UsageError as error:
            return storable(f"item {index} of ctx.map: {error}")
    return ""


def _pages(inputs: list[Input]) -> Iterator[tuple[int, list[tuple[int, bytes]]]]:
    """There is always one."""
    first, size = 0, 0
    page: list[tuple[int, bytes]] = []
    for index, each in enumerate(inputs):
        if page and (len(page) == _PAGE or size + len(each.data) > _PAGE_BYTES):
            yield first, page
            first, size, page = index, 0, []
        page.append((each.digest, each.data))
        size += len(each.data)
    yield first, page


async def _collect(command: c.Collect, step: Step) -> None:
    await step.command(command)


def _result(declared: Any, id: str, status: str, error: str, value: msgspec.Raw) -> Any:
    if status == "cancelled":
        return RunCancelled(id, f"run {id!r} was cancelled")
    if status == "failed":
        return RunFailed(id, f"run {id!r} failed: {error}", error)
    return values.load(bytes(value), declared)
