"""Replays runs for ``check``, in a spawner that the client starts, with no supervisor or journal.

This process answers the replay's reads from the store. The first event that the replay tries to
write is its verdict, and its process is then killed, so nothing is recorded and no tool runs.
"""

from __future__ import annotations

import contextlib
import os
import select
import socket
import time
from collections.abc import Callable
from typing import Any

from msgspec.structs import asdict

from actors._common import limits
from actors._journal.core.commands import Append, Request
from actors._journal.core.events import App, Event, Run
from actors._journal.core.replies import Reply
from actors._protocol import messages as m
from actors._wire.channel import Channel, Closed
from supervisor._control import launch

REPLAY_S = 60.0
_IMPORTS = 3
_OUTPUT_BYTES = 2000
_ANSWER_S = limits.IMPORT_S + 5 * limits.EXIT_S  # An answer may need an import, and its exit.


class Unchecked(Exception):
    """The app cannot be imported, or a replay gave no verdict."""


class Replayer:
    """Replays runs of one app. It imports the app once, and again if the source changes."""

    def __init__(self, app: App) -> None:
        self._app = app
        self._held = contextlib.ExitStack()
        self._spawner: Channel[m.FromSpawner] | None = None
        self._error = ""

    def close(self) -> None:
        self._spawner = None
        self._held.close()

    def name_of(self, attribute: str) -> str:
        with contextlib.ExitStack() as held:
            _, answer = self._request(m.Describe(attribute, None), [], held)
        if answer.error:
            raise Unchecked(answer.error)
        return str(answer.actor)

    def list_actors(self) -> m.Listed:
        with contextlib.ExitStack() as held:
            listed: m.Listed = self._request(m.ListActors(), [], held)[1]
        if listed.error:
            raise Unchecked(listed.error)
        return listed

    def replay(self, run: Run, read: Callable[[Request], Reply]) -> Event:
        """The first event that a replay would write. ``read`` stands in for the journal."""
        with contextlib.ExitStack() as held:
            with contextlib.ExitStack() as theirs:
                lifeline, writer = os.pipe()
                held.callback(os.close, writer)  # Closing it kills the process group.
                theirs.callback(os.close, lifeline)
                output, printer = os.pipe()
                held.callback(os.close, output)
                theirs.callback(os.close, printer)
                control, _ = self._request(m.Fork(), [lifeline, printer], held)
            ours, far = socket.socketpair()
            journal = held.enter_context(contextlib.closing(Channel[Request](ours, Request)))
            control.post(m.Replay(run), [far.detach()])
            return _await_verdict(control, journal, output, read)

    def _request(
        self, message: m.ToSpawner, fds: list[int], held: contextlib.ExitStack
    ) -> tuple[Channel[m.FromActor], Any]:
        for _ in range(_IMPORTS):
            spawner = self._spawner or self._load()
            ours, far = socket.socketpair()
            asker = held.enter_context(contextlib.closing(Channel[m.FromActor](ours, m.FromActor)))
            spawner.post(message, [far.detach(), *map(os.dup, fds)])
            with contextlib.suppress(Closed, TimeoutError):
                spawner.pull()  # Discard reports of earlier exits, or they would pile up.
                if not isinstance(answer := asker.receive(_ANSWER_S), m.Outdated):
                    return asker, answer
            self.close()
        raise Unchecked("its source keeps changing, or the process that imported it keeps dying")

    def _load(self) -> Channel[m.FromSpawner]:
        if not self._error:
            try:
                self._spawner = self._import()
                return self._spawner
            except (FileNotFoundError, PermissionError, NotADirectoryError) as error:
                self._error = f"its interpreter or working directory is gone: {error}"
            except TimeoutError:
                self._error = f"importing it took more than {limits.IMPORT_S:g} s"
            except Closed:
                self._error = f"{self._app.python} ended while importing it"
            except Unchecked as error:
                self._error = str(error)
            self.close()
        raise Unchecked(self._error)

    def _import(self) -> Channel[m.FromSpawner]:
        process, pipe, lifeline = launch.spawner(asdict(self._app), os.environb)
        spawner: Channel[m.FromSpawner] = Channel(pipe, m.FromSpawner)
        for step in (process.wait, process.kill, lambda: os.close(lifeline), spawner.close):
            self._held.callback(step)
        spawner.post(m.Load(self._app))
        while isinstance(loaded := spawner.receive(limits.IMPORT_S), m.Restarting):
            pass
        if isinstance(loaded, m.Loaded) and loaded.error:
            raise Unchecked(loaded.error)
        return spawner


def _await_verdict(
    control: Channel[Any], journal: Channel[Request], output: int, read: Callable[[Request], Reply]
) -> Event:
    # The process may have to import the app. It has done so when it first asks for the log.
    deadline, printed, imported = time.monotonic() + limits.IMPORT_S, b"", False
    poll = select.poll()
    poll.register(output, select.POLLIN)
    while (left_s := deadline - time.monotonic()) > 0:
        poll.register(journal, select.POLLIN | (select.POLLOUT if journal.unsent else 0))
        ready = dict(poll.poll((0.01 if control.unsent else left_s) * 1000))
        if output in ready:
            if not (chunk := os.read(output, 1 << 16)):
                poll.unregister(output)
            printed = (printed + chunk)[-_OUTPUT_BYTES:]
        control.flush()
        journal.flush()
        try:
            requests = journal.pull()
        except Closed:
            text = printed.decode(errors="backslashreplace")
            raise Unchecked(f"its process died during the replay.\n{text}".rstrip()) from None
        if requests and not imported:
            deadline, imported = time.monotonic() + REPLAY_S, True
        for request in requests:
            if isinstance(request.command, Append):
                return request.command.event
            journal.post(read(request))
    if not imported:
        raise Unchecked(f"importing it took more than {limits.IMPORT_S:g} s")
    raise Unchecked(f"its replay did not end within {REPLAY_S:g} s")
