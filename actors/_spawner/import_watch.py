"""Finding out whether an import left anything that forked processes would share or lose.

Descriptors, threads, processes, timers and shared memory are found by comparing the process with
what it was before. Random values and exit hooks leave no such trace, so the few functions that
make them are wrapped during the import. A call is laid to the module whose top level is running:
what the standard library does as it is itself imported is known to be safe across a fork.

When in doubt, the answer is yes. That costs an import for each attempt, and the other mistake
costs a wrong result.
"""

from __future__ import annotations

import atexit
import contextlib
import functools
import gc
import operator
import os
import random
import signal
import sys
import time
import uuid
import weakref
from collections.abc import Callable, Iterator
from types import FrameType, FunctionType
from typing import Any

from actors._common import limits, linux
from actors._journal.core.events import App
from actors._spawner import exit_hooks, sources

_SAFE = (
    "actors.",
    "numpy.random.",  # Its global generator is seeded again by `reseed`.
    "certifi.",  # Its hook leaves an empty context.
    "requests.utils.",  # It has certifi make that hook.
    "langsmith._internal._constants.",  # The boundary between the parts of an upload.
    "langchain.agents.middleware.internal_call_transformer.",  # A mark that stays in the process.
    "openai.lib.bedrock.",  # A key for telling whether a client's own credentials have changed.
)
_AUDITED = {"sqlite3.connect", "open", "import", "subprocess.Popen", "os.system"}
_NATIVE_RANDOM = {"cryptography", "nacl", "Crypto", "Cryptodome"}  # They draw where nothing sees.
TIMERS = (signal.ITIMER_REAL, signal.ITIMER_VIRTUAL, signal.ITIMER_PROF)
_SETTLE_S = 0.05  # A thread that has been joined is still listed for a moment.


def package(module: str) -> str:
    return module.partition(".")[0]


def file_of(name: str) -> str:
    """The file of an imported module, without waking one that loads lazily."""
    with contextlib.suppress(KeyError, AttributeError):
        return str(object.__getattribute__(sys.modules[name], "__dict__").get("__file__") or "")
    return ""


def descriptors() -> set[int]:
    found = set()
    for fd in map(int, os.listdir("/dev/fd")):
        with contextlib.suppress(OSError):  # The listing's own.
            os.fstat(fd)
            found.add(fd)
    return found


def reseed() -> None:
    """After a fork, do for numpy's global generator what Python does for its own."""
    if generator := _numpy_generator():
        generator.seed()


