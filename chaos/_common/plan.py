"""What a seed stands for: an endless series of jobs, and another of faults. Pure."""

from __future__ import annotations

import itertools
import random
import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from chaos._common.history import Expected, HostFaultKind

ROLES = ("actor", "journal", "spawner", "supervisor")
FAULTS = ("kill", "multi", "tree", "pause", "disk", "clock", "power")
# Roles, and children of the daemon's tree. An outage kills them all, and the daemon stays down a while.
DAEMON_VICTIMS = (
    "steady",
    "follower",
    "server",
    "tick",
    "journal",
    "spawner",
    "supervisor",
    "outage",
)

LETHAL = ("kill", "multi", "tree", "power")

# How often each fault comes. Those from which the system takes a second to recover are rare.
_KILLS = ("actor",) * 60 + ("journal",) * 8 + ("spawner",) * 2 + ("supervisor",)
_OTHERS = {"multi": 12, "tree": 1, "pause": 3, "disk": 1, "clock": 1, "power": 1}
_RARE_WORKLOADS = ("edited",)  # Each of its runs starts three interpreters.
_RARE_EVERY = 10
_SHARE_DURING_RECOVERY = 0.2
_MAX_LINES = 30
_MAX_DELAY_S = 0.03
_MAX_RECOVERY_DELAY_S = 0.3
_MAX_HOLD_S = 0.6

HostCard = HostFaultKind | Literal["actor", "journal"]

# Of every 80 faults with many hosts. Those that outlast a lease are rare.
_HOST_DECK: dict[HostCard, int] = {
    "host_freeze": 1,
    "partition": 1,
    "reset": 18,
    "lost_commit": 19,
    "actor": 25,
    "database_restart": 1,
    "host_kill": 2,
    "silence": 6,
    "host_pause": 4,
    "journal": 2,
    "host_outage": 1,
}
_MAX_HOST_HOLD_S = 0.4


@dataclass(frozen=True)
class TrialJob:
    """One run to make. A workload that is not built in needs a `target` and what is `expected`."""

    id: str
    workload: str
    n: int
    target: str | None = None
    expected: Expected | None = None
    input: Mapping[str, Any] | None = None  # By default, `witness` and `n`.


@dataclass(frozen=True)
class PlannedFault:
    """Wait until the witness has grown by `lines`, then for `delay_s`, then strike.

    Counting lines ties the pace to the work done, so a slow machine is tested as hard as a fast
    one. A fault with no lines to wait for tends to fall in the recovery from the one before.
    """

    kind: str
    roles: tuple[str, ...]  # Whom a kill or a pause hits.
    lines: int
    delay_s: float
    hold_s: float  # How long a pause, a broken disk or a clock that is set back lasts.
    pick: float  # Seeds the choices that depend on who is alive.


@dataclass(frozen=True)
class HostFault:
    """A `PlannedFault` for many hosts. One that must outlast the lease adds it to `hold_s`."""

    kind: HostCard
    lines: int
    delay_s: float
    hold_s: float
    pick: float


@dataclass(frozen=True)
class DaemonKill:
    """Wait until the whole tree is at work, unless `hasty`, then for `delay_s`, then kill."""

    victim: str
    hasty: bool = False
    delay_s: float = 0.0


@dataclass(frozen=True)
class Goal:
    """The fault phase ends at whichever comes first."""

    kills: int | None
    duration_s: float | None = None
    lethal: bool = True  # If no planned fault kills, each fault counts as one.

    def is_met(self, kills: int, faults: int, now: float) -> bool:
        return self.room(kills if self.lethal else faults, now) <= 0

    def room(self, kills: int, now: float) -> int:
        if self.duration_s is not None and now >= self.duration_s:
            return 0
        return sys.maxsize if self.kills is None else self.kills - kills


def jobs(seed: int, workloads: Sequence[str]) -> Iterator[TrialJob]:
    """Every workload comes once before any comes again."""
    chance = random.Random(f"jobs {seed}")
    numbers = itertools.count(1)
    for round in itertools.count():
        common = [x for x in workloads if x not in _RARE_WORKLOADS]
        deck = common if common and round % _RARE_EVERY else workloads
        for workload in chance.sample(deck, len(deck)):
            yield TrialJob(f"{workload}-{next(numbers)}", workload, chance.randrange(1, 1000))


def faults(seed: int, kinds: Sequence[str] = FAULTS) -> Iterator[PlannedFault]:
    """First comes a kill of each role, then each other kind once. After that, most hit actors."""
    chance = random.Random(f"faults {seed}")
    others = [kind for kind in _OTHERS if kind in kinds]
    deck = [*_KILLS * ("kill" in kinds), *(x for x in others for _ in range(_OTHERS[x]))]
    openings = [ROLES * ("kill" in kinds), [x for x in others if x not in LETHAL]]
    openings.append([x for x in others if x in LETHAL])
    for cards in itertools.chain(openings, itertools.repeat(deck)):
        for card in chance.sample(cards, len(cards)):
            yield _fault(card, chance)


def _fault(card: str, chance: random.Random) -> PlannedFault:
    if chance.random() < _SHARE_DURING_RECOVERY:
        lines, delay_s = 0, chance.uniform(0, _MAX_RECOVERY_DELAY_S)
    else:
        lines, delay_s = chance.randint(1, _MAX_LINES), chance.uniform(0, _MAX_DELAY_S)
    if card in ROLES:
        kind, roles = "kill", [card]
    elif card == "pause":
        kind, roles = card, [chance.choice(ROLES)]
    else:
        kind, roles = card, chance.sample(_KILLS, chance.randint(2, len(ROLES)))
    return PlannedFault(
        kind, tuple(roles), lines, delay_s, chance.uniform(0, _MAX_HOLD_S), chance.random()
    )


def daemon_kills(seed: int) -> Iterator[DaemonKill]:
    """Every victim comes once before any comes again. No two kills in a row are hasty."""
    chance, hasty = random.Random(f"daemon kills {seed}"), True
    while True:
        for victim in chance.sample(DAEMON_VICTIMS, len(DAEMON_VICTIMS)):
            hasty = not hasty and chance.random() < 2 * _SHARE_DURING_RECOVERY
            yield DaemonKill(victim, hasty, chance.uniform(0, _MAX_RECOVERY_DELAY_S))


def host_faults(seed: int, *, restarts: bool) -> Iterator[HostFault]:
    """Each kind comes once. The rest come in shuffled batches, each with the same mix of kinds."""
    chance = random.Random(f"host faults {seed}")
    kinds = [kind for kind in _HOST_DECK if restarts or kind != "database_restart"]
    deck = [kind for kind in kinds for _ in range(_HOST_DECK[kind])]
    decks = (chance.sample(deck, len(deck)) for _ in itertools.count())
    for kind in itertools.chain(kinds, itertools.chain.from_iterable(decks)):
        pace = _fault("actor", chance)
        hold_s = chance.uniform(_MAX_HOST_HOLD_S / 4, _MAX_HOST_HOLD_S)
        yield HostFault(kind, pace.lines, pace.delay_s, hold_s, pace.pick)
