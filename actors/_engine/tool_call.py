"""One call of a tool: its intent, tries, timeout, reconciliation and outcome.

A call is a loop over ``CallState``, the fold of its events. Each pass does the one thing that the state
calls for, and notes what happened, so an attempt that starts after a crash enters the same loop at the
same place. In order of precedence:

1. A try of an at-most-once call has begun and has no outcome, so it may have had its effect. A person's
   answer or the ``reconcile`` hook says which, and with neither the run parks as ``in_doubt``.
2. The tries are used up, a person denied the call, or its result could not be stored, so it fails.
3. It needs an approval, so the run parks or its branch waits. The answer may correct its arguments.
4. It is tried. An at-most-once try records its intent first. An idempotent try records nothing until
   it ends, which halves its cost, unless the tool asks for its idempotency key.

A timeout cancels an async tool. Nothing can cancel a thread, so the supervisor is also told of the
deadline, and kills the process if the tool is still running shortly after it.
"""

from __future__ import annotations

import functools
import json
import math
from collections.abc import Awaitable, Callable, Sequence
from typing import Any

import trio
from msgspec.structs import replace

from actors import _values as values
from actors._api import schemas
from actors._api.approval import Approval
from actors._api.tool import Done, Tool, current_key
from actors._common import codec, crash_points, limits
from actors._common.errors import OutcomeUnknown, UsageError
from actors._common.failure import Failure, describe, sole, suggest_asyncio
from actors._common.text import storable
from actors._engine import raised
from actors._engine.arguments import Arguments
from actors._engine.call_state import CallState
from actors._engine.invoke import invoke, is_async
from actors._engine.line import Line
from actors._engine.mishaps import mishap_of
from actors._engine.step import Step
from actors._journal.core import details
from actors._journal.core.events import Event, Kind

_NOTHING: Any = object()


class _KeyNotRecorded(BaseException):
    """Ends a try of an idempotent tool that would get its key before the call is on disk."""


class _InDoubt(Exception):
    """Nobody can say whether a try had its effect. The message says why not."""


