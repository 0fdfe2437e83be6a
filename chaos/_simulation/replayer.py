"""``check`` with no processes."""

from __future__ import annotations

from collections.abc import Callable

import trio

from actors._api import targets
from actors._common.errors import UsageError
from actors._engine.abandon import Tasks
from actors._engine.engine import Engine
from actors._engine.history import History
from actors._engine.host import Host
from actors._journal.core.commands import Request
from actors._journal.core.events import App, Event, Run
from actors._journal.core.replies import Reply
from actors._journal.process.client import JournalClient
from actors._protocol.messages import Listed
from actors._spawner.describe import list_actors
from actors._spawner.dry_run import verdict_of
from chaos._simulation.apps import Apps
from chaos._simulation.loop import Loop
from chaos._simulation.stand_ins import tool_of_mock
from chaos._simulation.world import World
from supervisor._client.dry_spawner import REPLAY_S, Replayer, Unchecked
from supervisor._runs.services import Unloadable


class _DryHost(Host):
    as_tool = staticmethod(tool_of_mock)


class TaskReplayer(Replayer):
    def __init__(self, loop: Loop, world: World, apps: Apps, app: App) -> None:
        super().__init__(app)
        self._loop, self._world, self._apps = loop, world, apps

    def name_of(self, attribute: str) -> str:
        try:
            return targets.find(self._apps.load(self._app), attribute)[0]
        except (Unloadable, UsageError) as error:
            raise Unchecked(str(error)) from None

    def list_actors(self) -> Listed:
        try:
            return list_actors(self._apps.load(self._app), "")
        except Unloadable as error:
            raise Unchecked(str(error)) from None

    def replay(self, run: Run, read: Callable[[Request], Reply]) -> Event:
        """It reads from the simulation's journal, and so has no need of ``read``."""
        try:
            return self._loop.call(lambda: self._replay(run))
        except Unloadable as error:
            raise Unchecked(str(error)) from None

    async def _replay(self, run: Run) -> Event:
        module, world = self._apps.load(self._app), self._world
        tasks, journal, pipe = Tasks(world.nursery), JournalClient(), world.journal.connect()
        tasks.start_soon(journal.serve, pipe)
        history = History(await journal.read(run.number))
        engine = Engine(run, history, journal, _DryHost(), tasks, trio.current_time, dry=True)  # type: ignore[arg-type]
        verdicts: list[Event] = []

        async def play() -> None:
            verdicts.append(await verdict_of(module, engine))

        tasks.start_soon(play)
        await world.pass_time(lambda: bool(verdicts), trio.current_time() + REPLAY_S)
        engine.close()
        tasks.abandon()
        pipe.close()
        if not verdicts:
            raise Unchecked(f"its replay took more than {REPLAY_S:g} s")
        return verdicts[0]
