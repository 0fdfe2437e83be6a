"""``Simulation``: a client whose supervisor, journal and actors are all in this process."""

from __future__ import annotations

import contextlib
import datetime as dt
import functools
import random
import shutil
import threading
import weakref
from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeVar, cast

import trio

from actors._api import targets
from actors._common import chance, handles
from actors._common.errors import UsageError
from actors._common.units import to_seconds
from actors._journal.core.events import Run
from actors._journal.stores.address import Address
from actors._journal.stores.sqlite import SqliteStore
from actors._journal.stores.store import Store
from actors._spawner.describe import list_actors
from chaos._simulation import advice
from chaos._simulation.apps import Apps
from chaos._simulation.attempt import Setup
from chaos._simulation.journal import Journal
from chaos._simulation.loop import Loop
from chaos._simulation.replayer import TaskReplayer
from chaos._simulation.stand_ins import StandIns
from chaos._simulation.world import Stuck, World
from chaos.mock import Fault, MockAnthropic
from supervisor._client import check
from supervisor._client.client import Client
from supervisor._config import settings
from supervisor._control import protocol as p
from supervisor._control.catalog import Catalog
from supervisor._runs.services import Unloadable
from supervisor._views.liveness import Liveness
from supervisor._views.reader import Reader

if TYPE_CHECKING:
    from actors._api.actor import Actor
    from chaos.mock._script import Script
    from supervisor._client.commands import Operation
    from supervisor._client.session import OnNotice
    from supervisor._views.results import CheckpointEntry, CheckReport, LogEntry, RunReport
    from supervisor.tree import Queue

T = TypeVar("T")

_START = dt.datetime(2030, 1, 1, tzinfo=dt.UTC)
_NO_MODEL = Fault.error(400, "this Simulation has no model; give it a script as model=[...]")
_EXPLAINED = 5