class Watch:
    """Made before an import, and asked after it."""

    def __init__(self, app: App) -> None:
        self.tag = exit_hooks.wear_new_tag()
        self.imports: dict[str, str] = {}  # Each module asked for, in order, and by which.
        self.late: set[str] = set()  # Those asked for in a changed environment or folder.
        self._app = app
        self._calls: list[str] = []
        self._active = False
        self._setting = setting()
        self._descriptors = descriptors()
        self._threads = _threads()
        self._python_threads = len(sys._current_frames())
        self._memory = _shared_memory()
        self._random = random.getstate()

    def is_own(self, module: str, file: str) -> bool:
        """Whether a module is the app's: its target's package, or anything not installed."""
        if package(module) == "actors" or not file:
            return False
        if package(module) == package(self._app.module) or file == self._app.file:
            return True
        return not sources.is_library(file)

    @contextlib.contextmanager
    def importing(self) -> Iterator[None]:
        """Note which modules are imported."""
        sys.meta_path.insert(0, self)
        try:
            yield
        finally:
            with contextlib.suppress(ValueError):
                sys.meta_path.remove(self)

    def find_spec(self, name: str, *_: object) -> None:
        if name not in self.imports:
            self.imports[name] = _running_module(sys._getframe(1))[0]
            if setting() != self._setting:
                self.late.add(name)

    @contextlib.contextmanager
    def listening(self) -> Iterator[None]:
        """Note the calls that leave no other trace."""
        drawn, hook = "a random value", "an exit hook"
        with contextlib.ExitStack() as stack:
            for owner, name, what, counts in (
                (os, "urandom", drawn, None),
                (random, "_urandom", drawn, None),
                (uuid, "uuid1", drawn, None),
                (os, "getpid", "its process id", self._called_by_app),
                (time, "time", "the time", self._called_by_app),
                (time, "time_ns", "the time", self._called_by_app),
                (random.Random, "seed", "a random generator", _unseeded),
                (atexit, "register", hook, _is_no_safe_hook),
                (weakref.finalize, "__init__", hook, self._guards_a_resource),
            ):
                stack.callback(setattr, owner, name, original := getattr(owner, name))
                wrapper = self._wrap(original, what, counts)
                # Like the built-in that it stands for, a partial does not become a method.
                setattr(owner, name, wrapper if isinstance(owner, type) else _plain(wrapper))
            stack.callback(setattr, random, "getrandbits", draw := random.getrandbits)
            random.getrandbits = _plain(lambda bits: self._draw(draw, bits))
            # It cannot be removed, and hears of every `id()`. So it ends up as a quick built-in.
            sys.addaudithook(audit := functools.partial(self._audit))
            stack.callback(audit.__setstate__, (operator.is_, (), None, None))  # type: ignore[attr-defined]
            self._active = True
            stack.callback(setattr, self, "_active", False)
            yield

    def _audit(self, event: str, args: tuple[Any, ...]) -> None:
        if event not in _AUDITED:
            return
        module, file = _running_module(sys._getframe(1))
        own = self.is_own(module, file)
        if event == "sqlite3.connect":  # Even once closed: SQLite keeps one generator a process.
            self._calls.append(f"a SQLite connection in {module}")
        elif event == "open":
            if args[0] in ("/dev/urandom", "/dev/random"):
                self._calls.append(f"a random value in {module}")
        elif event == "import":
            if own and package(args[0]) in _NATIVE_RANDOM:
                self._calls.append(f"{package(args[0])}, which may have drawn keys, in {module}")
        elif own:  # What a command gave, such as a new folder, may be meant for one process.
            self._calls.append(f"a command's output in {module}")

    def _wrap(
        self, original: Callable[..., Any], what: str, counts: Callable[..., bool] | None
    ) -> Callable[..., Any]:
        @functools.wraps(original)
        def wrapper(*args: Any, **kwargs: Any) -> Any:
            if self._active and (counts is None or counts(*args, **kwargs)):
                module, file = _running_module(sys._getframe(1))
                if not (
                    _names_a_key(sys._getframe(1))
                    or f"{module}.".startswith(_SAFE)
                    or sources.is_standard(file)
                ):
                    self._calls.append(f"{what} in {module or 'a thread'}")
            return original(*args, **kwargs)

        return wrapper

    def _draw(self, draw: Callable[[int], int], bits: int) -> int:
        """rich, which httpx imports, draws the first id of its terminal links. That is harmless."""
        harmless = self._active and _running_module(sys._getframe(1))[0] == "rich.style"
        untouched = harmless and random.getstate() == self._random
        value = draw(bits)
        if untouched:
            self._random = random.getstate()
        return value

    def _called_by_app(self) -> bool:
        """Libraries often ask for the time, or for the process id in order to notice a fork."""
        caller = sys._getframe(2)
        return self.is_own(str(caller.f_globals.get("__name__")), caller.f_code.co_filename)

    def _guards_a_resource(
        self, _: object, target: object = None, /, *args: Any, **kw: Any
    ) -> bool:
        """A library's finalizer on a function or class only tidies a cache, as SQLAlchemy's do."""
        caller = sys._getframe(2)
        own = self.is_own(str(caller.f_globals.get("__name__")), caller.f_code.co_filename)
        return own or not isinstance(target, FunctionType | type)

    def leftover(self) -> str:
        """The first thing found that a fork would share or lose, or ""."""
        if self._calls:
            return self._calls[0]
        if random.getstate() != self._random or _numpy_was_used():
            return "a global random generator that was seeded or used"
        if has_alarm():
            return "a timer"
        if self._has_threads():
            return "a thread"
        if descriptors() - self._descriptors:
            gc.collect()  # It may only be garbage.
            if descriptors() - self._descriptors:
                return "an open file or connection"
        if _shared_memory() - self._memory:
            return "shared memory"
        if has_children() or exit_hooks.started_by(os.getpid(), self.tag):
            return "a process"
        return ""

    def own_finalizer(self) -> str:
        """An object whose class, of the app's own, has a ``__del__``; or ""."""
        for kind in set(map(type, gc.get_objects())):
            module = str(kind.__module__)
            if exit_hooks.has_finalizer(kind) and self.is_own(module, file_of(module)):
                return f"a finalizer in {module}"
        return ""

    def _has_threads(self) -> bool:
        if len(sys._current_frames()) > self._python_threads:
            return True
        if _threads() > self._threads:
            # A native pool that is safe, such as OpenBLAS's, stops at a fork and restarts on demand.
            if (pid := os.fork()) == 0:
                os._exit(0)
            with contextlib.suppress(ChildProcessError):
                os.waitpid(pid, 0)
        deadline = time.monotonic() + _SETTLE_S
        while _threads() > self._threads and time.monotonic() < deadline:
            time.sleep(0.001)
        return _threads() > self._threads