class ToolCall:
    """A tool with its arguments fixed. If given, ``digest`` overrides that of the arguments."""

    def __init__(
        self,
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
        self._tool = tool
        self._settings = tool._settings
        self._arguments = Arguments(tool, args, kwargs, digest)
        self._value = _NOTHING  # The result as replay would load it, if this attempt made it.

    async def run(self, line: Line, key: str) -> Any:
        """Take the call as the step ``key``, and return its result or raise its ``ToolError``."""
        name, arguments = self._settings.name, self._arguments
        step = line.step(key, name, arguments.digest, arguments.matches)
        event = await step.take(self.work)
        if event.kind == "step_failed":
            raise await self._error(step, event)
        if self._value is not _NOTHING:
            return self._value
        try:
            return values.load(event.value or b"", self._tool._returns)
        except UsageError as error:
            await step.diverge(
                f"the recorded result of {name} (step {key}) no longer fits its type: {error}"
            )

    async def _error(self, step: Step, event: Event) -> Exception:
        failed = details.Raised.of(event)
        if not failed.declared:
            return failed.failure.as_error()
        try:
            return raised.load(event.value or b"", self._settings.raises)
        except UsageError as error:
            await step.diverge(f"what {step.name} (step {step.key}) raised no longer fits: {error}")

    async def work(self, step: Step, prepare: Callable[[], Awaitable[None]] | None = None) -> Event:
        """Take the call on from its events so far, and return its outcome.

        ``prepare`` runs only if the tool is about to, and before the intent: a crash in it leaves
        no doubt.
        """
        settings = self._settings
        self._step = step
        self._state = state = CallState(step.events)
        self._on_record = bool(step.events)  # Whether the log shows that this call has begun.
        self._tried_here = False
        self._executing = False  # Whether the tool or its hook is being waited for.
        if state.arguments is not None:
            await self._adopt(state.arguments)
        outcome = None
        while outcome is None:
            if state.answer or (state.unknown and not settings.idempotent):
                outcome = await self._settle()
            elif (failure := state.failure) and state.exhausted(
                settings.retries, settings.idempotent
            ):
                outcome = self._failed(failure)
            elif denial := state.denial:
                outcome = self._failed(Failure("Denied", denial))
            elif flaw := self._tool._flaw:
                outcome = self._failed(Failure("UsageError", flaw, self._definition()))
            elif settings.approval and not state.verdict and state.needs_approval is not False:
                await self._get_approval()
            elif state.corrections:
                await self._correct(state.corrections)
            elif prepare:
                outcome, prepare = await self._prepare(prepare), None
            elif settings.queue is None:
                outcome = await self._try()
            else:
                async with step.place_in(settings.queue):
                    outcome = await self._try()
        step.report("failed" if outcome.kind == "step_failed" else "finished", settings.name)
        return outcome

    async def _adopt(self, recorded: bytes) -> None:
        try:
            self._arguments.adopt(recorded)
        except UsageError as error:
            await self._step.diverge(
                f"the recorded arguments of {self._label} no longer fit: {error}"
            )

    async def _prepare(self, prepare: Callable[[], Awaitable[None]]) -> Event | None:
        try:
            await self._step.perform(prepare)
        except Exception as error:
            return self._failed(describe(error))
        return None

    # Approval.

    async def _get_approval(self, problem: str = "") -> None:
        """It returns when the call's state has moved on, and otherwise parks the run."""
        step, state, approval = self._step, self._state, self._settings.approval
        when = approval.when if isinstance(approval, Approval) else None
        undecided = state.needs_approval is None
        if when and undecided and not await step.perform(lambda: self._is_needed(when)):
            return self._note(Event("approval_waived", step.key, step.name, step.digest))
        new = None if state.request else self._request(problem)
        if new:
            state.note(new)
        terms = details.ApprovalRequested.of(new or state.request or Event("approval_requested"))
        if not terms.waits:
            why = f"{self._label} needs approval. {terms.problem}".rstrip()
            await step.park("approval", why, new)
        self._on_record = True
        state.note(await step.await_approval(new, terms.deadline))

    async def _is_needed(self, when: Callable[..., Any]) -> bool:
        answer, error = await self._capture(when, abandon=True, timeout_s=limits.RECONCILE_S)
        if error is not None:
            self._step.warn(f"the when of {self._label} raised {describe(error)}, so it is asked")
        return bool(answer)  # With no answer, `_NOTHING` is true.

    def _request(self, problem: str) -> Event:
        approval = self._settings.approval
        own = self._tool._schema
        fields = schemas.of_fields(own()) if own else schemas.of_arguments(self._tool._function)
        terms = details.ApprovalRequested(fields, problem=problem)
        if isinstance(approval, Approval):
            deadline = approval._timeout_s and self._step.now() + approval._timeout_s
            # Silence must not approve the very arguments that a person has tried to change.
            on_timeout = "deny" if problem else approval.on_timeout
            terms = replace(terms, waits=True, deadline=deadline, on_timeout=on_timeout)
        return replace(self._with_arguments("approval_requested"), info=terms.json())

    async def _correct(self, corrections: bytes) -> None:
        try:
            self._arguments.correct(corrections)
            self._state.arguments, self._state.corrections = self._arguments.encode(), None
        except UsageError as error:
            await self._get_approval(storable(f"The corrected arguments do not fit: {error}"))

    # One try.

    async def _try(self) -> Event | None:
        """The call's outcome, or None if it is not over."""
        intent = None if self._settings.idempotent else self._with_arguments("step_started")
        return await self._step.perform(
            functools.partial(self._execute, intent),
            intent=intent,
            needs_thread=not (self._step.alone or is_async(self._tool._function)),
            approved=self._state.verdict is not None,
        )

    async def _execute(self, intent: Event | None) -> Event | None:
        step, settings = self._step, self._settings
        if intent is not None:
            self._state.note(intent)
            self._on_record = True
        elif not self._tried_here:
            step.announce(self._arguments.encode)
        self._tried_here = True
        step.report("started", settings.name)
        if crash_points.ARMED:
            step.reach("actor.before_tool")
        if settings.timeout is None:
            value, error = await self._capture(self._tool._function, settings.idempotent)
        else:
            with step.killed_after(settings.timeout + limits.TIMEOUT_GRACE_S, self._timed_out()):
                value, error = await self._capture(
                    self._tool._function, settings.idempotent, settings.timeout
                )
        if crash_points.ARMED:
            step.reach("actor.after_tool")
        if error is not None:
            step.free_place(mishap_of(sole(error)).wait_s)  # Before the pause between tries.
            return await self._raised(error)
        if value is _NOTHING:
            self._note(self._timed_out())
            return None
        return self._returned(value)

    async def _capture(
        self, function: Callable[..., Any], abandon: bool, timeout_s: float = math.inf
    ) -> tuple[Any, BaseException | None]:
        """What the function returned or raised; neither if it gave way at its timeout."""
        token, self._executing = current_key.set(self._idempotency_key), True
        try:
            host, (args, kwargs) = self._step.host, self._arguments.fresh()
            name = self._tool._settings.name if function is self._tool._function else ""
            call = functools.partial(host.stand_in(function, name), *args, **kwargs)
            return await invoke(
                call, _NOTHING, host, on_asyncio=self._step.asyncio_for(self._tool),
                abandon=abandon, alone=self._step.alone, timeout_s=timeout_s,
            ), None  # fmt: skip
        except BaseException as error:
            if isinstance(sole(error), trio.Cancelled):
                raise sole(error) from None
            return _NOTHING, error
        finally:
            self._executing = False
            current_key.reset(token)

    async def _raised(self, error: BaseException) -> Event | None:
        if isinstance(sole(error), _KeyNotRecorded):
            self._on_record = await self._step.record(self._with_arguments("step_keyed"))
            return None
        failure = suggest_asyncio(describe(error), "tool")
        cut_short = isinstance(sole(error), OutcomeUnknown) and not self._settings.idempotent
        if isinstance(sole(error), self._settings.raises) and not cut_short:
            return self._declared(sole(error), failure)
        if not cut_short and self._state.failures >= self._settings.retries:
            return self._failed(failure)
        retrying = replace(details.Retrying.from_failure(failure), cut_short=cut_short)
        self._note(self._step.event(retrying))
        if self._settings.idempotent or self._settings.reconcile:
            await trio.sleep(self._state.backoff_s())
        return None

    def _declared(self, error: BaseException, failure: Failure) -> Event:
        try:
            data, lost = raised.dump(error, self._settings.raises)
        except UsageError as why:
            text = f"{self._settings.name} raised {failure}, which cannot be recorded: {why}"
            return self._failed(Failure("UsageError", storable(text), failure.traceback))
        if lost:
            what = f"the {failure.type} of {self._label}"
            self._step.warn(f"{what} has lost {', '.join(lost)}, which cannot be stored")
        return self._step.event(replace(details.Raised.from_failure(failure), declared=True), data)

    def _returned(self, value: object) -> Event:
        try:
            return self._completed(*values.settle(value, self._tool._returns))
        except Exception as error:  # It ran and did not fail, so it is not retried.
            text = f"{self._settings.name} ran, but its result cannot be recorded: {error}"
            return self._failed(Failure("UsageError", storable(text), self._definition()))

    def _idempotency_key(self) -> str:
        """The key follows from the call's position, so the call is recorded before a tool sees it.

        An edit could otherwise move a call that was cut off, and it would go again under a new key.
        """
        if not self._on_record and self._executing:
            if not self._step.record_blocking(self._keyed_event):
                raise _KeyNotRecorded
            self._on_record = True
        return self._step.idempotency_key()

    def _keyed_event(self) -> Event | None:
        """A call that has been dropped is never made again, and so needs no record."""
        dropped = self._step.stopped or not self._executing
        return None if dropped else self._with_arguments("step_keyed")

    # A try whose outcome is unknown.

    async def _settle(self) -> Event | None:
        """The outcome of the last try, or None if it had no effect. It parks if nobody can tell."""
        if self._tried_here and self._settings.reconcile and self._step.has_leftovers():
            # The try may still have its effect after the hook has looked.
            await self._step.restart()
        try:
            return await self._step.settle(self._find_out)
        except _InDoubt as doubt:
            why = storable(str(doubt)).rstrip()
        event = self._step.event(
            details.InDoubt(why, schemas.of_type(self._tool._returns)), self._arguments.encode()
        )
        detail = f"{self._label} may or may not have taken effect. {why}".rstrip()
        await self._step.park("in_doubt", detail, event)

    async def _find_out(self) -> Event | None:
        if self._state.answer:
            return self._answered(self._state.answer)
        if self._state.abandoned:
            raise _InDoubt("Its host lost its lease, and if only frozen may yet finish the call.")
        if self._settings.reconcile is None:
            raise _InDoubt(f"It ended in {self._state.failure}" if self._state.failure else "")
        verdict: Any = _NOTHING
        error: BaseException | None = TimeoutError("it did not answer in time")
        async with self._step.thread_place():
            with trio.move_on_after(self._settings.timeout or limits.RECONCILE_S):
                verdict, error = await self._capture(self._settings.reconcile, abandon=True)
        if error is not None:
            failure = describe(error)
            raise _InDoubt(f"Its reconcile hook raised {failure}\n{failure.traceback}")
        if isinstance(verdict, Done):
            return self._returned(verdict.value)
        if verdict is not None:
            raise _InDoubt(f"Its reconcile hook returned {verdict!r}, not Done(value) or None.")
        self._note(Event("step_released", self._step.key, self._step.name, self._step.digest))
        return None

    def _answered(self, answer: Event) -> Event:
        if details.Resolved.of(answer).answer == "fail":
            return self._failed(Failure("Resolved", storable(codec.decode(answer.value or b""))))
        try:
            return self._completed(*values.settle_data(answer.value or b"", self._tool._returns))
        except UsageError as error:
            raise _InDoubt(f"The value given to resolve does not fit: {error}") from None

    # Events.

    def _completed(self, data: bytes, value: Any) -> Event:
        self._value = value
        if self._state.corrected:
            arguments = json.dumps(codec.jsonable(codec.decode(self._arguments.encode())))
            return self._step.event(details.Corrected(storable(arguments)), data)
        return self._step.completed(data)

    def _failed(self, failure: Failure) -> Event:
        return self._step.event(details.Failed.from_failure(failure))

    def _timed_out(self) -> Event:
        text = f"{self._settings.name} did not finish within {self._settings.timeout:g} s"
        return self._step.event(details.TimedOut("TimeoutError", text, self._definition(), True))

    def _with_arguments(self, kind: Kind) -> Event:
        try:
            arguments = self._arguments.encode()
        except UsageError as error:
            raise UsageError(f"the arguments of {self._settings.name}: {error}") from None
        return Event(kind, self._step.key, self._step.name, self._step.digest, arguments)

    def _note(self, event: Event) -> None:
        self._state.note(event)
        self._step.note(event)

    @property
    def _label(self) -> str:
        return f"{self._settings.name} (step {self._step.key})"

    def _definition(self) -> str:
        """Where the tool is defined, as a line of a traceback."""
        code = getattr(self._tool._function, "__code__", None)
        if code is None:
            return ""
        return storable(
            f'  File "{code.co_filename}", line {code.co_firstlineno}, in {code.co_name}\n'
        )


async def map_calls(line: Line, key: str, calls: Sequence[ToolCall], limit: int) -> list[Any]:
    """``ctx.map``: ``limit`` branches take the calls in order, each under the key of its index.

    It gives each call's result, or else its exception.
    """
    results: list[Any] = [None] * len(calls)
    todo = enumerate(calls)

    async def work(worker: Line) -> None:
        for index, call in todo:
            try:
                results[index] = await call.run(worker, f"{key}.{index}")
            except Exception as error:
                results[index] = error

    await line.gather(key, [work] * min(limit, len(calls)))
    return results
