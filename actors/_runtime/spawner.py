"""The spawner: it imports an app once, and then forks a process for each attempt.

It stays single-threaded and never forks inside ``trio.run``, or its children could not start trio.
"""

from __future__ import annotations

import contextlib
import gc
import io
import os
import select
import signal
import sys
from types import ModuleType

from actors import _code, _os
from actors import _codec as codec
from actors._errors import UsageError
from actors._failure import describe
from actors._journal.commands import FromJournal
from actors._runtime import process
from actors._runtime.rehearsal import THOROUGH, rehearse
from actors._runtime.sources import Sources
from actors._text import storable
from actors._wire import messages as m
from actors._wire.channel import Channel, Closed, decoder

_WHILE_IMPORTING = 200_001  # Allocations between collections.
_FEW_FORKS = 4  # A thorough rehearsal takes as long as these do, so it waits to be worth it.


class _Spawner:
    def __init__(self, supervisor: Channel[m.ToSpawner], lifeline: int) -> None:
        self._supervisor = supervisor
        self._lifeline = lifeline
        self._sources = Sources()
        self._forks = 0

    def load(self, message: m.Load) -> bool:
        app = message.app
        sys.path[:] = app.path
        sys.argv = [app.file or app.module]
        thresholds = gc.get_threshold()
        gc.set_threshold(_WHILE_IMPORTING)
        try:
            with self._sources.watching():
                self._module: ModuleType = _code.load(app)
                for warm_up in _code.warm_ups:
                    warm_up()
        except BaseException as error:
            failure = describe(error)
            text = f"{app.module or app.file} cannot be imported: {failure}\n{failure.traceback}"
            self._supervisor.post(m.Loaded(storable(text.rstrip())))
            return False
        # Whatever is made before the fork is shared by all the actors.
        for incoming in (m.ToActor, FromJournal):
            decoder(incoming)
        _os.tag_address()
        rehearse(vars(self._module), 1)
        for stream in (sys.stdout, sys.stderr):
            stream.flush()
        if gc.get_threshold()[0] == _WHILE_IMPORTING:  # Unless the app has chosen its own.
            gc.set_threshold(*thresholds)
        gc.freeze()
        self._supervisor.post(m.Loaded())
        return True

    def serve(self) -> None:
        self._alarm = os.pipe()
        for fd in self._alarm:
            os.set_blocking(fd, False)
        signal.set_wakeup_fd(self._alarm[1], warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        poll = select.poll()
        poll.register(self._alarm[0], select.POLLIN)
        while True:
            unsent = select.POLLOUT if self._supervisor.unsent else 0
            poll.register(self._supervisor, select.POLLIN | unsent)
            poll.poll()
            self._supervisor.flush()
            self._reap()
            before = self._forks
            for message in self._supervisor.pull():
                self._answer(message)
            if before < _FEW_FORKS <= self._forks:
                self._rehearse_thoroughly()

    def _rehearse_thoroughly(self) -> None:
        signal.set_wakeup_fd(-1)  # trio wants it for itself.
        rehearse(vars(self._module), THOROUGH)
        gc.freeze()
        signal.set_wakeup_fd(self._alarm[1], warn_on_full_buffer=False)
        os.write(self._alarm[1], b"!")  # A child may have ended meanwhile.

    def _reap(self) -> None:
        with contextlib.suppress(BlockingIOError, ChildProcessError):
            os.read(self._alarm[0], 4096)
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                self._supervisor.post(m.Exited(ended[0], os.waitstatus_to_exitcode(ended[1])))

    def _answer(self, message: m.ToSpawner) -> None:
        fds = [self._supervisor.fds.popleft() for _ in range(3 if message == m.Fork() else 1)]
        reply: m.Message | None = None
        if self._sources.changed():
            reply = m.Outdated()
        elif isinstance(message, m.Describe):
            reply = self._describe(message)
        else:
            self._forks += 1
            with contextlib.suppress(OSError):  # The supervisor sees the socket close, and retries.
                if os.fork() == 0:
                    self._become_actor(fds)
        if reply is not None:
            with contextlib.closing(Channel[m.ToActor](fds.pop(0), m.ToActor)) as asker:
                asker.post(reply)
        for fd in fds:
            os.close(fd)

    def _describe(self, message: m.Describe) -> m.Described:
        try:
            name, actor = _code.find(self._module, message.attribute)
            needs = () if message.input is None else actor._admit(codec.decode(message.input))
        except UsageError as error:
            return m.Described(error=storable(str(error)))
        return m.Described(name, needs=needs)

    def _become_actor(self, fds: list[int]) -> None:
        signal.set_wakeup_fd(-1)
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        self._supervisor.close()
        for fd in (self._lifeline, *self._alarm):
            os.close(fd)
        process.main(self._module, *fds)


def main() -> None:
    lifeline = int(sys.argv[2])
    _os.die_with(lifeline)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):  # What an actor printed must survive its SIGKILL.
            stream.reconfigure(line_buffering=True, errors="backslashreplace")
    supervisor: Channel[m.ToSpawner] = Channel(int(sys.argv[1]), m.ToSpawner)
    spawner = _Spawner(supervisor, lifeline)
    with contextlib.suppress(Closed):
        message = supervisor.receive()
        if isinstance(message, m.Load) and spawner.load(message):
            spawner.serve()
    os._exit(0)