class Simulation(Client):
    """Runs actors in this process on a virtual clock, for tests. It has the methods of ``Client``.

    Use it in a ``with`` block. It acts as a daemon whose time passes only inside ``run``, ``wait``,
    ``resume``, ``follow``, ``stream`` and ``advance``, and there as fast as it can. Every other
    method returns once the runs have done all that takes no time. Timeouts are in virtual seconds. A
    wait for a run that can never move raises ``UsageError``, which says what the run waits for.

    Actors may be defined anywhere, also inside a test. ``breakpoint()``, ``mock.patch`` and coverage
    work in actors and tools.

    Args:
        tools: Maps a tool, its name, or a ``reconcile`` hook, to the function that runs in its place.
            The tool keeps its options and declared types. A tool that is not listed really runs.
        model: What the model answers: a script as ``chaos.mock.MockAnthropic`` takes it, or such a
            mock, whose ``requests`` you can then read. It answers ``actors.agent`` on every provider,
            and no request leaves the process. A framework's agent needs a mock that is serving.
        seed: Fixes run ids, ``ctx.random``, ``ctx.uuid`` and the order of parallel work.
        replay_every_step: Replay the run from the top after each recorded step. Code that breaks
            the rules of replay then parks as ``diverged`` at once, and the error names its line.
        queues: Named queues, as for ``supervisor.api.open_supervisor``.
        max_actors: How many runs may be live at once.
        apps: Modules or files whose actors it serves by name, as ``perdure serve --app`` does.
    """

    def __init__(
        self,
        tools: Mapping[Any, Callable[..., Any]] | None = None,
        model: Script | MockAnthropic | None = None,
        seed: int = 0,
        replay_every_step: bool = False,
        *,
        queues: Mapping[str, Queue] | None = None,
        max_actors: int | None = None,
        apps: Sequence[str] = (),
    ) -> None:
        is_list = isinstance(model, Sequence) and not isinstance(model, str | bytes)
        if not (model is None or is_list or callable(model) or isinstance(model, MockAnthropic)):
            raise UsageError(f"model takes a list of replies, such as [{model!r}]")
        if not isinstance(seed, int):
            raise UsageError(f"seed must be an integer, not {seed!r}")
        transport, self._has_model = functools.cache(self._model_transport), model is not None
        setup = Setup(StandIns(tools), transport, replay_every_step, self._forbids_requests)
        config = settings.from_python(queues=queues, max_actors=max_actors, apps=apps)
        script = (lambda _: _NO_MODEL) if model is None else model
        self._mock = script if isinstance(script, MockAnthropic) else MockAnthropic(script)
        self._apps, self._chance = Apps(), random.Random(seed)
        try:  # Here, and not in the loop, a mistake reaches the caller.
            Catalog.of({app: list_actors(self._apps.load(app), "") for app in config.apps})
        except Unloadable as error:
            raise UsageError(f"apps: {error}") from None
        self._next_call = trio.lowlevel.ParkingLot()
        with self._as_simulated():
            self._loop = Loop(seed, _START.timestamp())
        super().__init__("memory")
        self._address.prepare()
        self._advising = functools.partial(advice.in_errors, self._address.name, replay_every_step)
        # Also at exit, since a notebook seldom closes its simulation.
        self._delete_store = weakref.finalize(self, shutil.rmtree, str(self._folder), True)

        async def begin() -> World:
            journal = self._make_journal(SqliteStore.scratch(self._address.path))
            return World(self._loop.nursery, self._loop.clock, journal, self._apps, setup, config)

        self._world = self._loop.call(begin)

    @property
    def now(self) -> dt.datetime:
        """The virtual time in UTC, as ``ctx.now`` would give it. It starts at 2030-01-01."""
        return dt.datetime.fromtimestamp(self._loop.clock.current_time(), dt.UTC)

    def advance(self, span: float | dt.timedelta) -> None:
        """Let some seconds or a ``timedelta`` pass, and with them all that runs do in that time."""
        until = self._loop.clock.current_time() + to_seconds("advance", span)
        self._call(lambda: self._world.pass_time(until=until))

    def check(
        self, *, target: Actor[Any] | str | None = None, apps: Iterable[str] = ()
    ) -> CheckReport:
        """Replay every unfinished run against the code as it is now. See ``Client.check``."""
        self._require_open()
        replayer_of = functools.partial(TaskReplayer, self._loop, self._world, self._apps)
        with self._as_simulated():
            return check.check(self._reader, target, apps, replayer_of)

    def show(self, id: str) -> RunReport:
        """As ``Client.show``, but each command under "next" is a call of this simulation."""
        with self._advising():
            report = super().show(id)
        for choice in report["next"]:
            choice["command"] = advice.as_call(choice["command"])
        return report

    def log(self, id: str) -> list[LogEntry]:
        """The events that the run ``id`` has recorded so far. See ``Client.log``."""
        with self._advising():
            return super().log(id)

    def checkpoints(self, id: str) -> list[CheckpointEntry]:
        """The checkpoints of the run ``id``. See ``Client.checkpoints``."""
        with self._advising():
            return super().checkpoints(id)

    def reload(self) -> None:
        """Have live runs finish their steps in flight, and go on in a new attempt."""
        self._call(self._world.reload)

    def stop(self) -> bool:
        """As ``reload``, since the next call would start the daemon again. Returns True."""
        self.reload()
        return True

    def close(self) -> None:
        """Abandon the runs, as a kill would, and raise what the model's script raised, if it did."""
        if self._closed:
            return

        async def end() -> None:
            self._world.kill_supervisor(down_s=0)
            self._world.journal.store.close()

        try:
            self._loop.stop(end)
        finally:
            self._delete_store()
            super().close()
        self._mock._raise_script_error()

    # What it replaces of a client.

    def _make_reader(self, address: Address, user: str) -> Reader:
        clock = self._loop.clock.current_time
        return Reader(address, user, clock=clock, sleep=self._await_news, liveness=_AlwaysUp())

    def _make_journal(self, store: Store) -> Journal:
        return Journal(store)

    def _drive(
        self,
        operation: Operation[T],
        on_notice: OnNotice | None = None,
        timeout_s: float | None = None,
    ) -> T:
        with self._as_simulated(), self._advising():
            return super()._drive(operation, on_notice, timeout_s)

    def _exchange(
        self, question: p.Question, on_notice: OnNotice | None, timeout_s: float | None
    ) -> p.Answer:
        try:
            return self._call(lambda: self._world.ask(cast("p.RunQuestion", question), timeout_s))
        except Stuck as stuck:
            raise self._explained(stuck, getattr(question, "id", "")) from None

    def _await_news(self, pause_s: float) -> None:
        """For ``follow``: pass time until anything more has been recorded."""
        if not pause_s:  # The reader is only turning a page.
            return
        journal, seen = self._world.journal, self._world.journal.writes
        try:
            self._call(lambda: self._world.pass_time(lambda: journal.writes != seen))
        except Stuck as stuck:
            raise self._explained(stuck, "") from None

    def _explained(self, stuck: Stuck, id: str) -> UsageError:
        ids = [run["id"] for run in self.list(status=("queued", "running", "waiting", "parked"))]
        ids.sort(key=lambda each: each != id)
        lines = [f"\n  {each}: {self.show(each)['why']}" for each in ids[:_EXPLAINED]]
        subject = f"run {id!r}" if id else "the run"
        return UsageError(f"{subject} will not finish: {stuck}.{''.join(lines)}")

    def _call(self, job: Callable[[], Awaitable[T]]) -> T:
        async def run() -> T:
            self._world.interrupted = False
            self._next_call.unpark_all()
            return await job()

        self._require_open()
        try:
            return self._loop.call(run)
        except BaseException as error:  # Such as Ctrl-C, or a test's time limit.
            self._world.interrupted = not isinstance(error, Exception)
            raise

    def _require_open(self) -> None:
        if self._closed:
            raise UsageError("this simulation is closed")

    @contextlib.contextmanager
    def _as_simulated(self) -> Iterator[None]:
        home = targets.home_of.set(self._apps.home_of)
        modules = handles.modules.set(self._apps.modules)
        source = chance.source.set(self._chance.randbytes)
        try:
            yield
        finally:
            chance.source.reset(source)
            handles.modules.reset(modules)
            targets.home_of.reset(home)

    def _forbids_requests(self) -> bool:
        """Whoever gives a script that no server serves counts on it to answer every model call."""
        return self._has_model and self._mock._server is None

    def _model_transport(self) -> Any:
        from chaos._simulation.model import ModelTransport  # Only an agent needs the HTTP library.

        async def wait_set(event: threading.Event) -> None:
            while not event.is_set():  # A test sets it between two calls.
                await self._next_call.park()

        return ModelTransport(self._mock, wait_set)


class _AlwaysUp(Liveness):
    def daemon_is_up(self, address: Address, store: Store) -> bool:
        return True

    def attempt_is_alive(self, store: Store, run: Run) -> bool:
        return True

    def survey(self, address: Address, timeout_s: float) -> None:
        return None
