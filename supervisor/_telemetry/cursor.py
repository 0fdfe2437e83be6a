"""How far each run has been exported, and reading on from there.

The cursor lives in the store's marks, one for each block of run numbers, so that saving it costs
no more when many runs wait. A run leaves it once its end has been exported.
"""

from __future__ import annotations

import functools
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import msgspec

from actors._common import codec
from actors._journal.core.events import Run
from actors._journal.stores import exporting, queries
from actors._journal.stores.store import Store
from supervisor._telemetry.spans import ExportState, Span, Tracer

_MARK = "otel:"  # Starts the key of a block's mark.
_BLOCK = 64
_EVENTS = 512  # In a batch.
_RUNS = 512


class _Block(msgspec.Struct):
    known: int
    places: dict[int, ExportState]


@dataclass
class Batch:
    known: int
    spans: list[Span] = field(default_factory=list)
    moves: dict[int, ExportState | None] = field(default_factory=dict)
    seen: list[int] = field(default_factory=list)
    unread: list[int] = field(default_factory=list)  # Runs that have more to export now.
    running: list[int] = field(default_factory=list)  # Runs that add events with no notification.
    full: bool = False


class Cursor:
    def __init__(self, store: Store, since: float) -> None:
        """Runs that ended before ``since`` are never exported."""
        self.places: dict[int, ExportState] = {}
        self._since = since
        self._known = 0  # Runs up to this number have a place, or need none.
        for text in exporting.numbered_marks(store, _MARK):
            block = msgspec.json.decode(text, type=_Block)
            self._known = max(self._known, block.known)
            self.places |= block.places

    def read(self, store: Store, numbers: list[int], newest: int = 1 << 62) -> Batch:
        """What is new of these runs, up to a batch, and which runs up to the number ``newest`` are
        new. It moves nothing."""
        batch, room = Batch(self._known), _EVENTS
        found = exporting.run_numbers(store, self._known, newest, _RUNS)
        for batch.known in found:
            if (run := store.run(batch.known)) and not (run.ended and run.updated < self._since):
                batch.moves[run.number] = _start(run)
                batch.unread.append(run.number)
        batch.full = len(found) == _RUNS
        for number in numbers[:_RUNS]:
            if room <= 0:
                break
            batch.seen.append(number)
            if place := self.places.get(number):
                room -= _read_run(store, number, place, room, batch)
        return batch

    def advance(self, batch: Batch) -> Iterator[tuple[str, str]]:
        """Returns the marks to write, in order."""
        blocks = {number // _BLOCK for number in batch.moves}
        if batch.known != self._known:
            self._known = batch.known
            blocks.add(batch.known // _BLOCK)
        for number, place in batch.moves.items():
            if place is None:
                del self.places[number]
            else:
                self.places[number] = place
        return map(self._mark, sorted(blocks))

    def _mark(self, index: int) -> tuple[str, str]:
        numbers = range(index * _BLOCK, (index + 1) * _BLOCK)
        places = {number: self.places[number] for number in numbers if number in self.places}
        block = _Block(min(self._known, numbers[-1]), places)
        return _key(index), msgspec.json.encode(block).decode()


def _key(index: int) -> str:
    return f"{_MARK}{index}"


def _start(run: Run) -> ExportState:
    """What a fork copied happened in another run, and has its spans there."""
    return ExportState(seq=run.forked.copied if run.forked else 0)


def _read_run(store: Store, number: int, place: ExportState, room: int, batch: Batch) -> int:
    """Returns how many events it read."""
    if (run := store.run(number)) is None:  # It was pruned.
        batch.moves[number] = None
        return 0
    events = queries.outline(store, number, place.seq, place.seq + room)
    if events:
        parent = store.run(run.ancestors[-1]) if run.ancestors else None
        tracer = Tracer(run, parent, place, functools.partial(_reply, store, number))
        batch.spans += tracer.take(events)
        batch.moves[number] = None if tracer.place.seq == run.ended else tracer.place
    if len(events) == room:
        batch.unread.append(number)
    elif run.status == "running":
        batch.running.append(number)
    return len(events)


def _reply(store: Store, number: int, seq: int) -> dict[str, Any]:
    return dict(codec.decode(store.event(number, seq).value or b""))
