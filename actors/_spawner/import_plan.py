"""How much of an app's import its attempts share.

A spawner first imports the whole app. If that leaves nothing that a fork would share or lose, it
forks attempts from there. Otherwise it exits as an interpreter would, kills what the import
started, and replaces itself with a new interpreter, to which it hands a ``Plan``. That one imports
only the app's libraries, and each attempt imports the rest after the fork. A library that itself
leaves something is struck from the plan, and the spawner starts over once more.
"""

from __future__ import annotations

import contextlib
import importlib
import logging
import os
import signal
import sys
import tempfile
from collections.abc import Sequence
from types import ModuleType
from typing import NoReturn

import msgspec

from actors._api import targets
from actors._common.failure import describe
from actors._common.text import storable
from actors._journal.core.events import App
from actors._spawner import exit_hooks, import_watch, sources
from actors._spawner.import_watch import Watch, package
from actors._spawner.sources import Sources, Stamps

_RESTARTS = 6  # After these, only the libraries that came before the one at fault are shared.
THREADS_S = 0.5  # No work waits on the threads of an import that is being discarded.


class Unimportable(Exception):
    """The app's import raised. The message is for the user."""


class Import(msgspec.Struct, array_like=True):
    module: str
    file: str
    importer: str


class Plan(msgspec.Struct):
    """What a spawner learned from an import that cannot be shared."""

    app: App
    stamps: Stamps
    imports: list[Import]
    unshared: set[str]  # Top-level packages that each attempt imports for itself.
    actors: dict[str, str]  # Each actor's identity, by its attribute.
    restarts: int = 0


def load(app: App) -> ModuleType:
    try:
        return targets.load(app)
    except BaseException as error:
        raise unimportable(app, error) from None


def unimportable(app: App, error: BaseException) -> Unimportable:
    failure = describe(error)
    text = f"{app.module or app.file} cannot be imported: {failure}\n{failure.traceback}"
    return Unimportable(storable(text.rstrip()))


def warm_up(app: App) -> None:
    """Some warm-ups rehearse a request, which the app's logs must not show."""
    disabled = logging.root.manager.disable
    logging.disable()
    try:
        for each in targets.warm_ups:
            each()
    except BaseException as error:
        raise unimportable(app, error) from None
    finally:
        logging.disable(disabled)


def make_plan(app: App, module: ModuleType, watch: Watch, stamps: Stamps) -> Plan:
    files = {name: import_watch.file_of(name) for name in watch.imports if name in sys.modules}
    own = {package(name) for name, file in files.items() if watch.is_own(name, file)}
    imports = [
        Import(name, file, watch.imports[name])
        for name, file in files.items()
        # A library may read the environment as it is imported, so it must come after the change.
        if file and (name not in watch.late or not watch.imports[name] or _is_ours(name, file))
    ]
    actors = {attribute: name for attribute, (name, _) in targets.actors_in(module).items()}
    return Plan(app, stamps, imports, (own | {package(module.__name__)}) - {"actors"}, actors)


def _is_ours(module: str, file: str) -> bool:
    return package(module) == "actors" or sources.is_standard(file)


def import_libraries(plan: Plan, watch: Watch) -> Plan | None:
    """Import what the plan shares. If a library cannot be shared, returns a plan without it."""
    targets.loading = True
    try:
        with watch.importing(), watch.listening():
            for index, each in enumerate(plan.imports):
                wanted = not each.importer or package(each.importer) in plan.unshared
                new = each.module not in sys.modules and package(each.module) not in plan.unshared
                if wanted and new and not _import_cleanly(each, plan, watch):
                    return _without(plan, index)
    finally:
        targets.loading = False
    return None


def _import_cleanly(library: Import, plan: Plan, watch: Watch) -> bool:
    try:
        importlib.import_module(library.module)
    except BaseException:  # It needs something that the app does first.
        return False
    return (
        import_watch.file_of(library.module) == library.file
        and not any(name in sys.modules for name in plan.unshared & watch.imports.keys())
        and not watch.leftover()
    )


def _without(plan: Plan, index: int) -> Plan:
    at_fault = package(plan.imports[index].module)
    if plan.restarts < _RESTARTS and at_fault != "actors":
        imports, unshared = plan.imports, plan.unshared | {at_fault}
    else:
        imports, unshared = (
            plan.imports[: index if plan.restarts <= _RESTARTS else 0],
            plan.unshared,
        )
    restarts = plan.restarts + 1
    return msgspec.structs.replace(plan, imports=imports, unshared=unshared, restarts=restarts)


def discard(tag: str) -> None:
    """Get rid of what an import left outside this process, which must then end."""
    exit_hooks.wind_up(THREADS_S)
    exit_hooks.kill_started_by(os.getpid(), tag)


def load_after_fork(plan: Plan) -> ModuleType:
    with Sources().watching():  # For its way with bytecode; the spawner has the stamps.
        return load(plan.app)


class Origin:
    """How this process was started, so that it can start again."""

    def __init__(self, kept: Sequence[int], plan_argument: bool) -> None:
        self._kept = kept
        self._command = sys.orig_argv[:-1] if plan_argument else list(sys.orig_argv)
        self._python, self._cwd, self._environment = sys.executable, os.getcwd(), dict(os.environb)
        self._umask = os.umask(0o077)
        os.umask(self._umask)

    def restart(self, plan: Plan) -> NoReturn:
        """An exec ends every thread, closes every descriptor and keeps the process id."""
        for timer in import_watch.TIMERS:
            signal.setitimer(timer, 0)
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        os.umask(self._umask)
        os.chdir(self._cwd)
        with open(_anonymous_file(), "w+b") as file:
            file.write(msgspec.msgpack.encode(plan))
            file.seek(0)
            for fd in import_watch.descriptors():
                with contextlib.suppress(OSError):
                    os.set_inheritable(fd, fd in (0, 1, 2, file.fileno(), *self._kept))
            os.execve(self._python, [*self._command, str(file.fileno())], self._environment)


def _anonymous_file() -> int:
    if hasattr(os, "memfd_create"):  # It needs no writable folder.
        return os.memfd_create("plan")
    fd, path = tempfile.mkstemp()
    os.unlink(path)
    return fd


def read_plan(fd: int) -> Plan:
    with open(fd, "rb") as file:
        return msgspec.msgpack.decode(file.read(), type=Plan)
