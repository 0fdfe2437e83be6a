"""The host's side of an embedded supervisor.

The supervisor is a subprocess in a session of its own, so the host's signal handlers, other
children and event loop are none of its business.
"""

from __future__ import annotations

import contextlib
import os
import socket
import subprocess
from collections.abc import AsyncIterator, Mapping

import trio

from actors._common import limits, passwords
from actors._common.backoff import backoff_s
from actors._common.errors import PerdureError, StoreError
from actors._journal.stores.address import Address
from actors._wire.channel import Channel
from actors._wire.link import Link
from supervisor import tree
from supervisor._client.async_client import AsyncClient
from supervisor._client.client import StoreName
from supervisor._client.session import Session
from supervisor._config import settings as _config
from supervisor._control import launch
from supervisor._control.connect import Dialer, open_log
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
    file: str | None,
) -> _config.Config:
    """Check everything, and return what was given in Python. A reload reads the file again."""
    whole = _config.from_python(
        tree=root, queues=queues, schedules=schedules, max_actors=max_actors, config=file
    )
    return _config.Config(
        max_actors=max_actors,
        queues={name: whole.queues[name] for name in queues or ()},
        schedules={name: whole.schedules[name] for name in schedules or ()},
        tree=whole.tree if root else None,
    )


@contextlib.asynccontextmanager
async def embed(
    store: StoreName, user: str | None, given: _config.Config, file: str | None
) -> AsyncIterator[AsyncClient]:
    client = AsyncClient(store, user)
    inner = client._client
    terms = EmbedOptions(os.getpid(), inner._address.path, bool(inner._folder), given, file)
    dialer = Dialer(inner._address, temporary=terms.temporary)
    session = inner._session = Session(dialer)
    try:
        async with trio.open_nursery() as nursery:
            await nursery.start(_Host(terms, dialer).keep)
            try:
                yield client
            finally:
                with trio.CancelScope(shield=True):  # Or its waits would start another supervisor.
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
    raise error  # The nursery is a detail, and the host's own ``except`` clauses must work.


class _Host:
    def __init__(self, terms: EmbedOptions, dialer: Dialer) -> None:
        self._terms = terms
        self._dialer = dialer
        self._address = Address(terms.store)
        self._environment = passwords.environment() or dict(os.environ)
        self._started = False

    async def keep(self, task_status: trio.TaskStatus[None]) -> None:
        """Runs until cancelled, or until the supervisor is told to stop."""
        self._address.prepare()
        self._dialer.hosting, deaths = True, 0
        while deaths < limits.DEATHS:
            await trio.sleep(backoff_s(deaths))
            began = trio.current_time()
            process, tether = self._launch()
            try:
                farewell = await self._listen(tether, task_status)
            finally:
                process.terminate()
                code = await end_child(process, _STOPPING_S)
                tether.close()
            if farewell is not None:
                if farewell.error or not self._started:
                    raise PerdureError(farewell.error or "the supervisor was stopped as it started")
                self._dialer.hosting = False
                return
            deaths = 1 if trio.current_time() - began > _STEADY_S else deaths + 1
        raise StoreError(
            f"the embedded supervisor keeps dying, and last {describe_exit(code)}; "
            f"see {self._address.file('supervisor.log')}"
        )

    async def _listen(self, tether: Link[Report], status: trio.TaskStatus[None]) -> Report | None:
        """Returns at the process's end, with its farewell unless it crashed."""
        tether.post(self._terms)
        farewell = None
        async for report in tether:
            if not report.ready:
                farewell = report
            elif not self._started:
                self._started = True
                status.started()
        return farewell

    def _launch(self) -> tuple[subprocess.Popen[bytes], Link[Report]]:
        ours, theirs = socket.socketpair()
        with ours, theirs, contextlib.ExitStack() as stack:
            log = open_log(self._address, stack)
            process = launch.python(
                "supervisor._main.embedded", theirs.fileno(), fds=[theirs.fileno()],
                env=self._environment, stdout=log, stderr=log, cwd="/", start_new_session=True,
            )  # fmt: skip
            return process, Link(Channel(ours.detach(), Report))
