"""A reader of a run's stream that often loses its connection, and comes back with its last cursor."""

from __future__ import annotations

import random

from actors._journal.core.commands import Get
from supervisor._client.commands import Operation, ask
from supervisor._views.results import StreamItem
from supervisor._views.stream import Stream

_LOSES_CONNECTION = 0.3


def follow(id: str, items: list[StreamItem], chance: random.Random) -> Operation[None]:
    """Add to ``items`` until the run has ended. The run must exist."""
    run = (yield from ask(Get("", id))).run
    while run:
        stream = Stream(run, items[-1]["cursor"] if items else None, ())
        while news := (yield from ask(stream.question())).news:
            batch = stream.take(news)
            if batch and chance.random() < _LOSES_CONNECTION:
                items += batch[: chance.randint(1, len(batch))]
                break
            items += batch
            if stream.is_over:
                return
