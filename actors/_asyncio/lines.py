"""The lines of an asyncio body: how its steps get keys that do not depend on timing.

Each task has a line of its own, named after its coroutine, so ``0.+fetch~2.1`` is the first step of
the second task that the main one made of ``fetch``. A named step belongs to no task: ``0.shop/pay.1``
is ``pay`` in the scope ``shop``, whichever task takes it. No step has the position 0, so neither
kind of key can meet the others.
"""

from __future__ import annotations

import asyncio
import contextlib
import contextvars
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from itertools import chain, count
from typing import Any, NamedTuple, NoReturn

from actors._api.tool import current_key
from actors._asyncio.runner import Runner, Task
from actors._asyncio.steps import TaskStep
from actors._asyncio.tasks import BodyTask
from actors._common import limits
from actors._common.errors import UsageError
from actors._engine import names
from actors._engine.line import Line, LineBody
from actors._engine.step import Step
from actors._journal.core.events import Event, Run

# The line that a task last entered. A new task inherits its parent's, and has its own in `Lines`.
_entered: contextvars.ContextVar[TaskLine] = contextvars.ContextVar("line")


ticks = count()  # A clock that tells only what came first.


class Birth(NamedTuple):
    """When a task was made, and by which."""

    tick: int
    parent: Birth | None


class Namespace:
    """Where names are counted: a scope, or else the run or the iteration that starts with ``base``."""

    def __init__(self, base: str, path: str = "") -> None:
        self.base, self._path = base, path
        self._used: Counter[str] = Counter()

    def claim(self, name: str) -> str:
        self._used[name] += 1
        return names.shortened(self._path + names.spell(name, self._used[name]))


class Lines:
    """Gives each task of the body its line."""

    def __init__(self, runner: Runner) -> None:
        self.runner = runner
        self.bases = {""}  # Of the run and the iterations that are not over.
        self.main = TaskLine(self, "", Namespace(""))
        self.births: dict[Task | None, Birth] = {}
        self._own: dict[Task, TaskLine] = {}
        runner.loop.set_task_factory(self._make_task)
        runner.loop.timer_hook = self._make_timer

    def current(self) -> TaskLine:
        line = _entered.get(self.main)
        in_body = self.runner.loop.in_slice() and not current_key.get(None)
        task = asyncio.current_task() if in_body else None
        if task is None or line.task is task:
            return line
        if task not in self._own:  # It was not made by `create_task`.
            self._adopt(task, line.for_task(task.get_coro()), None)
        return self._own[task]

    def start(self, line: TaskLine, coroutine: Any, **options: Any) -> Task:
        loop = self.runner.loop
        task = BodyTask(line.prefix, coroutine, loop=loop, **options)
        self._adopt(task, line, asyncio.current_task(loop))
        return task

    def _adopt(self, task: Task, line: TaskLine, parent: Task | None) -> None:
        line.task, self._own[task], self.runner.body_tasks[task] = task, line, parent
        self.births[task] = Birth(next(ticks), self.births.get(parent))
        task.add_done_callback(self._forget)

    def _forget(self, task: Task) -> None:
        del self._own[task], self.runner.body_tasks[task], self.births[task]

    def _line_in(self, context: contextvars.Context | None) -> TaskLine | None:
        """The line on whose behalf something is scheduled, or None for a step's own affairs."""
        if current_key.get(None) or (context and context.get(current_key)):
            return None
        given = context.get(_entered) if context else None
        return given if given and given is not _entered.get(None) else self.current()

    def _make_task(self, loop: Any, coroutine: Any, **options: Any) -> Task:
        if line := self._line_in(options.get("context")):
            return self.start(line.for_task(coroutine), coroutine, **options)
        task: Task = asyncio.Task(coroutine, loop=loop, **options)
        self.runner.step_tasks[task] = False
        task.add_done_callback(self.runner.step_tasks.pop)
        return task

    def _make_timer(
        self,
        when: float,
        callback: Callable[..., object],
        args: tuple[Any, ...],
        context: contextvars.Context | None,
    ) -> asyncio.TimerHandle | None:
        if (line := self._line_in(context)) is None:
            return None
        name = line.count(f"{line.position}#{getattr(callback, '__name__', '')}")
        return self.runner.timers.add(line.prefix, name, when, callback, args, context)

    async def end(self, base: str, tasks: Sequence[Task], *, returned: bool) -> None:
        """Cancel tasks that were left behind, and let the steps that start with ``base`` settle."""
        steps = self.runner.steps

        def left() -> list[str]:
            return [key for key in steps if key.startswith(base)]

        if returned and (dropped := left()):
            text = f"step {dropped[0]} was cancelled, since nothing waited for its task"
            self.runner.state.log(f"{dropped[0]}#left", f"warning: {text}")
        for task in tasks:
            task.cancel()
        if left():
            await asyncio.wait([steps[key] for key in left()])
        if tasks:  # Their `finally` blocks may take steps.
            await asyncio.wait(tasks, timeout=limits.EXIT_S)
        self.bases.discard(base)
        if errands := [steps[key] for key in left()]:
            for errand in errands:
                errand.cancel()
            await asyncio.wait(errands)


