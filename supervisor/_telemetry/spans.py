"""The spans that a run's events close. No I/O, clock or randomness.

A replay writes no events, so it makes no spans; and ids are hashes of what the log holds, so any
supervisor derives the same ones. Inputs, results and error messages never enter a span.
"""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import msgspec

from actors._journal.core import budget, details
from actors._journal.core.events import OUTCOMES, TERMINAL, Event, Kind, Meter, Run
from supervisor._views import notes

Attributes = dict[str, Any]

ROOT = 1  # The seq that names a run's own span.

_ENDS_TRY = OUTCOMES | {details.Retrying.kind, details.TimedOut.kind}
_ENDS_ATTEMPT = TERMINAL | {details.AttemptEnded.kind, details.Parked.kind, details.Suspended.kind}
_ENDS = {"failed": "RunFailed", "cancelled": "RunCancelled"}  # Of a child run that is a tool.
# Where the conventions name a provider otherwise than the price list does.
_PROVIDERS = {"aws": "aws.bedrock", "google": "gcp.vertex_ai", "azure": "azure.ai.openai"}
_FROM_OUTSIDE: frozenset[Kind] = frozenset(
    {"message", "reply", "cancel_requested", "interrupt_requested", "budget_set", "code_moved"}
)
# No call starts at these: a call takes its idempotency key, or emits, when it is already under way.
_BEGIN_NOTHING: frozenset[Kind] = frozenset({
    "step_keyed", "approvals_withdrawn", "outcome_unseen", "timers_fired", "steps_open", "emitted",
    "published",
})  # fmt: skip


class Span(NamedTuple):
    name: str
    trace: int
    id: int
    parent: int | None
    start: float
    end: float
    attributes: Attributes
    link: tuple[int, int] | None = None  # The trace and span of the run's parent.


class Begun(msgspec.Struct, array_like=True):
    """A call whose start is in the log. Only a model call has a reserve."""

    seq: int
    time: float
    name: str
    reserve: Meter | None = None


class ExportState(msgspec.Struct, omit_defaults=True):
    """How far a run has been exported, and what its later spans need of the events so far."""

    seq: int = 0
    time: float = 0.0  # Of the actor's latest event.
    attempt: int = 0
    attempt_at: float | None = None  # None between attempts.
    calls: dict[str, Begun] = {}
    agent: bool = False
    model: str = ""  # As the latest request named it.
    provider: str = "anthropic"
    call_ids: dict[str, str] = {}  # By step, the model's ids of the calls that have no outcome yet.
    turn: tuple[str, float] = ("", 0.0)  # The model's latest reply, on which tool calls follow.
    asked: list[str] = []  # The tools that a framework's latest reply called, until each has ended.


def trace_id(run: Run) -> int:
    return _hash(f"trace/{run.nonce}", 16)


def span_id(run: Run, seq: int) -> int:
    return _hash(f"span/{run.nonce}/{seq}", 8)


def _hash(text: str, size: int) -> int:
    return int.from_bytes(hashlib.sha256(text.encode()).digest()[:size]) or 1


