"""The host's side of an embedded supervisor.

The supervisor is a subprocess in a session of its own, so the host's signal handlers, other
children and event loop are untouched.
"""

from __future__ import annotations

import contextlib
import os
import socket
import subprocess
from collections.abc import AsyncIterator, Mapping, Sequence

import trio

from actors._common import limits, passwords
from actors._common.backoff import backoff_s
from actors._common.errors import PerdureError, StoreError
from actors._journal.stores import address
from actors._journal.stores.address import Address
from actors._wire.channel import Channel
from actors._wire.link import Link
from supervisor import tree
from supervisor._client.async_client import AsyncClient
from supervisor._client.client import StoreName
from supervisor._client.session import Session
from supervisor._config.settings import Config, from_python
from supervisor._control import launch
from supervisor._control.connect import Connector, open_log
from supervisor._control.exits import describe_exit, end_child
from supervisor._control.protocol import Report
from supervisor._main.embedded import EmbedOptions

_STEADY_S = 5.0
_STOPPING_S = 3600.0  # A backstop: the supervisor bounds its own drain.


def settings(
    root: tree.Supervisor | None,
    queues: Mapping[str, tree.Queue] | None,
    schedules: Mapping[str, tree.Schedule] | None,
    max_actors: int | None,
    apps: Sequence[str] | None,
    file: str | None,
) -> Config:
    """Check everything, and return what was given in Python. A reload reads the file again."""
    whole = from_python(
        tree=root, queues=queues, schedules=schedules, max_actors=max_actors, config=file
    )
    return Config(
        apps=from_python(apps=apps).apps,
        max_actors=max_actors,
        queues={name: whole.queues[name] for name in queues or ()},
        schedules={name: whole.schedules[name] for name in schedules or ()},
        tree=whole.tree if root else None,
    )


@contextlib.asynccontextmanager
async def embed(
    store: StoreName, user: str | None, given: Config, file: str | None
) -> AsyncIterator[AsyncClient]:
    address.parse(store)  # It refuses an HTTP address.
    client = AsyncClient(store, user)
    inner = client._client
    terms = EmbedOptions(os.getpid(), inner._address.path, bool(inner._folder), given, file)
    connector = Connector(inner._address, temporary=terms.temporary)
    session = inner._session = Session(connector)
    try:
        async with trio.open_nursery() as nursery:
            await nursery.start(_Restarter(terms, connector).run)
            try:
                yield client
            finally:
                # Close the client first, or its waits would start another supervisor.
                with trio.CancelScope(shield=True):
                    await trio.to_thread.run_sync(session.close)
                nursery.cancel_scope.cancel()
    except BaseExceptionGroup as group:
        if len(group.exceptions) > 1:
            raise
        error = group.exceptions[0]
    else:
        return
    finally:
        with trio.CancelScope(shield=True):
            await client.aclose()
    raise error  # Out of the nursery's group, so that the host's own ``except`` clauses match it.


class _Restarter:
    """Starts the embedded supervisor, and starts it again if it dies."""

    def __init__(self, terms: EmbedOptions, connector: Connector) -> None:
        self._terms = terms
        self._connector = connector
        self._address = Address(terms.store)
        self._environment = passwords.environment() or dict(os.environ)
        self._started = False

    async def run(self, task_status: trio.TaskStatus[None]) -> None:
        """Runs until cancelled, or until the supervisor is told to stop."""
        self._address.prepare()
        self._connector.hosting, deaths = True, 0
        while deaths < limits.DEATHS:
            await trio.sleep(backoff_s(deaths))
            began = trio.current_time()
            process, link = self._launch()
            try:
                last_report = await self._listen(link, task_status)
            finally:
                process.terminate()
                code = await end_child(process, _STOPPING_S)
                link.close()
            if last_report is not None:
                if last_report.error or not self._started:
                    raise PerdureError(
                        last_report.error or "the supervisor was stopped as it started"
                    )
                self._connector.hosting = False
                return
            deaths = 1 if trio.current_time() - began > _STEADY_S else deaths + 1
        raise StoreError(
            f"the embedded supervisor keeps dying, and last {describe_exit(code)}; "
            f"see {self._address.file('supervisor.log')}"
        )

    async def _listen(self, link: Link[Report], status: trio.TaskStatus[None]) -> Report | None:
        """Wait for the process to end. Returns its reason for exiting, or None if it crashed."""
        link.post(self._terms)
        last_report = None
        async for report in link:
            if not report.ready:
                last_report = report
            elif not self._started:
                self._started = True
                status.started()
        return last_report

    def _launch(self) -> tuple[subprocess.Popen[bytes], Link[Report]]:
        ours, theirs = socket.socketpair()
        with ours, theirs, contextlib.ExitStack() as stack:
            log = open_log(self._address, stack)
            process = launch.python(
                "supervisor._main.embedded", theirs.fileno(), fds=[theirs.fileno()],
                env=self._environment, stdout=log, stderr=log, cwd="/", start_new_session=True,
            )  # fmt: skip
            return process, Link(Channel(ours.detach(), Report))
