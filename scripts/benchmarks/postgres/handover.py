"""How long a run stands still when its host is drained, and when its host is killed."""

from __future__ import annotations

import contextlib
import os
import signal
from pathlib import Path

from actors._common.limits import LEASE_S
from actors._journal.stores import address
from actors._journal.stores.shared import SharedStore
from scripts.benchmarks.daemon import Daemon, expect, now
from scripts.benchmarks.figure import Figure
from scripts.benchmarks.postgres.hosts import open_host, variables
from scripts.benchmarks.steps import pulse

_TIMEOUT_S = 60.0
_POLL_S = 0.01
_JUST_RENEWED_S = 0.05


def measure(folder: Path, url: str) -> list[Figure]:
    """Two hosts are up at each move, and the one that takes the run has not yet loaded its app."""
    (beats := folder / "beats").touch()
    with contextlib.ExitStack() as stack:
        first = stack.enter_context(open_host("first", folder, url))
        first.client.start(pulse, {"path": str(beats)}, id="pulse")
        _entered(beats, 0)

        second = stack.enter_context(open_host("second", folder, url))
        _await_lease(url, "second", 0)
        drained = now()
        os.kill(first.pid, signal.SIGTERM)
        handover_s = _entered(beats, 1) - drained
        _require_holder(second, "second")

        third = stack.enter_context(open_host("third", folder, url))
        # Oldest first, so that no parent lives to replace a child.
        victims = sorted(second.tree.members(), key=lambda member: (member.started, member.pid))
        _await_lease(url, "second", LEASE_S - _JUST_RENEWED_S)  # The worst moment to die.
        killed = now()
        second.tree.kill_together(victims)
        takeover_s = _entered(beats, 2) - killed
        _require_holder(third, "third")
    if handover_s < 0 or takeover_s < 0:
        raise RuntimeError("the run changed its process before its host was signalled")
    name = f"host killed, {LEASE_S:g} s lease: next step"
    return [
        Figure(name, takeover_s * 1000, "ms"),
        Figure("host drained: next step", handover_s * 1000, "ms"),
    ]


def _entered(beats: Path, moves: int) -> float:
    """When the run first entered a step after so many changes of process."""
    firsts: dict[str, float] = {}

    def arrived() -> bool:
        for pid, at in map(str.split, beats.read_text().split("\n")[:-1]):
            firsts.setdefault(pid, float(at))
        return len(firsts) > moves

    expect(arrived, f"a step after {moves} moves", _TIMEOUT_S)
    return [*firsts.values()][moves]


def _require_holder(daemon: Daemon, name: str) -> None:
    if (holder := daemon.client.show("pulse")["host"]) != name:
        raise RuntimeError(f"the run is on {holder}, not on {name}")


def _await_lease(url: str, host: str, left_s: float) -> None:
    """Until the host's lease has more than so long to run."""
    with variables(PERDURE_HOST=host):
        place = address.parse(url)
    assert place
    with contextlib.closing(place.open(write=False)) as store:
        assert isinstance(store, SharedStore)
        expect(
            lambda: store.leases().get(store.host, 0) > left_s,
            f"{host}'s lease",
            _TIMEOUT_S,
            _POLL_S,
        )
