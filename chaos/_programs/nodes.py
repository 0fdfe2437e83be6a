"""A generated program, as a tree. No I/O.

A node's *tag* names one execution of it: "n5" in the main actor, "n3/n5" in the child that node 3
spawned, and "n3.1:n5" in iteration 1 of the loop that is node 3. "n5.0" is item 0 of a map, or the
call in turn 0 of an agent, and "n3.0/n5" is in the child for item 0 of a batch.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Literal

import msgspec

Kind = Literal[
    "block",  # Its parts, one after another. The parts of every other kind are blocks.
    "call", "map", "sleep", "now", "chance", "log", "raise", "receive", "talk", "agent", "model",
    "gather", "race", "iterate", "child",
    "batch",  # A map over an actor.
    "try",  # Its parts are the body, and the `finally` block.
    "nap", "limit",  # Only in an asyncio body: `asyncio.sleep`, and a block in `asyncio.timeout`.
    "edit",  # A call that only version 2 of the program makes.
]  # fmt: skip
Guarantee = Literal["once", "reconciled", "idempotent", "keyed"]
Style = Literal["async", "sync", "asyncio"]
# A broken tool raises until its run is retried. The others go wrong on their first try: it raises,
# hangs before its effect, hangs after it, or raises `OutcomeUnknown` after it.
Trouble = Literal["", "broken", "flaky", "slow", "late", "unknown"]
Variant = Literal[
    "", "except", "monitor", "named", "patched", "budget", "timeout",
    "step",  # A call that is made with `ctx.step`.
    "lenient",  # A map or a batch with `return_exceptions`.
    "tasks",  # A gather that is asyncio's own, in a scope.
    "asyncio body",  # Of the outermost block.
    "pydantic_ai", "langchain", "openai_agents",  # Of an agent that is not Perdure's own.
]  # fmt: skip

FRAMEWORKS = ("pydantic_ai", "langchain", "openai_agents")
PARENTS = ("child", "batch")
CALLERS = ("call", "map", "edit", "agent")


class Node(msgspec.Struct, frozen=True, omit_defaults=True):
    """Each field after `parts` may be set back to its default, and the program stays valid."""

    kind: Kind
    number: int
    parts: tuple[Node, ...] = ()
    variant: Variant = ""
    seconds: float = 0  # Of a sleep, a timeout, a child's delay, or a tool's pauses.
    count: int = 1  # Of items, iterations, messages or turns.
    limit: int = 0  # Of a map or a batch.
    guarantee: Guarantee = "once"
    style: Style = "async"
    trouble: Trouble = ""
    retry: bool = False
    approval: bool = False
    waits: bool = False  # Its approval is an `Approval`, with a condition.
    expires_s: float = 0  # The timeout of that.
    shares: bool = False  # Its arguments hold the list that all of a scope's branches append to.
    queued: bool = False  # Its calls, or its children, are in a queue.
    declared: bool = False  # Its tool declares what it raises.
    priority: int = 0  # Of its children.
    group: str = ""
    reused: bool = False  # Its children's processes are. Only real ones can be.

    @property
    def name(self) -> str:
        return f"n{self.number}"

    @property
    def retries(self) -> int:
        return int(self.retry and self.guarantee != "once")

    @property
    def repeatable(self) -> bool:
        return self.guarantee in ("idempotent", "keyed")

    @property
    def expires(self) -> bool:
        return bool(self.approval and self.waits and self.expires_s)

    @property
    def hangs(self) -> bool:
        return self.trouble in ("slow", "late")

    @property
    def needs_asyncio(self) -> bool:
        return any(
            x.kind in ("nap", "limit") or x.variant in ("tasks", "asyncio body", *FRAMEWORKS)
            for x in self.walk()
        )

    def walk(self) -> Iterator[Node]:
        yield self
        for part in self.parts:
            yield from part.walk()

    def features(self) -> set[str]:
        found: set[str] = {self.kind, self.variant}
        if self.kind in CALLERS:
            found |= {self.guarantee, self.style, self.trouble}
            flags = {"retries": self.retries, "approval": self.approval, "shared list": self.shares}
            flags |= {"call queue": self.queued, "raises": self.declared}
            if self.approval:
                flags |= {"waiting approval": self.waits, "expiring approval": self.expires}
            found |= {name for name, is_set in flags.items() if is_set}
        if self.kind in PARENTS:
            options = {"run queue": self.queued, "delay": self.seconds}
            options |= {"priority": self.priority, "group": bool(self.group)}
            found |= {name for name, is_set in options.items() if is_set}
        return found - {"", "block"}


def number_of(tag: str) -> int:
    return int(tag.rpartition("n")[2].partition(".")[0])


def scope_of(tag: str) -> str:
    """What the tags of the node's parts begin with, unless it is a loop or a child."""
    return tag.rpartition("n")[0]


def run_of(tag: str) -> str:
    """What all the tags of its run begin with."""
    return tag[: tag.rfind("/") + 1]
