"""One call of a tool: its intent, tries, timeout, reconciliation and outcome."""

from __future__ import annotations

import functools
import math
import os
from collections.abc import Awaitable, Callable
from typing import Any

import trio
from msgspec.structs import replace

from actors import _values as values
from actors._api.tool import Done, Tool, current_key
from actors._common import codec, crash_points, limits
from actors._common.errors import OutcomeUnknown, UsageError
from actors._common.failure import Failure, describe, sole
from actors._common.hash import sha256
from actors._common.text import storable
from actors._engine import leftovers, threads
from actors._engine.arguments import Arguments
from actors._engine.branches import Branch
from actors._engine.call_state import Tries
from actors._engine.engine import Engine, failure_info, failure_of
from actors._engine.invoke import invoke, is_async
from actors._journal.core.events import Event, info
from actors._protocol.messages import Deadline

_NOTHING: Any = object()


class _KeyNotRecorded(BaseException):
    """Ends a try of an idempotent tool that would get its key before the call is on disk."""


class Call:
    def __init__(
        self,
        engine: Engine,
        tool: Tool[..., Any],
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        digest: int | None = None,
    ) -> None:
        if not isinstance(tool, Tool):
            if hasattr(tool, "cr_frame"):
                tool.close()
            raise UsageError(
                f"expected a tool and found {tool!r}; mark the function with @tool, "
                "and pass it uncalled: ctx.call(fetch, url)"
            )
        self._engine = engine
        self._tool = tool
        self._settings = tool._settings
        self._arguments = Arguments(tool, args, kwargs, digest)
        self._digest = self._arguments.digest
        self._value = _NOTHING

    async def run(self, branch: Branch, key: str) -> Any:
        name = self._settings.name
        recorded = self._engine.history.digest_of(key)
        if recorded is not None and self._arguments.matches(recorded):
            self._digest = recorded
        perform = functools.partial(self.perform, branch, key)
        event = await self._engine.step(branch, key, name, self._digest, perform)
        if event.kind == "step_failed":
            raise failure_of(event).as_error()
        if self._value is not _NOTHING:
            return self._value
        try:
            return values.load(event.value or b"", self._tool._returns)
        except UsageError as error:
            how = f"the recorded result of {name} (step {key}) no longer fits its type: {error}"
            await self._engine.diverge(branch, key, how)

    async def perform(
        self,
        branch: Branch,
        key: str,
        events: list[Event],
        prepare: Callable[[], Awaitable[None]] | None = None,
    ) -> None:
        """Take the call on from its events so far, until its outcome is on its way to the journal.

        ``prepare`` runs only if the tool is about to, and before the intent: a crash in it leaves
        no doubt.
        """
        engine, settings = self._engine, self._settings
        self._branch, self._key = branch, key
        self._tries = tries = Tries(events)
        self._on_record = bool(events)  # Whether the log shows that this call has begun.
        self._tried_here = False
        self._executing = False  # Whether the tool or its hook is being waited for.
        if tries.arguments is not None:
            try:
                self._arguments.adopt(tries.arguments)
            except UsageError as error:
                how = f"the recorded arguments of {settings.name} (step {key}) no longer fit"
                await engine.diverge(branch, key, f"{how}: {error}")
        outcome = None
        while outcome is None:
            if tries.answer or (tries.unknown and not settings.idempotent):
                await engine.turns.wait_replayed(self._branch, settling=True)
                if self._tried_here and settings.reconcile and leftovers.any_running():
                    engine.restart()  # The try may still have its effect after the hook has looked.
                    await engine.freeze(branch)
                with engine.flight(protected=True):
                    outcome = self._answered(tries.answer) if tries.answer else await self._settle()
                if outcome is None and tries.unknown:
                    await engine.freeze(self._branch)
            elif tries.last_failure and tries.exhausted(settings.retries, settings.idempotent):
                await engine.turns.wait_replayed(self._branch)
                outcome = self._failed(failure_of(tries.last_failure))
            elif denial := tries.denial:
                await engine.turns.wait_replayed(self._branch)
                outcome = self._failed(Failure("Denied", denial))
            elif flaw := self._tool._flaw:
                await engine.turns.wait_replayed(self._branch)
                outcome = self._failed(Failure("UsageError", flaw, self._definition()))
            elif settings.approval and not tries.verdict:
                await self._ask_approval()
            elif prepare:
                outcome, prepare = await self._prepared(prepare), None
            else:
                if not engine.turns.is_open(branch):
                    await engine.turns.wait_open(branch)
                if tries.verdict and branch.racing:
                    await engine.yield_to_overdue_rivals(branch)
                if branch is engine.root or is_async(self._tool._function):
                    outcome = await self._try()
                else:  # The wait for a thread comes before the intent and the timeout's clock.
                    async with threads.place():
                        outcome = await self._try()
        engine.conclude(outcome)
        engine.notify("failed" if outcome.info else "finished", settings.name, self._key)

    async def _prepared(self, prepare: Callable[[], Awaitable[None]]) -> Event | None:
        await self._engine.turns.wait_open(self._branch)
        try:
            with self._engine.flight(protected=False):
                await prepare()
        except Exception as error:
            return self._failed(describe(error))
        return None

    async def _ask_approval(self) -> None:
        await self._engine.turns.wait_caught_up(self._branch)
        if not self._tries.asked:
            self._note(self._event("approval_requested", self._arguments.encode()))
        self._engine.park("approval", f"{self._settings.name} (step {self._key}) needs approval.")
        await self._engine.freeze(self._branch)

    async def _try(self) -> Event | None:
        if not self._engine.turns.is_open(self._branch):
            await self._engine.turns.wait_open(self._branch)
        with self._engine.flight(protected=not self._settings.idempotent):
            if not self._settings.idempotent and not await self._declare_intent():
                return None
            self._tried_here = True
            return await self._execute()

    async def _execute(self) -> Event | None:
        self._engine.notify("started", self._settings.name, self._key)
        if crash_points.ARMED:
            self._reach("actor.before_tool")
        if self._settings.timeout is None:
            value, error = await self._capture(self._tool._function, self._settings.idempotent)
        else:
            value, error = await self._timed(self._settings.timeout)
        if crash_points.ARMED:
            self._reach("actor.after_tool")
        if error is not None and isinstance(sole(error), _KeyNotRecorded):
            await self._record_key()
            return None
        if error is not None:
            return await self._raised(error)
        if value is _NOTHING:
            self._note(self._timeout_event())
            return None
        return self._returned(value)

    async def _declare_intent(self) -> bool:
        if crash_points.ARMED:
            self._reach("actor.before_intent")
        try:
            intent = self._event("step_started", self._arguments.encode())
        except UsageError as error:
            raise UsageError(f"the arguments of {self._settings.name}: {error}") from None
        if stored := await self._engine.record(self._branch, intent):
            self._tries.note(intent)
            self._on_record = True
        return stored

    async def _timed(self, timeout_s: float) -> tuple[Any, BaseException | None]:
        """What the tool returned or raised; neither if it gave way at its timeout."""
        tell, abandon = self._engine.supervisor.tell, self._settings.idempotent
        event = self._timeout_event()
        tell(Deadline(event, timeout_s + limits.TIMEOUT_GRACE_S))
        try:
            return await self._capture(self._tool._function, abandon, timeout_s)
        finally:
            tell(Deadline(event, None))

    async def _capture(
        self, function: Callable[..., Any], abandon: bool, timeout_s: float = math.inf
    ) -> tuple[Any, BaseException | None]:
        token, self._executing = current_key.set(self._idempotency_key), True
        try:
            args, kwargs = self._arguments.fresh()
            call = functools.partial(function, *args, **kwargs)
            return await invoke(
                call, _NOTHING, on_asyncio=self._settings.asyncio, abandon=abandon,
                alone=self._branch is self._engine.root, timeout_s=timeout_s,
            ), None  # fmt: skip
        except BaseException as error:
            if isinstance(sole(error), trio.Cancelled):
                raise sole(error) from None
            return _NOTHING, error
        finally:
            self._executing = False
            current_key.reset(token)

    async def _raised(self, error: BaseException) -> Event | None:
        failure = _explained(describe(error))
        cut_short = isinstance(sole(error), OutcomeUnknown) and not self._settings.idempotent
        if not cut_short and self._tries.failures >= self._settings.retries:
            return self._failed(failure)
        self._note(self._event("step_retrying", None, failure_info(failure, cut_short=cut_short)))
        if self._settings.idempotent or self._settings.reconcile:
            await trio.sleep(self._tries.backoff_s())
        return None

    def _returned(self, value: object) -> Event:
        try:
            return self._completed(*values.settle(value, self._tool._returns))
        except Exception as error:  # It ran and did not fail, so it is not retried.
            text = f"{self._settings.name} ran, but its result cannot be recorded: {error}"
            return self._failed(Failure("UsageError", storable(text), self._definition()))

    async def _settle(self) -> Event | None:
        """Learn whether the effect happened, or park the run."""
        if self._tries.abandoned:
            return self._doubt(
                "Its host lost its lease, and if only frozen may yet finish the call."
            )
        if self._settings.reconcile is None:
            last = self._tries.last_failure
            return self._doubt(f"It ended in {failure_of(last)}" if last else "")
        verdict: Any = _NOTHING
        error: BaseException | None = TimeoutError("it did not answer in time")
        async with threads.place():
            with trio.move_on_after(self._settings.timeout or limits.RECONCILE_S):
                verdict, error = await self._capture(self._settings.reconcile, abandon=True)
        if error is not None:
            failure = describe(error)
            return self._doubt(f"Its reconcile hook raised {failure}\n{failure.traceback}")
        if isinstance(verdict, Done):
            return self._returned(verdict.value)
        if verdict is not None:
            return self._doubt(f"Its reconcile hook returned {verdict!r}, not Done(value) or None.")
        self._note(self._event("step_released"))
        return None

    def _answered(self, answer: Event) -> Event | None:
        if answer.details()["answer"] == "fail":
            return self._failed(Failure("Resolved", storable(codec.decode(answer.value or b""))))
        try:
            return self._completed(*values.settle_data(answer.value or b"", self._tool._returns))
        except UsageError as error:
            return self._doubt(f"The value given to resolve does not fit: {error}")

    def _doubt(self, why: str) -> Event | None:
        why = storable(why).rstrip()
        self._note(self._event("step_in_doubt", self._arguments.encode(), info(why=why)))
        what = f"{self._settings.name} (step {self._key}) may or may not have taken effect."
        self._engine.park("in_doubt", f"{what} {why}".rstrip())
        return None

    def _completed(self, data: bytes, value: Any) -> Event:
        self._value = value
        return self._event("step_completed", data)

    def _failed(self, failure: Failure) -> Event:
        return self._event("step_failed", None, failure_info(failure))

    def _timeout_event(self) -> Event:
        text = f"{self._settings.name} did not finish within {self._settings.timeout:g} s"
        failure = Failure("TimeoutError", text, self._definition())
        return self._event("step_timed_out", None, failure_info(failure, cut_short=True))

    def _event(self, kind: str, value: bytes | None = None, details: str | None = None) -> Event:
        return Event(kind, self._key, self._settings.name, self._digest, value, details)

    def _note(self, event: Event) -> None:
        self._tries.note(event)
        self._engine.note(event)

    def _owes_record(self) -> bool:
        """A call that has been dropped is never made again, and a forked process cannot record."""
        dropped = self._branch.stopped or not self._executing
        return not (self._on_record or dropped) and os.getpid() == self._engine.pid

    async def _record_key(self) -> None:
        await self._engine.record(self._branch, self._keyed_event())
        self._on_record = True

    async def _record_key_if_owed(self) -> None:
        if self._owes_record():
            await self._record_key()

    def _keyed_event(self) -> Event:
        return self._event("step_keyed", self._arguments.encode())

    def _idempotency_key(self) -> str:
        """The key follows from the call's position, so the call is recorded before a tool sees it.

        An edit could otherwise move a call that was cut off, and it would go again under a new key.
        """
        if self._owes_record():
            if (
                not trio.lowlevel.in_trio_run()
                or trio.lowlevel.current_trio_token() is not self._engine.token
            ):
                threads.run_in_event_loop(self._engine.token, self._record_key_if_owed)
            elif self._engine.record_now(self._keyed_event()):
                self._on_record = True
            else:
                raise _KeyNotRecorded
        return sha256(f"{self._engine.run.nonce}/{self._key}".encode()).hex()[:32]

    def _definition(self) -> str:
        code = getattr(self._tool._function, "__code__", None)
        if code is None:
            return ""
        return storable(
            f'  File "{code.co_filename}", line {code.co_firstlineno}, in {code.co_name}\n'
        )

    def _reach(self, point: str) -> None:
        self._engine.reach(point, self._key, self._settings.name)


def _explained(failure: Failure) -> Failure:
    signs = ("no running event loop", "no current event loop", "trio.run received unrecognized")
    if any(sign in failure.message for sign in signs):
        return replace(failure, message=f"{failure.message} (use @tool(asyncio=True) for asyncio)")
    return failure
