"""Everything that happened in one trial, as plain data. The checkers see nothing else.

Every ``time`` is in seconds since the trial began, on the monotonic clock.
"""

from __future__ import annotations

from pathlib import Path
from typing import Any, Literal

import msgspec

GENERATED = "generated"  # The workload whose runs are judged by the oracle of ``--simulate``.

Guarantee = Literal["at_most_once", "reconciled", "idempotent"]
NoteKind = Literal[
    "began",
    "effect",
    "seen",
    "sent",
    "received",
    "spawned",
    "born",
    "armed",
    "fired",
    "crashed",
    "outlived",
    "diverged",
    "alive",
]
HostFaultKind = Literal[
    "host_kill",
    "host_outage",
    "host_pause",
    "host_freeze",
    "reset",
    "lost_commit",
    "silence",
    "partition",
    "database_restart",
]
DisturbanceKind = Literal[
    "pause", "disk_full", "write_error", "sync_error", "clock_jump", "power_loss", HostFaultKind
]


class Note(msgspec.Struct, frozen=True, omit_defaults=True):
    """One line of the witness.

    ``began``: a tool was entered. ``effect``: it had its effect, and will return `value`.
    ``seen``: the actor was handed `value`, live or on replay.
    ``sent``: letter number `key` to `peer` was acknowledged.
    ``received``: receive number `key` gave letter number `value` from `peer`, or with no `peer`
    timed out. ``spawned``: the spawn `key` gave the child `peer`. ``born``: this run is what
    `peer` started with its spawn `key`. ``armed``: a timer is about to be set, and is due no
    sooner than the time `value`. ``fired``: it had gone off by the time `value`.
    ``crashed``: the process is about to end by its own doing. ``outlived``: it found a descendant
    of an earlier attempt alive. ``diverged``: the client was told `value` when `peer` parked so.
    ``alive``: the program named `run` is at work.
    """

    kind: NoteKind
    run: str
    key: str
    pid: int
    value: str = ""
    guarantee: Guarantee | None = None
    idempotency_key: str | None = None
    peer: str = ""
    time: float = 0.0


class Kill(msgspec.Struct, frozen=True):
    """A SIGKILL that landed: the process was alive before it and dead after it."""

    time: float
    role: str
    pid: int
    run: str | None = None
    host: str | None = None


class Disturbance(msgspec.Struct, frozen=True):
    """A fault other than a kill. `amount` is the seconds of a jump, or the pages that a cut lost."""

    time: float
    end: float
    kind: DisturbanceKind
    role: str | None = None
    run: str | None = None
    amount: float = 0.0
    host: str | None = None
    alive: tuple[int, ...] = ()  # The host's processes, once a partition had outlasted its lease.


class Expected(msgspec.Struct, frozen=True):
    """The results that an undisturbed run may give, and the effects that it must have."""

    results: list[Any]
    effects: list[str]
    field: str | None = None  # The part of the result that can be predicted, if not all of it.
    children: dict[str, Expected] = {}  # By the key of their spawn.
    client_letters: int = 0  # How many the run needs from the client.
    awaits_children_mail: bool = False  # Its client is then not told of a child that parks.
    diverges_at: str = ""  # The tool that the run's edit to its own code replaces.


class Resolution(msgspec.Struct, frozen=True):
    """A step that parked its run in doubt, and what the witness said of it."""

    key: str
    guarantee: Guarantee
    happened: bool
    step: str = ""
    time: float = 0.0


class ModelRequest(msgspec.Struct, frozen=True):
    """A model request as the mock saw it, in order of arrival. Turns count from 0."""

    run: str
    turn: int
    status: int
    billed_tokens: int = 0
    acted_on: bool = False  # A tool that this turn calls had begun before the request arrived.
    results: dict[str, str] = {}  # What it told the model that each tool call had returned.
    error: str = ""


class LoggedEvent(msgspec.Struct, frozen=True):
    """An event of a run's log, with its details as raw JSON."""

    seq: int
    kind: str
    value: Any = None
    time: float = 0.0
    step: str | None = None
    name: str | None = None
    info: Any = None


class TrialRun(msgspec.Struct):
    """One run: what was expected of it, what its client saw, and its log."""

    id: str
    expected: Expected
    result: Any = None
    error: str | None = "it was still unfinished when the trial ended"
    resolutions: list[Resolution] = []
    crash_loops: int = 0
    log: list[LoggedEvent] = []
    counted_tokens: int = 0
    parent: str | None = None
    workload: str = ""
    stream: list[dict[str, Any]] | None = None  # What a reader got, if the run had one.
    findings: list[tuple[str, str]] = []  # Of a generated program: a check, and what is wrong.


class Coverage(msgspec.Struct, frozen=True):
    """Of a sweep. `skipped` points lie on a path that timing chooses, and did not come up again."""

    planned: int
    missed: list[str]
    skipped: list[str]


class TrialHistory(msgspec.Struct):
    """All that a trial recorded. The field names are the format of ``history.json``."""

    seed: int
    kills_wanted: int
    kills: list[Kill]
    runs: list[TrialRun]
    witness: list[Note]
    requests: list[ModelRequest] = []
    stored_ids: list[str] = []
    store_problems: list[str] = []
    leftovers: list[str] = []
    duration_s: float = 0.0
    faults: list[Disturbance] = []
    calm_at: float = 0.0
    command: str = ""
    sweep: Coverage | None = None
    faults_wanted: int = 0  # Kills included.
    lease_s: float = 0.0  # Of a trial with many hosts.
    exits: list[str] = []  # Of daemons that no fault had killed.
    daemon: TrialHistory | None = (
        None  # Of the part that ran under a daemon, on a store of its own.
    )

    @property
    def landed(self) -> int:
        return len(self.kills) + len(self.faults)


def save(history: TrialHistory, path: Path) -> None:
    path.write_bytes(msgspec.json.encode(history))


def load(path: Path) -> TrialHistory:
    return msgspec.json.decode(path.read_bytes(), type=TrialHistory)
