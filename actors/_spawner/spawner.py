"""The spawner: it imports an app once, and then forks a process for each attempt.

If the import cannot be shared, it holds only the app's libraries; ``import_plan`` tells how.
It stays single-threaded and never forks inside ``trio.run``, or its children could not start trio.
"""

from __future__ import annotations

import contextlib
import functools
import gc
import io
import os
import select
import signal
import sys
import traceback
from collections.abc import Callable
from types import ModuleType
from typing import Any, NoReturn

from actors._common import limits, linux
from actors._common.message import Message
from actors._journal.core.events import App
from actors._journal.core.replies import FromJournal
from actors._protocol import messages as m
from actors._spawner import actor_process, describe, exit_hooks, import_plan, import_watch, sigterm
from actors._spawner.import_plan import Plan
from actors._spawner.sources import Sources
from actors._spawner.warm_up import THOROUGH, warm_up
from actors._wire.channel import Channel, Closed, decoder

_WHILE_IMPORTING = 200_001  # Allocations between collections.
_FEW_FORKS = 4  # A thorough warm-up takes as long as these do, so it waits to be worth it.


class _Spawner:
    def __init__(
        self, supervisor: Channel[m.ToSpawner], lifeline: int, origin: import_plan.Origin
    ) -> None:
        self._supervisor = supervisor
        self._lifeline = lifeline
        self._origin = origin
        self._sources = Sources()
        self._forks = 0

    def load(self, app: App, plan: Plan | None) -> bool:
        """Import the app, or the libraries in its plan. Returns whether there is anything to serve."""
        sys.path[:] = app.path
        sys.argv = [app.file or app.module]
        thresholds = gc.get_threshold()
        gc.set_threshold(_WHILE_IMPORTING)
        watch = import_watch.Watch(app)
        try:
            self._app = self._load_libraries(plan, watch) if plan else self._load_app(app, watch)
        except import_plan.Unimportable as error:
            import_plan.discard(watch.tag)
            self._supervisor.post(m.Loaded(str(error)))
            return False
        linux.wear_tag("-" * limits.TAG_CHARS)
        sigterm.catch()  # The app may have set a handler of its own.
        # Whatever is made before the fork is shared by all the actors.
        for incoming in (m.ToActor, FromJournal):
            decoder(incoming)
        gc.freeze()  # Or the warm-up's collection would search all that the import made.
        warm_up(self._names(), 1)
        exit_hooks.disown_finalizers()
        exit_hooks.flush_output()
        if gc.get_threshold()[0] == _WHILE_IMPORTING:  # Unless the app has chosen its own.
            gc.set_threshold(*thresholds)
        gc.freeze()
        self._supervisor.post(m.Loaded())
        return True

    def _load_app(self, app: App, watch: import_watch.Watch) -> ModuleType | Plan:
        with self._sources.watching(), watch.importing():
            with watch.listening():
                module = import_plan.load(app)
            leftover = watch.leftover() or watch.own_finalizer()
            import_plan.warm_up(app)
        if leftover:
            plan = import_plan.make_plan(app, module, watch, self._sources.stamps)
            self._restart(plan, watch, leftover)
        return module

    def _load_libraries(self, plan: Plan, watch: import_watch.Watch) -> Plan:
        self._sources.stamps = plan.stamps
        if smaller := import_plan.import_libraries(plan, watch):
            self._restart(smaller, watch, "")
        import_plan.warm_up(plan.app)
        return plan

    def _restart(self, plan: Plan, watch: import_watch.Watch, leftover: str) -> NoReturn:
        self._supervisor.post(m.Restarting(leftover))
        import_plan.discard(watch.tag)
        with sigterm.held():
            self._origin.restart(plan)

    def _names(self) -> dict[str, Any]:
        return {} if isinstance(self._app, Plan) else vars(self._app)

    def serve(self) -> None:
        self._alarm = os.pipe()
        for fd in self._alarm:
            os.set_blocking(fd, False)
        signal.set_wakeup_fd(self._alarm[1], warn_on_full_buffer=False)
        self._on_child = signal.signal(signal.SIGCHLD, lambda *_: None)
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
                self._warm_up_thoroughly()

    def _warm_up_thoroughly(self) -> None:
        signal.set_wakeup_fd(-1)  # trio wants it for itself.
        warm_up(self._names(), THOROUGH)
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
        reply: Message | None = None
        if self._sources.changed():
            reply = m.Outdated()
        elif isinstance(message, m.Describe):
            reply = self._describe(message, fds[0])
        elif isinstance(message, m.ListActors):
            reply = self._list_actors(message, fds[0])
        else:
            self._forks += 1
            self._fork(lambda: actor_process.main(self._app, self._sources, *fds))
        if reply is not None:
            with contextlib.closing(Channel[m.ToActor](fds.pop(0), m.ToActor)) as asker:
                asker.post(reply)
        for fd in fds:
            os.close(fd)

    def _describe(self, request: m.Describe, asker: int) -> m.Described | None:
        """None if another process will answer."""
        if not isinstance(plan := self._app, Plan):
            return describe.describe(plan, request)
        if not request.attribute or (request.input is None and request.attribute in plan.actors):
            return m.Described(plan.actors.get(request.attribute, ""))
        answer_of = functools.partial(describe.describe, request=request)
        failure_of = functools.partial(describe.unchecked, plan, request)
        self._fork(lambda: describe.answer_apart(plan, answer_of, failure_of, asker))
        return None

    def _list_actors(self, request: m.ListActors, asker: int) -> m.Listed | None:
        """None if another process will answer."""
        app, version = self._app, self._sources.version()
        if request.briefly:
            return m.Listed(version)

        def answer() -> None:
            answer_of = functools.partial(describe.list_actors, version=version)
            if isinstance(app, Plan):
                describe.answer_apart(app, answer_of, lambda why: m.Listed(error=why), asker)
            else:
                describe.post_whole(Channel(asker, m.ToActor), answer_of(app))

        self._fork(answer)
        return None

    def _fork(self, job: Callable[[], None]) -> None:
        # If it fails, the supervisor sees the socket close, and retries.
        with contextlib.suppress(OSError), sigterm.held():
            if os.fork() == 0:
                try:
                    self._leave_spawner()
                    job()
                except BaseException:
                    traceback.print_exc()
                finally:
                    os._exit(1)

    def _leave_spawner(self) -> None:
        signal.set_wakeup_fd(-1)
        signal.signal(signal.SIGCHLD, self._on_child or signal.SIG_DFL)
        sigterm.catch()
        import_watch.reseed()
        self._supervisor.close()
        for fd in (self._lifeline, *self._alarm):
            os.close(fd)


def main() -> None:
    """Arguments: the pipe, the lifeline, the app's name, the supervisor's release, and a plan."""
    sigterm.catch()  # The supervisor ends a spawner, once the actors have drained.
    sigterm.spare_children()
    pipe, lifeline, rest = int(sys.argv[1]), int(sys.argv[2]), sys.argv[4:]
    linux.die_with(lifeline)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):  # What an actor printed must survive its SIGKILL.
            stream.reconfigure(line_buffering=True, errors="backslashreplace")
    supervisor: Channel[m.ToSpawner] = Channel(pipe, m.ToSpawner)
    plan = import_plan.read_plan(int(rest[1])) if rest[1:] else None
    spawner = _Spawner(supervisor, lifeline, import_plan.Origin((pipe, lifeline), bool(plan)))
    with contextlib.suppress(Closed):
        message = m.Load(plan.app) if plan else supervisor.receive()
        if isinstance(message, m.Load) and spawner.load(message.app, plan):
            spawner.serve()
    os._exit(0)