def _names_a_key(frame: FrameType) -> bool:
    """OpenTelemetry, which the SDKs import, names its context keys by UUIDs that stay in memory."""
    caller = frame.f_back
    return caller is not None and caller.f_globals.get("__name__") == "opentelemetry.context"


def _plain(function: Callable[..., Any]) -> Callable[..., Any]:
    return functools.update_wrapper(functools.partial(function), function)


def _unseeded(_: object, a: object = None, *args: object, **kwargs: object) -> bool:
    return a is None


def _is_no_safe_hook(function: object = None, /, *args: object, **kwargs: object) -> bool:
    """Each attempt inherits the safe hooks, and runs them for what it has made itself.

    ``weakref.finalize`` registers one hook for all, and each finalizer is counted itself. The
    OpenAI Agents SDK's sends the traces still queued, and an import that queues one starts a thread.
    """
    return (
        getattr(function, "__self__", None) is not weakref.finalize
        and getattr(function, "__module__", None) != "agents.tracing.setup"
    )


def _running_module(frame: FrameType | None) -> tuple[str, str]:
    """The name and file of the innermost module whose top level is running."""
    while frame:
        file = frame.f_globals.get("__file__")
        if frame.f_code.co_name == "<module>" and file and frame.f_code.co_filename != "<string>":
            return str(frame.f_globals.get("__name__")), str(file)
        frame = frame.f_back
    return "", ""


def setting() -> dict[str, object]:
    """What a library may read as it is imported, and an app may change beforehand."""
    variables = os.environ._data.copy()  # type: ignore[attr-defined]  # Reading them all is slow.
    variables.pop(limits.TAG.encode(), None)
    return {"environment variables": variables, "working directory": os.stat(".").st_ino}


def _threads() -> int:
    if linux.LINUX:
        return len(os.listdir("/proc/self/task"))
    import psutil

    return psutil.Process().num_threads()


def _shared_memory() -> set[bytes]:
    """Writable shared mappings, which include the locks of ``multiprocessing``."""
    if not linux.LINUX:
        names = ("mmap", "multiprocessing.synchronize")
        return {name.encode() for name in names if name in sys.modules}
    with open("/proc/self/maps", "rb") as maps:
        return {line for line in maps if line.split(maxsplit=2)[1][1::2] == b"ws"}


def has_alarm() -> bool:
    return any(signal.getitimer(timer)[0] for timer in TIMERS)


def has_children() -> bool:
    if not hasattr(os, "waitid"):
        return False  # They are still found by their session or tag.
    try:
        os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    except ChildProcessError:
        return False
    return True


def _numpy_generator() -> Any:
    return getattr(sys.modules.get("numpy.random.mtrand"), "_rand", None)


def _numpy_was_used() -> bool:
    """Untouched, it is in the state that its seed sequence gives. Seeding drops the sequence."""
    if (generator := _numpy_generator()) is None:
        return False
    bits = generator._bit_generator
    if getattr(bits, "_seed_seq", None) is None or type(bits).__name__ != "MT19937":
        return True
    now, fresh = bits.state["state"], type(bits)(bits._seed_seq).state["state"]
    return bool(now["pos"] != fresh["pos"] or (now["key"] != fresh["key"]).any())
