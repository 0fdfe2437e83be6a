"""The actors that this host's daemon serves by name, and which code each run gets."""

from __future__ import annotations

import os
from collections.abc import Iterable

import trio
from msgspec.structs import replace

from actors._api import targets
from actors._common.errors import UsageError
from actors._journal.core import commands as c
from actors._journal.core.events import App, Code, Run
from actors._journal.core.rules import Refused
from actors._journal.core.served import Offer, file_mark
from actors._protocol.messages import Listed
from supervisor._control.catalog import Catalog
from supervisor._control.protocol import Environment
from supervisor._runs.services import Absent, Services, Unloadable

_RECORD_S = 2.0  # A store that cannot be written must not keep out the prune that would mend it.


class Served:
    def __init__(self, services: Services) -> None:
        self.catalog = Catalog({}, {}, [])
        self._services = services
        self._apps: tuple[App, ...] = ()
        self._environment: Environment = {}
        self._offer = Offer({}, 0)
        self._stale = trio.Event()  # A spawner has other code than was listed.
        self._adopted = trio.Event()

    async def inspect(self, apps: Iterable[App], environment: Environment) -> Catalog:
        """Import the apps, side by side. Raises ``UsageError`` if they cannot be served."""
        listings: dict[App, Listed] = dict.fromkeys(apps, Listed())

        async def list_actors(app: App) -> None:
            try:
                listings[app] = await self._services.launcher.list_actors(app, environment)
            except Unloadable as error:
                listings[app] = Listed(error=str(error))

        async with trio.open_nursery() as nursery:
            for app in listings:
                nursery.start_soon(list_actors, app)
        for error in filter(None, (listed.error for listed in listings.values())):
            raise UsageError(f"apps: {error}")
        return Catalog.of(listings)

    async def adopt(
        self, apps: tuple[App, ...], catalog: Catalog, environment: Environment, offer: Offer
    ) -> None:
        """The offer's versions are filled in from the catalog."""
        self._apps, self._environment = apps, environment
        self.catalog = catalog
        self._adopted.set()
        self._offer = offer = replace(offer, versions=catalog.versions)
        with trio.move_on_after(_RECORD_S):  # It is still applied before any later command.
            await self._services.journal.ask(
                c.Serve(offer, [*catalog.actors.values()], catalog.files)
            )

    def withdraw(self) -> None:
        """Tell the other hosts to leave no more runs to this one."""
        had_slots, self._offer = self._offer.slots, replace(self._offer, slots=0)
        if had_slots and self._services.shared:
            self._services.journal.send(c.Serve(self._offer), lambda _: None)

    async def code_of(self, run: Run) -> Code:
        """It has a name if it is served. Raises ``Refused`` if the name no longer is."""
        if run.code.name:
            if code := self.catalog.code_named(run.code):
                return code
            raise Refused("state", f"{run.code.name} is no longer served here")
        code = self.catalog.code_like(run)
        return code if code and await self._may_take_over(run.code) else run.code

    async def _may_take_over(self, recorded: Code) -> bool:
        """Another project's app.py may have an actor of the same name, and must keep its own code."""
        file = targets.file_of(recorded.app)
        for each in {file, os.path.realpath(file)} if file else ():
            if each in self.catalog.files:
                return True
            if (await self._services.journal.ask(c.Mark(file_mark(each)))).text:
                return True
        try:
            await self._services.launcher.check_present(recorded, self._environment)
        except Unloadable as error:
            return isinstance(error, Absent)
        return False

    def saw(self, name: str, version: str) -> None:
        """An attempt was launched with this version. Source that is edited in place has a new one."""
        if version != self.catalog.versions.get(name):
            self._stale.set()

    async def keep(self) -> None:
        """Runs until cancelled."""
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self._follow_edits)
            while True:
                await self._adopted.wait()
                self._adopted = trio.Event()
                if self.catalog.actors:
                    await self._try_parked_again()

    async def _follow_edits(self) -> None:
        while True:
            await self._stale.wait()
            apps, environment = self._apps, self._environment
            try:
                catalog = await self.inspect(apps, environment)
                if apps is self._apps and environment is self._environment:  # No reload came.
                    await self.adopt(apps, catalog, environment, self._offer)
            except UsageError as error:
                self._services.log("reload_refused", cause=str(error))
            self._stale = trio.Event()

    async def _try_parked_again(self) -> None:
        journal, before = self._services.journal, 0
        while True:
            page = await journal.ask(c.ParkedByCode(before))
            for run in page.runs:
                try:
                    version = self.catalog.versions.get((await self.code_of(run)).name)
                    if version and version not in run.unfit:
                        await journal.ask(c.TryAgain(run.number, run.attempt))
                except Refused:
                    continue
            if not (before := page.before):
                return