class TaskLine(Line):
    """A line whose steps are awaited on asyncio."""

    def __init__(
        self, lines: Lines, prefix: str, namespace: Namespace, *, racing: bool = False
    ) -> None:
        state = lines.runner.state
        super().__init__(state, state.branches.root, prefix)
        self.task: Task | None = None
        self._lines, self._runner, self._namespace = lines, lines.runner, namespace
        self._racing = racing
        self._counts: Counter[str] = Counter()

    def current(self) -> Line:
        return self._lines.current()

    @property
    def racing(self) -> bool:
        return self._racing

    @property
    def on_asyncio(self) -> bool:
        return True

    @property
    def birth(self) -> Birth | None:
        return self._lines.births.get(self.task)

    def count(self, what: str) -> str:
        """``what``, with a number from its second use in this line on."""
        self._counts[what] += 1
        return what if self._counts[what] == 1 else f"{what}~{self._counts[what]}"

    def for_task(self, coroutine: Any) -> TaskLine:
        name = self.count(f"+{names.spell(getattr(coroutine, '__name__', 'task'))}")
        base = self._namespace.base
        prefix = names.shortened_prefix(base, f"{self.prefix}0.{name}.")
        return TaskLine(self._lines, prefix, self._namespace, racing=self._racing)

    # Steps.

    def check_owner(self) -> None:
        if current_key.get(None):
            raise UsageError("a tool cannot use ctx; take that step in the actor")
        if not self._runner.loop.in_slice():
            raise UsageError("ctx cannot be used from another thread; use it in an asyncio task")
        if self._namespace.base not in self._lines.bases:
            why = (
                "a task cannot use ctx after the actor, or its iteration of ctx.iterate, has ended"
            )
            self.log_once("#late", f"warning: {why}")
            raise UsageError(f"{why}; await the task before then")

    def next_key(self) -> str:
        self.check_owner()
        self.position += 1
        return self.key_at(0)

    def named_key(self, name: str) -> str:
        self.check_owner()
        return f"{self._namespace.base}0.{self._namespace.claim(name)}.1"

    @contextlib.contextmanager
    def scope(self, name: str) -> Iterator[None]:
        self.check_owner()
        base, path = self._namespace.base, f"{self._namespace.claim(name)}/"
        with self._entering(f"{base}0.{path}.", Namespace(base, path)):
            yield

    @contextlib.contextmanager
    def _entering(self, prefix: str, namespace: Namespace) -> Iterator[TaskLine]:
        line = TaskLine(self._lines, prefix, namespace, racing=self._racing)
        line.task = asyncio.current_task()
        _entered.set(line)
        try:
            yield line
        finally:
            _entered.set(self)  # Not a reset: a generator may end in another task than it began in.

    def _make_step(self, key: str, name: str, digest: int) -> Step:
        return TaskStep(self._runner, key, name, digest)

    def _goes_beyond(self, key: str) -> bool:
        """Tasks run in the log's order, so any step that none has asked for yet came later."""
        history, asked = self._state.history, self._runner.steps
        return any(each not in asked for each in chain(history.unfinished, history.recorded))

    def _patch_mark(self, name: str) -> str:
        return self.count(super()._patch_mark(name))  # Named steps do not move the position.

    async def look_up(self, id: str) -> Run:
        run: Run = await self._runner.errand(lambda b: Line(self._state, b).look_up(id))
        return run

    async def read_log(self, run: Run) -> list[Event]:
        log: list[Event] = await self._runner.errand(lambda b: Line(self._state, b).read_log(run))
        return log

    async def diverge(self, key: str, how: str) -> NoReturn:
        await self._make_step(key, "", 0).diverge(how)

    # Other lines.

    async def iteration(self, key: str, index: int, body: LineBody) -> Any:
        base, returned = f"{key}.i{index}.", False
        self._lines.bases.add(base)
        with self._entering(base, Namespace(base)) as line:
            try:
                result, returned = await body(line), True
                return result
            finally:  # The checkpoint hides the iteration's steps, so none may end after it.
                await asyncio.sleep(0)
                steps = self._runner.steps.items()
                tasks = [each.task for step, each in steps if step.startswith(base) and each.task]
                await self._lines.end(base, tasks, returned=returned)

    def is_alone_in(self, loop: str) -> bool:
        return self._runner.was_alone(loop) and not self.replaying

    @contextlib.contextmanager
    def looping(self, loop: str) -> Iterator[None]:
        with self._runner.watching(loop):
            yield

    async def gather(self, key: str, bodies: Sequence[LineBody]) -> list[Any]:
        tasks = self._start(key, bodies, racing=self._racing)
        await asyncio.gather(*tasks, return_exceptions=True)
        return [task.result() for task in tasks]

    async def race(self, key: str, bodies: Sequence[LineBody]) -> Any:
        tasks = self._start(key, bodies, racing=True)
        winners: list[Task] = []

        def decide(task: Task) -> None:
            if not winners:
                winners.append(task)
                for loser in tasks:
                    if not loser.cancelling():
                        loser.cancel()

        for task in tasks:
            task.add_done_callback(decide)
        await asyncio.gather(*tasks, return_exceptions=True)
        return winners[0].result()

    def _start(self, key: str, bodies: Sequence[LineBody], *, racing: bool) -> list[Task]:
        async def branch(body: LineBody, line: Line) -> Any:
            return await body(line)

        lines = [
            TaskLine(self._lines, f"{key}.{index}.", self._namespace, racing=racing)
            for index in range(len(bodies))
        ]
        return [
            self._lines.start(x, branch(body, x)) for body, x in zip(bodies, lines, strict=True)
        ]
