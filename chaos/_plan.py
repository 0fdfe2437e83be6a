"""What a seed stands for: an endless series of jobs, and another of faults. Pure."""

from __future__ import annotations

import itertools
import random
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from chaos._history import Expected

ROLES = ("actor", "journal", "spawner", "supervisor")
FAULTS = ("kill", "multi", "tree", "pause", "disk", "clock", "power")

_DECK = ("actor",) * 5 + ("journal",) * 2 + ("spawner", "supervisor")
_SHARE_DURING_RECOVERY = 0.2
_MAX_LINES = 60
_MAX_DELAY_S = 0.03
_MAX_RECOVERY_DELAY_S = 0.3


@dataclass(frozen=True)
class Job:
    """One run to make. A workload that is not built in needs a `target` and what is `expected`."""

    id: str
    workload: str
    n: int
    target: str | None = None
    expected: Expected | None = None
    input: Mapping[str, Any] | None = None  # By default, `witness` and `n`.


@dataclass(frozen=True)
class Fault:
    """Wait until the witness has grown by `lines`, then for `delay_s`, then kill a `role`.

    Counting lines ties the pace to the work done, so a slow machine is tested as hard as a fast
    one. A fault with no lines to wait for tends to fall in the recovery from the one before.
    """

    role: str
    lines: int
    delay_s: float
    pick: float  # In [0, 1): which process, when several have the role.


def jobs(seed: int, workloads: Sequence[str]) -> Iterator[Job]:
    """Every workload comes once before any comes again."""
    chance = random.Random(f"jobs {seed}")
    numbers = itertools.count(1)
    while True:
        for workload in chance.sample(workloads, len(workloads)):
            yield Job(f"{workload}-{next(numbers)}", workload, chance.randrange(1, 1000))


def faults(seed: int) -> Iterator[Fault]:
    """The first four cover the four roles; after them, actors are hit most."""
    chance = random.Random(f"faults {seed}")
    for deck in itertools.chain([ROLES], itertools.repeat(_DECK)):
        for role in chance.sample(deck, len(deck)):
            if chance.random() < _SHARE_DURING_RECOVERY:
                lines, delay_s = 0, chance.uniform(0, _MAX_RECOVERY_DELAY_S)
            else:
                lines, delay_s = chance.randint(1, _MAX_LINES), chance.uniform(0, _MAX_DELAY_S)
            yield Fault(role, lines, delay_s, chance.random())
