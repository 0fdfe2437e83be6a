"""The ledger: a file outside the journal that says what a generated program did and was told."""

from __future__ import annotations

import os
import time
from collections.abc import Callable
from typing import Literal

import msgspec

FactKind = Literal[
    "began", "ended",  # A node, as the program saw it.
    "loaded",  # A version of the program, by a run.
    "try", "key", "effect", "billed",  # The tools and the model.
    "asked", "approved", "denied", "too late", "doubted", "resolved", "sent", "raised", "deployed",
    "diverged", "crashed", "cancelled", "forked", "retried",  # The operator.
]  # fmt: skip

CUT = "cut"  # How a node ends whose branch lost a race. Otherwise it is "= VALUE" or "! ERROR".


class Fact(msgspec.Struct, array_like=True, frozen=True):
    kind: FactKind
    tag: str
    value: str = ""
    time: float = 0


_decode = msgspec.json.Decoder(Fact).decode


class Ledger:
    """Many processes may share the file. A line that a kill cut short never happened."""

    def __init__(self, path: str, clock: Callable[[], float] = time.monotonic) -> None:
        self._path, self._clock = path, clock
        self._read = 0
        self._facts: list[Fact] = []
        self._values: dict[tuple[str, str], list[str]] = {}
        open(path, "ab").close()

    def add(self, kind: FactKind, tag: str = "", value: object = "") -> None:
        self.copy(Fact(kind, tag, str(value), self._clock()))

    def copy(self, fact: Fact) -> None:
        with open(self._path, "ab", buffering=0) as file:
            file.write(b"\n" + msgspec.json.encode(fact))

    def observe(self, kind: FactKind, tag: str, value: str) -> None:
        """As `add`, unless a replay only sees again what was last seen."""
        if self.values(kind, tag)[-1:] != [value]:
            self.add(kind, tag, value)

    def values(self, kind: FactKind, tag: str = "") -> list[str]:
        self._catch_up()
        return self._values.get((kind, tag), [])

    def version(self) -> int:
        """Of the program, as it is deployed now."""
        return int(["1", *self.values("deployed")][-1])

    def facts(self) -> list[Fact]:
        self._catch_up()
        return self._facts

    def _catch_up(self) -> None:
        if os.path.getsize(self._path) == self._read:
            return
        with open(self._path, "rb") as file:
            file.seek(self._read)
            lines = file.read().split(b"\n")[1:]
        for line in lines:
            try:
                fact = _decode(line)
            except msgspec.DecodeError:
                if line is lines[-1]:  # It may still be being written.
                    return
            else:
                self._facts.append(fact)
                self._values.setdefault((fact.kind, fact.tag), []).append(fact.value)
            self._read += 1 + len(line)
