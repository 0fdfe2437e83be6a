"""A run's uses of ``ctx.model_call``, and the tool steps that follow them, as messages. No I/O."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from actors._journal.core import budget, details
from actors._journal.core.events import OUTCOMES, Event, Meter
from supervisor._dashboard import text
from supervisor._dashboard.parameters import Json
from supervisor._views import notes

CHARS = 20_000
_CUT_OFF = "The process ended before the reply was recorded. The most that it can cost is counted."
_CANCELS = {
    "cancel_requested": "A cancel was requested.",
    "run_cancelled": "The run was cancelled.",
}


class Exchanges:
    """``messages`` holds each with the seq of its event. Events up to ``copied`` cost nothing."""

    def __init__(self, copied: int) -> None:
        self.messages: list[tuple[int, Json]] = []
        self._copied = copied
        self._reserves: dict[str, Meter] = {}  # Of the model calls in flight.
        self._arguments: dict[str, str] = {}  # Of the steps whose call no reply shows.
        self._called: set[str] = set()

    def watch(self, events: Iterable[Event]) -> Iterator[Event]:
        """Take in each event as it passes."""
        for event in events:
            self.messages += [(event.seq, each) for each in self._messages(event)]
            yield event

    def _messages(self, event: Event) -> Iterator[Json]:
        if event.kind == details.AttemptStarted.kind:
            for reserve in self._reserves.values():
                yield self.assistant(event, [_part("error", "cut off", _CUT_OFF)], reserve)
            self._reserves = {}
        elif event.kind in _CANCELS:
            yield {"role": "run", "parts": [_part("text", "text", _CANCELS[event.kind])]}
        elif event.name == notes.MODEL_CALL:
            yield from self._of_model(event)
        elif self.messages and event.step and not event.name.startswith(("ctx.", "agent.")):
            yield from self._of_tool(event)

    def _of_model(self, event: Event) -> Iterator[Json]:
        if event.kind == details.ModelStarted.kind:
            self._reserves[event.step] = details.ModelStarted.of(event).reserve
        elif reply := notes.model_reply(event):
            self._reserves.pop(event.step, None)
            shown = reply.shown or details.Exchange()
            if shown.prompt:
                yield {
                    "role": "user",
                    "parts": [_part("text", "text", text.clip(shown.prompt, CHARS))],
                }
            parts = [_part("text", "text", text.clip(shown.text, CHARS))] if shown.text else []
            parts += [
                _part("call", name, text.readable(given, CHARS)) for name, given in shown.calls
            ]
            if reply.shown is None:
                parts.append(_part("raw", "reply", text.stored(event.value, CHARS)))
            self._called.update(name for name, _ in shown.calls)
            yield self.assistant(event, parts, reply.usage, shown.agent, reply.model)
        elif event.kind == details.Failed.kind:
            reserve = self._reserves.pop(event.step, {})
            billed = reserve if details.Billed.of(event).cut_off else {}
            yield self.assistant(event, [failure(event, "model call")], billed)

    def assistant(self, event: Event, parts: list[Json], meter: Meter, *names: str) -> Json:
        """The model's message at an event, with what it cost."""
        copied, usage = event.seq <= self._copied, budget.present(meter)
        bill = {key: usage[key] for key in ("tokens", "cost_usd")}
        return {
            "role": "assistant",
            "parts": parts,
            "about": [*filter(None, names), *["copied"] * copied],
            "bill": bill if meter and not copied else None,
        }

    def _of_tool(self, event: Event) -> Iterator[Json]:
        if event.kind in ("step_started", "step_keyed") and event.name not in self._called:
            self._arguments[event.step] = text.stored(event.value, CHARS)
        elif event.kind in OUTCOMES and event.name != "child.result":
            arguments = self._arguments.pop(event.step, "")
            parts = [_part("call", event.name, arguments)] if arguments else []
            if event.kind == details.Failed.kind:
                parts.append(failure(event, event.name))
            else:
                result = text.stored(event.value, CHARS)
                parts.append(_part("result", f"result of {event.name}", result))
            yield {"role": "tools", "parts": parts}


def failure(event: Event, name: str) -> Json:
    if notes.is_cancelled(event):
        return _part("error", f"{name} cancelled", notes.note(event))
    return _part("error", f"{name} failed", text.clip(str(details.Failed.of(event).failure), CHARS))


def _part(kind: str, label: str, words: str) -> Json:
    return {"kind": kind, "label": label, "text": words}
