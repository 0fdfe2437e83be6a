"""What a daemon does that a short-lived supervisor does not: it follows a configuration."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import trio

from actors._common.errors import UsageError
from actors._journal.core.rules import Refused
from actors._journal.stores.address import Address
from supervisor._control.catalog import Catalog
from supervisor._control.log import log
from supervisor._main.daemon_options import DaemonOptions, Settings
from supervisor._main.http_process import HttpProcess
from supervisor._runs.scheduler import Scheduler
from supervisor._runs.services import Services
from supervisor._tree.retention import Retention
from supervisor._tree.root import Declared


@dataclass
class _Reload:
    """All who ask before it begins share one."""

    wanted: trio.Event = field(default_factory=trio.Event)
    done: trio.Event = field(default_factory=trio.Event)
    error: str = ""


class Daemon:
    def __init__(
        self,
        daemon_options: DaemonOptions,
        services: Services,
        scheduler: Scheduler,
        nursery: trio.Nursery,
        on_give_up: Callable[[str], None],
    ) -> None:
        self._daemon_options = daemon_options
        self._services = services
        self._scheduler = scheduler
        self._declared = Declared(services, scheduler, nursery, on_give_up)
        self._retention = Retention(services.journal, nursery)
        self._nursery = nursery
        self._next = _Reload()
        self._http: HttpProcess | None = None
        self._listen: tuple[str, int] | None = None

    def processes(self) -> Sequence[tuple[str, int | None, str | None]]:
        return [("http", self._http.pid if self._http else None, None), *self._declared.processes()]

    async def govern(self, open_doors: Callable[[], None]) -> None:
        """Runs until cancelled. Raises, with nothing started, if the first configuration is bad."""
        config, environment, tokens = settings = self._daemon_options.read()
        self._listen = config.http.listen
        if self._listen:  # First, so that a health check is answered while the apps are imported.
            self._http = HttpProcess(self._services.store, self._listen, tokens)
            self._nursery.start_soon(self._http.keep)
        await self._adopt(settings, await self._check(settings))
        open_doors()  # Before the tree starts, since a program in it may be a client.
        await self._declared.apply(config, environment)
        log("ready", pid=os.getpid(), store=Address(self._services.store).name)
        while True:
            self._daemon_options.announce("ready")
            await self._next.wanted.wait()
            current, self._next = self._next, _Reload()
            self._daemon_options.announce("reloading")
            current.error = await self._reload()
            current.done.set()

    def request_reload(self) -> None:
        self._next.wanted.set()

    async def reload(self) -> None:
        """The work is ``govern``'s, so a client that leaves cannot cut it off halfway."""
        request = self._next
        request.wanted.set()
        await request.done.wait()
        if request.error:
            raise Refused("config", f"{request.error}\nthe daemon keeps its old configuration")

    async def stop(self) -> None:
        self._daemon_options.announce("stopping")
        self._scheduler.served.withdraw()
        self._retention.apply({})
        await self._declared.stop()

    async def _reload(self) -> str:
        log("reloading")
        try:
            settings = self._daemon_options.read()
            catalog = await self._check(settings)
        except UsageError as error:
            log("reload_refused", cause=str(error))
            return str(error)
        await self._adopt(settings, catalog)
        await self._scheduler.reload()
        await self._declared.apply(settings.config, settings.environment)
        log("reloaded")
        return ""

    async def _check(self, settings: Settings) -> Catalog:
        config, environment, _ = settings
        if config.http.listen != self._listen:
            raise UsageError(
                "http.listen: the address can change only when the daemon is restarted"
            )
        catalog = await self._scheduler.served.inspect(config.apps, environment)
        await self._declared.check(config, environment, catalog)
        return catalog

    async def _adopt(self, settings: Settings, catalog: Catalog) -> None:
        (config, environment, tokens), scheduler = settings, self._scheduler
        self._services.drain_s, self._services.app_logs = config.drain_s, config.app_logs
        self._retention.apply(config.retention_s)
        if self._http:
            self._http.use(tokens)
        await scheduler.configure(config.max_actors, config.queues)
        offer = self._declared.offer(config, scheduler.slots)
        await scheduler.served.adopt(config.apps, catalog, environment, offer)
        scheduler.rearm()  # A queue may have more room than it had.
        scheduler.environment = environment  # Last, so that nothing starts without limits.
        scheduler.wake()
