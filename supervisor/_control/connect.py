"""Reaching a store's supervisor, and starting one if none is up."""

from __future__ import annotations

import contextlib
import os
import socket
import subprocess
import threading
import time
from collections.abc import Callable

import msgspec

from actors._common import limits, linux, passwords
from actors._common.backoff import backoff_s
from actors._common.errors import StoreError
from actors._journal.core.events import App
from actors._journal.stores.address import Address
from actors._wire.channel import Channel, Closed
from supervisor._control import daemon_lock, launch
from supervisor._control.protocol import (
    SOCKET,
    VERSION,
    Answer,
    Ask,
    Hello,
    Options,
    Survey,
    ToClient,
    Welcome,
)

_PATIENCE_S = limits.DRAIN_S + 60
_STARTS = 15  # With their pauses, enough to outlast a burst of kills.
_LOG_BYTES = 4 * limits.MIB


def connect(address: Address) -> Channel[ToClient] | None:
    connection = socket.socket(socket.AF_UNIX)
    connection.settimeout(1)
    try:
        with linux.socket_address(address.file(SOCKET)) as path:
            connection.connect(path)
    except OSError as error:
        connection.close()
        if isinstance(error, PermissionError):
            raise StoreError(f"only the owner of {address.name} can use it") from None
        return None
    return Channel(connection, ToClient)


def survey(address: Address, timeout_s: float) -> Answer | None:
    """Ask the supervisor how things stand, if one is up and answers."""
    if (channel := connect(address)) is None:
        return None
    with contextlib.closing(channel), contextlib.suppress(Closed, TimeoutError):
        channel.post(Ask(1, Survey()))
        while not isinstance(message := channel.receive(timeout_s), Answer):
            pass
        return message
    return None


class Connector:
    def __init__(self, address: Address, *, temporary: bool) -> None:
        self.hosting = False  # This process has embedded a supervisor, and restarts it itself.
        self._address = address
        self._temporary = temporary
        self._reaper: threading.Thread | None = None

    def connect(
        self, wanted: Callable[[], bool], app: App | None = None
    ) -> tuple[Channel[ToClient], Welcome]:
        self._address.prepare()
        deadline, starts = time.monotonic() + _PATIENCE_S, 0
        while time.monotonic() < deadline and starts < _STARTS and wanted():
            channel = connect(self._address)
            if channel is None and (lock := self._try_lock()) is not None:
                channel, starts = self._start(lock, app), starts + 1
            if channel is not None and (welcome := greeting(channel, deadline)):
                introduce(channel, welcome, self._address)
                return channel, welcome
            time.sleep(0.01 + backoff_s(starts) / 8 * (channel is not None))
        raise StoreError(
            f"no supervisor for {self._address.name} answers or can be started; "
            f"see {self._address.file('supervisor.log')}"
        )

    def _try_lock(self) -> int | None:
        if self.hosting or daemon_lock.is_taken(self._address):
            return None
        return self._address.try_lock("supervisor")

    def _start(self, lock: int, app: App | None) -> Channel[ToClient]:
        """The lock passes to the new process, so of many clients only one starts a supervisor."""
        ours, theirs = socket.socketpair()
        options = Options(
            store=self._address.path,
            lock=lock,
            founder=theirs.fileno(),
            temporary=self._temporary,
            app=app,
        )
        with contextlib.ExitStack() as stack:
            stack.callback(os.close, lock)
            stack.enter_context(theirs)
            log = open_log(self._address, stack)
            process = launch.python(
                "supervisor._main.on_demand", msgspec.json.encode(options).decode(),
                fds=[lock, theirs.fileno()], stdout=log, stderr=log, cwd="/", start_new_session=True,
                env=passwords.environment(),
            )  # fmt: skip
        self._reaper = threading.Thread(target=process.wait, name="perdure reaper", daemon=True)
        self._reaper.start()
        return Channel(ours, ToClient)

    def reap(self) -> None:
        """Wait for the supervisor that this client started, which has said that it is leaving."""
        if self._reaper:
            self._reaper.join(10)


def open_log(address: Address, stack: contextlib.ExitStack) -> int:
    path = address.file("supervisor.log")
    try:
        if os.path.exists(path) and os.path.getsize(path) > _LOG_BYTES:
            os.replace(path, f"{path}.old")
        fd = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
    except OSError:
        return subprocess.DEVNULL
    stack.callback(os.close, fd)
    return fd


def introduce(channel: Channel[ToClient], welcome: Welcome, address: Address) -> None:
    """Tell the supervisor this client's version, or hang up on one of another release."""
    if welcome.version == VERSION:
        channel.post(Ask(0, Hello(VERSION)))
        return
    channel.close()
    if welcome.version > VERSION:
        age, remedy = "a newer", "upgrade Perdure for this program, and start it again"
    elif welcome.daemon:
        age, remedy = "an older", "end it with 'perdure stop', and start it again with this release"
    else:
        age, remedy = "an older", "it exits when its own clients have, so end those or wait"
    raise StoreError(
        f"{address.name} is served by {age} release of Perdure (pid {welcome.pid}); {remedy}"
    )


def greeting(channel: Channel[ToClient], deadline: float) -> Welcome | None:
    try:
        welcome = channel.receive(max(deadline - time.monotonic(), 0))
    except (Closed, TimeoutError):
        welcome = None
    if isinstance(welcome, Welcome) and not welcome.error:
        return welcome
    channel.close()
    if isinstance(welcome, Welcome):
        raise StoreError(welcome.error)
    return None
