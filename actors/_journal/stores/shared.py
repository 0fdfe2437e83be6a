"""What a store must add if many hosts share it. All its times are on the database's clock."""

from __future__ import annotations

import abc
from collections import Counter
from collections.abc import Iterable

from actors._journal.core.events import Run
from actors._journal.stores.store import Store

Notice = tuple[int, list[str] | None]  # To other hosts: a run's number, and `Changed.topics`.


def host_names(hosts: Iterable[str]) -> str:
    """For a message: the names that their operators know these hosts by."""
    return ", ".join(sorted({host.partition("/")[0] for host in hosts}))


class SharedStore(Store):
    @abc.abstractmethod
    def begin(self, numbers: Iterable[int]) -> float:
        """Read these runs ahead of need, and lock them if writing. Returns the database's time."""

    @abc.abstractmethod
    def leases(self, *, daemons: bool = False) -> dict[str, float]:
        """The live hosts, or only the daemons among them, and the seconds that each has left."""

    @abc.abstractmethod
    def known_hosts(self) -> set[str]:
        """Those that have a lease, or lately had one."""

    @abc.abstractmethod
    def held_by_host(self) -> dict[str, int]:
        """How many runs have a process on each host."""

    @abc.abstractmethod
    def bid(self, runs: list[Run]) -> list[Run]:
        """Hide due runs from other hosts for a second. Returns those for which this one was first.

        Only a claim is binding. The bid saves other hosts from starting processes in vain.
        """

    @abc.abstractmethod
    def renew(self, lease_s: float, daemon: bool) -> None: ...

    @abc.abstractmethod
    def tidy(self) -> None:
        """Forget hosts that are long gone, and what code this host lacked."""

    @abc.abstractmethod
    def abandoned(self, limit: int) -> list[Run]:
        """Runs held by other hosts whose leases have expired."""

    @abc.abstractmethod
    def lock(self, name: str) -> None:
        """In a write transaction, what has this name is then this host's alone until the commit."""

    @abc.abstractmethod
    def running_in(self, queue: str) -> Counter[str]:
        """How many runs each group has. It locks the queue."""

    @abc.abstractmethod
    def note_lacking(self, run: Run, why: str) -> None:
        """For a while, no run with this code is due on this host."""

    @abc.abstractmethod
    def lacking(self, run: Run) -> dict[str, str]:
        """The hosts that lately could not load a run's code, and why."""

    @abc.abstractmethod
    def clear_lacking(self, run: Run) -> None: ...

    @abc.abstractmethod
    def announce(self, notices: list[Notice]) -> None:
        """Tell the other hosts, if and when this transaction commits. It may be lost."""

    @abc.abstractmethod
    def heard(self) -> list[Notice]:
        """What other hosts have announced since the last call. It does not block."""

    @abc.abstractmethod
    def listener(self) -> tuple[int, int] | None:
        """A descriptor that is readable when there may be notices, and a number for its connection."""
