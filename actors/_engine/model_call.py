"""``ctx.model_call``: any function that calls a model, as a step that the budget pays for."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

import trio

from actors import _values as values
from actors._api.submission import check_queue
from actors._api.tool import current_key
from actors._billing.amounts import Price, Usage
from actors._billing.prices import LEAST_OUTPUT, Prices, Terms
from actors._common import codec, crash_points
from actors._common.backoff import doubling_s
from actors._common.errors import UsageError
from actors._common.failure import describe, sole
from actors._common.redaction import redact
from actors._common.text import check_name
from actors._engine.invoke import invoke
from actors._engine.line import Line
from actors._engine.mishaps import mishap_of
from actors._engine.step import Step
from actors._journal.core import details
from actors._journal.core.budget import CostBound
from actors._journal.core.events import Event

NAME = "ctx.model_call"
_USUAL_TERMS = Terms(cached_for="5m")

_step: ContextVar[Step] = ContextVar("model_call")


def report_text(text: str) -> None:
    """Inside a model call's function: pass on a piece of the reply as it is written."""
    if step := _step.get(None):
        step.report_text(text)


@dataclass(frozen=True)
class ModelCall:
    """The fields before ``retries`` are the arguments of ``ctx.model_call``; adapters set the rest."""

    fn: Callable[[int], Any]
    model: str
    max_input_tokens: int
    max_tokens: int
    usage: Callable[[Any], Usage]
    returns: Any = Any
    provider: str | None = None
    price: Price | None = None
    queue: str | None = None
    retries: int = 0  # Further calls after a passing failure, in place of an SDK's unseen ones.
    terms: Terms = _USUAL_TERMS  # What the request asks for. The reply has the last word.
    shown: Callable[[Any], details.Exchange] | None = None  # What people see of a result.
    # A framework catches its errors by type. The first gives plain data, or None for a `ToolError`.
    dump_error: Callable[[BaseException], Any] = lambda _: None
    load_error: Callable[[Any], BaseException] = Exception

    def __post_init__(self) -> None:
        check_name("model", self.model)
        if self.queue is not None:
            check_queue(self.queue)
        for name, least in (("max_input_tokens", 0), ("max_tokens", 1)):
            if not isinstance(count := getattr(self, name), int) or count < least:
                raise UsageError(f"{name} must be a whole number from {least}, not {count!r}")
        if not callable(self.usage):
            raise UsageError(f"usage must be a function of the result, not {self.usage!r}")
        if not isinstance(self.price, Price | None):
            raise UsageError(f"price must be a Price, not {self.price!r}")

    async def run(self, line: Line, key: str) -> Any:
        """The request is not digested, since it may hold times and ids that no replay repeats."""
        values.check(self.returns)
        line.announce_calls()
        for tries in itertools.count(1):
            step = line.step(line.named_key(key), NAME)
            if (
                event := await step.take(functools.partial(self._work, tries))
            ).kind != "step_failed":
                break
            if (wait_s := (failed := details.ModelFailed.of(event)).wait_s) is None:
                error = failed.failure.as_error()
                raise self.load_error(codec.decode(event.value)) if event.value else error
            wait = line.step(line.named_key(f"{key}-wait"), "ctx.sleep")
            await wait.take(functools.partial(Step.sleep, span_s=wait_s))
        try:
            return values.load(event.value or b"", self.returns)
        except UsageError as error:
            await step.diverge(f"the recorded reply (step {step.key}) no longer fits: {error}")

    @functools.cached_property
    def _prices(self) -> Prices:
        return Prices(self.model, self.price, self.provider)

    def _quote(self) -> CostBound:
        least = min(self.max_tokens, LEAST_OUTPUT)
        return self._prices.quote(self.max_input_tokens, least, self.max_tokens, 0, self.terms)

    async def _work(self, tries: int, step: Step) -> Event | None:
        call = functools.partial(self._call, tries, step)
        async with step.place_in(self.queue):
            return await step.perform_billed(self._quote, call, unless_mail=False)

    async def _call(self, tries: int, step: Step, granted: int) -> Event | None:
        if crash_points.ARMED:
            step.reach("actor.before_tool")
        step.report("started", self.model)
        outcome = None
        with step.interruptible(by_cancel=True), step.cut_if_cancelled():
            try:
                outcome = self._replied(step, await self._invoke(step, granted), granted)
            except BaseException as error:
                if isinstance(sole(error), trio.Cancelled):
                    raise
                outcome = self._failed(tries, step, sole(error))
        if crash_points.ARMED:
            step.reach("actor.after_tool")
        step.report(
            "finished" if outcome and outcome.kind != "step_failed" else "failed", self.model
        )
        return outcome

    async def _invoke(self, step: Step, granted: int) -> Any:
        key, own = current_key.set(step.idempotency_key), _step.set(step)
        try:
            return await invoke(
                functools.partial(step.host.model_function(self.fn), granted), None, step.host,
                on_asyncio=step.asyncio_for(None), abandon=True, alone=False, timeout_s=math.inf,
            )  # fmt: skip
        finally:
            current_key.reset(key)
            _step.reset(own)

    def _replied(self, step: Step, result: Any, granted: int) -> Event:
        if not isinstance(used := self.usage(result), Usage):
            raise UsageError(f"usage must return an actors.agent.Usage, not {used!r}")
        try:
            data, _ = values.settle(result, self.returns)
        except UsageError as error:
            raise UsageError(f"the model replied, but that cannot be recorded: {error}") from None
        # No reply is free, so a server that counts nothing has only failed to say.
        meter = self._prices.bill_usage(used, self.terms)
        meter = meter or {"calls": 1, **self._quote().reserve(granted)}
        shown = self.shown(result) if self.shown else None
        shrunk = granted < self.max_tokens
        return step.event(
            details.ModelCalled(meter, shrunk, self.model, self.provider, shown), data
        )

    def _failed(self, tries: int, step: Step, error: BaseException) -> Event:
        """The choice to try again is recorded, so that no edit of ``retries`` changes a replay."""
        failure, kept, mishap = describe(error), self.dump_error(error), mishap_of(error)
        step.free_place(mishap.wait_s)
        wait_s = mishap.wait_s or doubling_s(tries, 0.5, 60)
        again = mishap.passes and tries <= self.retries
        said = details.ModelFailed(
            failure.type, redact(failure.message), failure.traceback,
            "wait" if again else "person", mishap.may_be_billed, wait_s if again else None,
        )  # fmt: skip
        return step.event(said, None if kept is None else codec.encode(kept))
