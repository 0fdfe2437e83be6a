"""What a configuration declares and a daemon keeps going: its tree and its schedules."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

import trio

from actors._api import schemas
from actors._common.errors import UsageError
from actors._journal.core.commands import FindActor
from actors._journal.core.rules import Refused
from actors._journal.core.served import Handler, Offer, Timetable
from actors._protocol.messages import Described
from supervisor._config.settings import (
    ALERTS,
    ActorSpec,
    Config,
    ProgramSpec,
    RunSpec,
    SupervisorSpec,
    walk,
)
from supervisor._control.catalog import Catalog
from supervisor._control.protocol import Environment
from supervisor._runs.services import Unloadable
from supervisor._tree import program_child
from supervisor._tree.actor_child import current_run, queue_of
from supervisor._tree.member import Surroundings
from supervisor._tree.schedules import Cron
from supervisor._tree.supervisor_child import SupervisorMember

if TYPE_CHECKING:
    from supervisor._runs.scheduler import Scheduler
    from supervisor._runs.services import Services


class Declared:
    def __init__(
        self,
        services: Services,
        scheduler: Scheduler,
        nursery: trio.Nursery,
        on_give_up: Callable[[str], None],
    ) -> None:
        self._surroundings = Surroundings(services, scheduler)
        self._nursery = nursery
        self._on_give_up = on_give_up
        self._root: SupervisorMember | None = None
        self._crons: dict[str, Cron] = {}
        self._checked: dict[RunSpec, Described] = {}
        self._applying = trio.Lock()
        self._stopped = False

    async def check(self, config: Config, environment: Environment, catalog: Catalog) -> None:
        """Refuse what could not start. Nothing starts, and what is running is untouched."""
        for key, spec in walk(config.tree):
            if isinstance(spec, ProgramSpec):
                program_child.check(key, spec, environment)
            elif isinstance(spec, ActorSpec):
                await self._check_id(key, spec)
        checked = {}
        for key, job in _jobs(config):
            if job not in checked:
                checked[job] = await self._describe(key, job, environment, catalog)
        self._checked = checked

    def offer(self, config: Config, slots: int) -> Offer:
        """What the store is told of the configuration that was last checked."""
        checked = self._checked
        alerts = {key: Handler(checked[x].actor, x.code) for key, x in config.alerts.items()}
        schedules = {
            name: Timetable(x.cron, x.timezone, checked[x.job].actor, x.job.user, x.queue)
            for name, x in config.schedules.items()
        }
        return Offer({}, slots, config.queues, alerts, schedules)

    async def apply(self, config: Config, environment: Environment) -> None:
        """Make what runs match the configuration that was last checked."""
        async with self._applying:
            self._surroundings.environment = environment
            self._surroundings.described |= self._checked
            await self._apply_tree(config.tree)
            if not self._stopped:
                self._apply_schedules(config)

    async def stop(self) -> None:
        self._stopped = True
        self._apply_schedules(Config())
        if self._root:
            await self._root.stop()

    def processes(self) -> list[tuple[str, int, str]]:
        return list(self._root.processes()) if self._root else []

    async def _check_id(self, key: str, spec: ActorSpec) -> None:
        run = await current_run(self._surroundings, spec)
        if run and run.queue != queue_of(spec):
            raise UsageError(
                f"{key}.name: a run from outside the tree has the id {run.id!r}; rename the child"
            )

    async def _describe(
        self, key: str, job: RunSpec, environment: Environment, catalog: Catalog
    ) -> Described:
        if (code := catalog.code_named(job.code) if job.code.name else job.code) is None:
            return await self._describe_elsewhere(key, job, catalog)
        for part, input in (("target", None), ("input", job.input)):
            try:
                found = await self._surroundings.services.launcher.describe(
                    code, input, environment
                )
            except Unloadable as error:
                raise UsageError(f"{_blamed(key, part)}: {error}") from None
        return found

    async def _describe_elsewhere(self, key: str, job: RunSpec, catalog: Catalog) -> Described:
        """A name that this daemon does not serve, but another host may."""
        name = job.code.name
        try:
            found = await self._surroundings.services.journal.ask(FindActor(name))
            schemas.check_input(name, found.schema, job.input)
        except Refused as refusal:
            here = f"; this daemon serves {', '.join(catalog.actors)}" * bool(catalog.actors)
            raise UsageError(f"{_blamed(key, 'target')}: {refusal}{here}") from None
        except UsageError as error:
            raise UsageError(f"{_blamed(key, 'input')}: {error}") from None
        return Described(name)

    async def _apply_tree(self, spec: SupervisorSpec | None) -> None:
        if self._root and spec and self._root.can_become(spec):
            await self._root.become(spec)
            return
        if self._root:
            await self._root.stop()
            self._root = None
        if spec and not self._stopped:
            self._root = SupervisorMember(spec, self._surroundings)
            self._nursery.start_soon(self._keep, self._root)
            await self._root.ready.wait()

    async def _keep(self, root: SupervisorMember) -> None:
        if not (exit := await root.live()).normal:
            self._stopped = True
            self._on_give_up(exit.cause)

    def _apply_schedules(self, config: Config) -> None:
        for name, cron in list(self._crons.items()):
            if config.schedules.get(name) != cron.spec:
                self._crons.pop(name).life.cancel()
        for name, spec in config.schedules.items():
            if name not in self._crons:
                self._crons[name] = Cron(name, spec, self._surroundings)
                self._nursery.start_soon(self._crons[name].run)


def _jobs(config: Config) -> Iterator[tuple[str, RunSpec]]:
    for key, spec in walk(config.tree):
        if isinstance(spec, ActorSpec):
            yield key, spec.job
    for name, schedule in config.schedules.items():
        yield f"schedules.{name}", schedule.job
    yield from config.alerts.items()


def _blamed(key: str, part: str) -> str:
    if key not in ALERTS:
        return f"{key}.{part}"
    return key + " takes one argument, run, which is a dict" * (part == "input")
