"""What actors, programs and supervisors have in common as members of a tree."""

from __future__ import annotations

import abc
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import trio
from msgspec.structs import replace

from actors._api.submission import Identity, RunOptions, submission
from actors._journal.core.commands import Submit
from actors._values.inputs import Input
from supervisor._config.settings import RunSpec, Spec
from supervisor._control.protocol import Environment
from supervisor._tree.policy import ChildExit

if TYPE_CHECKING:
    from actors._protocol.messages import Described
    from supervisor._runs.scheduler import Scheduler
    from supervisor._runs.services import Services

STOPPED = ChildExit(True, "stopped")


@dataclass
class Surroundings:
    """What the members and the schedules share. A reload changes it in place."""

    services: Services
    scheduler: Scheduler
    environment: Environment = field(default_factory=dict)
    described: dict[RunSpec, Described] = field(default_factory=dict)

    def submission(
        self, job: RunSpec, id: str, queue: str, deadline_s: float | None = None
    ) -> Submit:
        actor = Identity(self.described[job].actor, job.code, self.described[job].needs)
        options = RunOptions(max_memory=job.max_memory, deadline=deadline_s)
        submit = submission(job.user, id, actor, Input(job.input, job.digest), options)
        # Set afterwards, since `submission` refuses the names of a tree's own queues.
        return replace(submit, origin=replace(submit.origin, queue=queue))


class TreeMember(abc.ABC):
    """One life of a child, from its start to its exit. A restart makes a new one."""

    def __init__(self, spec: Spec, surroundings: Surroundings) -> None:
        self.name = spec.name
        self.exit: ChildExit | None = None
        self.ready = trio.Event()  # The next sibling may start.
        self._surroundings = surroundings
        self._wanted = trio.CancelScope()
        self._over = trio.Event()

    async def live(self) -> ChildExit:
        try:
            self.exit = await self._live()
        except (OSError, UnicodeError) as error:
            self.exit = ChildExit(False, f"could not be started: {error}")
        finally:
            self.ready.set()
            self._over.set()
        return self.exit

    async def stop(self) -> None:
        self._wanted.cancel()
        await self._over.wait()

    @abc.abstractmethod
    async def _live(self) -> ChildExit:
        """Run the child inside ``_wanted``, which ``stop`` cancels. No process may outlast this."""

    @abc.abstractmethod
    def can_become(self, spec: Spec) -> bool:
        """Whether it can go on, with no restart, under a reloaded configuration."""

    async def become(self, spec: Spec) -> None:  # noqa: B027
        """Take on a spec that ``can_become`` has accepted."""

    async def drop(self) -> None:  # noqa: B027
        """It has exited, and will not be restarted."""

    def processes(self) -> Iterator[tuple[str, int, str]]:
        return iter(())