class Tracer:
    def __init__(
        self,
        run: Run,
        parent: Run | None,
        place: ExportState,
        reply_of: Callable[[int], dict[str, Any]],
    ) -> None:
        """``reply_of`` gives the model's reply that is stored at a seq."""
        self.place = msgspec.structs.replace(
            place, calls=dict(place.calls), call_ids=dict(place.call_ids), asked=list(place.asked)
        )
        self._run, self._parent, self._reply_of = run, parent, reply_of
        self._trace, self._root = trace_id(run), span_id(run, ROOT)
        self._common = {"perdure.run.id": run.id, "perdure.actor": run.actor}
        if run.user:
            self._common["perdure.user"] = run.user

    def take(self, events: Iterable[Event]) -> Iterator[Span]:
        place = self.place
        for event in events:
            place.agent = place.agent or (bool(event.step) and event.name.startswith("agent."))
            if event.kind == details.AttemptStarted.kind:
                place.attempt = details.AttemptStarted.of(event).attempt
                place.attempt_at = event.time
            elif event.kind == "step_started":
                place.calls[event.step] = Begun(event.seq, event.time, event.name)
            elif event.kind == details.ModelStarted.kind:
                reserve = details.ModelStarted.of(event).reserve
                place.calls[event.step] = Begun(event.seq, event.time, event.name, reserve)
            elif event.kind in _ENDS_TRY:
                yield from self._step(event)
                if event.kind in OUTCOMES:
                    place.call_ids.pop(event.step, None)
                    if event.name in place.asked:
                        place.asked.remove(event.name)
            elif event.kind in _ENDS_ATTEMPT and place.attempt_at is not None:
                yield from self._attempt(event, place.attempt_at)
            if event.kind in TERMINAL:
                yield self._whole(event)
            place.seq = event.seq
            if event.kind not in _FROM_OUTSIDE and event.kind not in _BEGIN_NOTHING:
                place.time = event.time

    def _step(self, event: Event) -> Iterator[Span]:
        place, begun = self.place, self.place.calls.pop(event.step, None)
        if not begun and event.name.startswith(("ctx.", "agent.")):
            return
        more: Attributes = {"perdure.step": event.step}
        completed = event.kind in (details.Completed.kind, details.Checkpoint.kind)
        if notes.is_cancelled(event):  # The code chose that, so it is no error.
            more["perdure.cancelled"] = True
        elif not completed:
            more["error.type"] = details.Failed.of(event).type
        elif event.step in place.call_ids and (end := details.Awaited.of(event).status) in _ENDS:
            more["error.type"] = _ENDS[end]
        if begun and begun.reserve is not None:
            if called := notes.model_reply(event):
                more |= self._called(event, called)
            elif completed:
                more |= self._reply(event)
            elif details.Billed.of(event).cut_off:
                more |= _reserved(begun.reserve)
            yield self._chat(begun, event.time, more)
        elif begun:
            yield self._tool(begun, event.time, more)
        else:  # The log holds no start for it, so take the event that it most likely followed.
            start = place.time
            if event.step.rpartition(".")[0] == place.turn[0] != "" or event.name in place.asked:
                start = max(place.turn[1], place.attempt_at or 0)
            # The name of a call that could not be made is the model's own text.
            name = "invalid" if more.get("error.type") == "InvalidCall" else event.name
            more["perdure.start_estimated"] = True
            yield self._tool(Begun(event.seq, start, name), event.time, more)

    def _reply(self, event: Event) -> Attributes:
        reply, usage = self._reply_of(event.seq), details.Billed.of(event).usage
        place, answered_by = self.place, reply.get("model") or ""
        place.model = reply.get("request_model") or answered_by
        listed = reply.get("provider", "anthropic") or place.provider
        place.provider = _PROVIDERS.get(listed, listed)
        place.turn = (event.step, event.time)
        if reply["stop_reason"] == "tool_use":
            ids = [block["id"] for block in reply["content"] if block["type"] == "tool_use"]
            place.call_ids |= {f"{event.step}.{index}": id for index, id in enumerate(ids)}
        found = _usage(usage) | {"gen_ai.response.finish_reasons": [reply["stop_reason"]]}
        return found | ({"gen_ai.response.model": answered_by} if answered_by else {})

    def _called(self, event: Event, called: details.ModelCalled) -> Attributes:
        """Of ``ctx.model_call``, whose value is in a format that only its caller knows."""
        place, listed = self.place, called.provider or ""
        provider = _PROVIDERS.get(listed, listed)
        if called.shown:
            place.agent, place.provider = True, provider
            place.turn, place.asked = ("", event.time), [name for name, _ in called.shown.calls]
        agent = {"gen_ai.agent.name": called.shown.agent} if called.shown else {}
        return _usage(called.usage) | _given(_model(called.model, provider) | agent)

    def _chat(self, begun: Begun, end: float, more: Attributes) -> Span:
        more |= {"gen_ai.operation.name": "chat"}
        if begun.name != notes.MODEL_CALL:  # Each of those may be to another model than the last.
            more |= _given(_model(self.place.model, self.place.provider))
        name = f"chat {more.get('gen_ai.request.model', '')}".strip()
        return self._span(name, begun.seq, begun.time, end, more)

    def _tool(self, begun: Begun, end: float, more: Attributes) -> Span:
        more |= {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": begun.name}
        if id := self.place.call_ids.get(more["perdure.step"]):
            more["gen_ai.tool.call.id"] = id
        return self._span(f"execute_tool {begun.name}", begun.seq, begun.time, end, more)

    def _attempt(self, event: Event, start: float) -> Iterator[Span]:
        place = self.place
        ended = details.AttemptEnded.of(event) if event.kind == details.AttemptEnded.kind else None
        end = start + ended.ran_s if ended else event.time  # A death may be recorded much later.
        for step, begun in place.calls.items():
            cut: Attributes = {"perdure.step": step, "error.type": "interrupted"}
            if begun.reserve is None:
                yield self._tool(begun, end, cut)
            else:
                yield self._chat(begun, end, cut | _reserved(begun.reserve))
        more: Attributes = {"perdure.attempt.end": event.kind.removeprefix("run_")}
        if ended:
            crashed = ended.cause != "drained" or place.calls
            more["perdure.attempt.end"] = "crashed" if crashed else "drained"
            if crashed:
                more |= {"error.type": "crash", "perdure.cause": ended.cause}
        elif event.kind == details.Parked.kind:
            more["perdure.reason"] = details.Parked.of(event).reason
        place.calls, place.attempt_at = {}, None
        yield self._span("attempt", event.seq, start, end, more)

    def _whole(self, event: Event) -> Span:
        run, parent = self._run, self._parent
        operation = "invoke_agent" if self.place.agent else "invoke_workflow"
        more = {"gen_ai.operation.name": operation, "perdure.run.status": run.status}
        if self.place.agent:
            more |= {"gen_ai.agent.name": run.actor} | _given(_model("", self.place.provider))
            more |= _usage(run.usage)
        else:
            more["gen_ai.workflow.name"] = run.actor
        if event.kind == details.RunFailure.kind:
            more["error.type"] = details.RunFailure.of(event).type
        span = self._span(f"{operation} {run.actor}", ROOT, run.created, event.time, more)
        link = (trace_id(parent), span_id(parent, ROOT)) if parent else None
        return span._replace(parent=None, link=link)

    def _span(self, name: str, seq: int, start: float, end: float, more: Attributes) -> Span:
        attributes = self._common | {"perdure.attempt": self.place.attempt} | more
        id = span_id(self._run, seq)
        return Span(name, self._trace, id, self._root, start, max(start, end), attributes)


def _model(model: str, provider: str) -> Attributes:
    return {"gen_ai.request.model": model, "gen_ai.provider.name": provider}


def _given(attributes: Attributes) -> Attributes:
    return {name: value for name, value in attributes.items() if value}


def _usage(meter: Meter) -> Attributes:
    """By the conventions, input includes what was read from the cache and written to it."""
    usage = budget.present(meter)
    read, written = usage["cache_read_tokens"], usage["cache_write_tokens"]
    found = {
        "gen_ai.usage.input_tokens": usage["input_tokens"] + read + written,
        "gen_ai.usage.output_tokens": usage["output_tokens"],
        "gen_ai.usage.cache_read.input_tokens": read,
        "gen_ai.usage.cache_creation.input_tokens": written,
    }
    return found if usage["cost_usd"] is None else found | {"perdure.cost_usd": usage["cost_usd"]}


def _reserved(reserve: Meter) -> Attributes:
    found: Attributes = {"perdure.cut_off": True, "perdure.reserved_tokens": int(reserve["tokens"])}
    return found | ({"perdure.cost_usd": reserve["cost_usd"]} if "cost_usd" in reserve else {})
