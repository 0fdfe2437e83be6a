"""From a seed to a program. No I/O."""

from __future__ import annotations

import itertools
import random
from typing import Any, get_args

from msgspec.structs import replace

from chaos._programs.nodes import (
    FRAMEWORKS,
    PARENTS,
    Guarantee,
    Kind,
    Node,
    Style,
    Trouble,
    Variant,
)

_WEIGHTS: dict[Kind, float] = {
    "call": 10, "map": 2, "sleep": 3, "now": 1, "chance": 1, "log": 1, "raise": 0.4,
    "receive": 1.5, "talk": 1, "agent": 0.5, "edit": 1.5,
    "gather": 3, "race": 5, "iterate": 2, "child": 2, "try": 4,
    "model": 1, "nap": 3, "limit": 4, "batch": 1.5,
}  # fmt: skip
_NESTING: tuple[Kind, ...] = ("gather", "race", "iterate", "child", "try", "limit", "batch")
_DEEPEST = 4
_SPANS_S = (0, 0.01, 0.3, 1.9, 2.1, 60, 3 * 86_400)  # A run that waits for 2 s is suspended.
_REAL_SPANS_S = (0, 0.01, 0.05, 0.3)
_PAUSES_S = (0, 0, 0.01, 0.2, 1.5)

FEATURES = {
    *_WEIGHTS, *get_args(Guarantee), *get_args(Trouble), *get_args(Variant),
    "async", "sync", "retries", "approval", "waiting approval", "expiring approval", "shared list",
    "call queue", "raises", "run queue", "delay", "priority", "group",
} - {""}  # fmt: skip


def generate(seed: int, *, real: bool = False, frameworks: bool = False) -> Node:
    """A program for ``real`` processes has short waits and asyncio tools, and no agent.

    With ``frameworks``, the agents of an asyncio body are more common, and most are a framework's.
    """
    generator = _Generator(random.Random(f"program {seed}"), real, frameworks)
    program = generator.block(0, may_receive=True)
    return replace(program, variant="asyncio body") if generator.on_asyncio else program


class _Generator:
    def __init__(self, chance: random.Random, real: bool, frameworks: bool) -> None:
        self._chance, self._real = chance, real
        self._numbers = itertools.count()
        self._size = chance.choice((6, 12, 20, 30))
        # Each program leaves out some kinds, so that the others meet far more often.
        self._weights = {k: w for k, w in _WEIGHTS.items() if k == "call" or self._is(0.65)}
        if real:
            self._weights.pop("agent", None)
        self.on_asyncio = self._is(0.4)
        if not self.on_asyncio:
            self._weights = {k: w for k, w in self._weights.items() if k not in ("nap", "limit")}
        self._agents = ("", "budget", *FRAMEWORKS * (frameworks and self.on_asyncio))
        if frameworks and self.on_asyncio and "agent" in self._weights:
            self._weights["agent"] *= len(self._agents)
        self._shares, self._approvals = self._is(0.6), chance.choice((0, 0.1, 0.4))
        self._patched, self._queued = self._is(0.6), chance.choice((0, 0.2, 0.8))

    def _is(self, likelihood: float) -> bool:
        return self._chance.random() < likelihood

    def block(self, depth: int, may_receive: bool) -> Node:
        number, length = next(self._numbers), self._chance.randint(*((1, 2) if depth else (2, 4)))
        parts = [self._statement(depth, may_receive) for _ in range(length)]
        if parts[-1].kind == "edit":  # An edit matters most to the step that it moves.
            parts.append(Node("call", next(self._numbers), **self._call()))
        return Node("block", number, tuple(parts))

    def _statement(self, depth: int, may_receive: bool) -> Node:
        chance, number = self._chance, next(self._numbers)
        may_nest = depth < _DEEPEST and number < self._size
        kinds = [
            kind
            for kind in self._weights
            if (may_nest or kind not in _NESTING) and (may_receive or kind != "receive")
        ]
        (kind,) = chance.choices(kinds, [self._weights[each] for each in kinds])
        inside = may_receive and kind not in ("race", *PARENTS)
        count = {"gather": chance.randint(2, 3), "race": chance.randint(2, 3), "try": 2}
        parts = [self.block(depth + 1, inside) for _ in range(count.get(kind, kind in _NESTING))]
        if kind == "race" and self._is(0.4):  # The usual way to put a time limit on something.
            timer = Node("sleep", next(self._numbers), seconds=self._span_s())
            parts[0] = Node("block", next(self._numbers), (timer,))
            if self._is(0.4):  # Most often on a person's answer.
                asks = replace(Node("call", next(self._numbers), **self._call()), approval=True)
                parts[1] = Node("block", parts[1].number, (asks, *parts[1].parts))
            chance.shuffle(parts)
        return Node(kind, number, tuple(parts), **self._options(kind))

    def _span_s(self) -> float:
        return self._chance.choice(_REAL_SPANS_S if self._real else _SPANS_S)

    def _options(self, kind: Kind) -> dict[str, Any]:
        chance = self._chance
        match kind:
            case "call":
                return self._call() | {"variant": "step" if self._is(0.25) else ""}
            case "gather" if self.on_asyncio:
                return {"variant": chance.choice(("", "tasks"))}
            case "nap" | "limit":
                return {"seconds": min(self._span_s(), 60)}  # It keeps the run's process.
            case "map":
                return self._call() | self._items(4)
            case "batch":
                return self._child() | self._items(3)
            case "edit":
                variant = "patched" if self._patched else ""
                return self._call() | {"variant": variant, "trouble": "", "shares": False}
            case "agent":
                return {"count": chance.randint(1, 3), "variant": chance.choice(self._agents)}
            case "sleep":
                return {"seconds": self._span_s()}
            case "receive" if self._is(0.6):
                return {"variant": "timeout", "seconds": self._span_s()}
            case "iterate" | "talk":
                return {"count": chance.randint(1, 3)}
            case "child":
                return self._child() | {"variant": chance.choice(("", "named", "monitor"))}
            case "try":
                return {"variant": chance.choice(("", "except"))}
        return {}

    def _items(self, most: int) -> dict[str, Any]:
        count, limit = self._chance.randint(0, most), self._chance.randint(0, 2)
        return {"count": count, "limit": limit, "variant": "lenient" * self._is(0.3)}

    def _child(self) -> dict[str, Any]:
        return {
            "queued": self._is(self._queued),
            "seconds": self._span_s() * self._is(0.25),
            "priority": self._chance.choice((0, 0, 1, -1)),
            "group": self._chance.choice(("", "", "a", "b")),
            "reused": self._real and self._is(0.5),
        }

    def _call(self) -> dict[str, Any]:
        chance = self._chance
        trouble = chance.choice(get_args(Trouble)) if self._is(0.25) else ""
        styles: tuple[Style, ...] = ("async", "async", "sync", "asyncio")
        # A sync tool's timeout is a kill, which a simulation cannot show.
        style = chance.choice(styles[: 2 if trouble in ("slow", "late") else 3 + self._real])
        return {
            "guarantee": chance.choice(get_args(Guarantee)),
            "style": style,
            "trouble": trouble,
            "retry": self._is(0.7 if trouble else 0.1),
            "approval": self._is(self._approvals),
            "waits": self._is(0.5),
            "expires_s": self._span_s() if self._is(0.4) else 0,
            "shares": self._shares,
            "queued": self._is(self._queued),
            "declared": self._is(0.3),
            "seconds": 0.01 if self._real else chance.choice(_PAUSES_S),
        }
