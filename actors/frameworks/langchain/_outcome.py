"""What a tool call did, as the journal keeps it. An ordinary result is just its value. No I/O."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from langchain_core.messages import BaseMessage, ToolCall, ToolMessage
from langgraph.prebuilt.tool_node import msg_content_output
from langgraph.types import Command, Send

from actors import _values as values

_ENVELOPE = "__langchain__"


@dataclass
class Outcome:
    result: Any = None  # A message, a command, or a list of them.
    raised_command: bool = False  # The result came as a `ParentCommand`.
    interrupt: dict[str, Any] | None = None  # The arguments of the `interrupt` that stopped it.
    error: dict[str, Any] | None = None
    refusal: str = ""
    streamed: list[Any] = field(default_factory=list)  # For the stream mode "custom".
    stored: list[Any] = field(default_factory=list)  # Namespace, key and value, or None if deleted.


@dataclass
class _Sent:
    """Stands for a ``Send``, which is not of a kind that can be stored."""

    node: str
    arg: Any
    timeout: Any


def dump(outcome: Outcome, call: ToolCall, history: Sequence[BaseMessage]) -> Any:
    if isinstance(outcome.result, ToolMessage):
        content = outcome.result.content
        if outcome == _ordinary(content, call):
            return content
    storable = dataclasses.replace(outcome, result=_storable(outcome.result))
    data = values.dump({name: x for name, x in vars(storable).items() if x})
    values.load_whole(data, Any)  # What cannot be read again is refused now.
    ids = [] if isinstance(outcome.result, ToolMessage) else [each.id for each in history]
    return {_ENVELOPE: data, "ids": ids}


def load(value: Any, call: ToolCall, history: Sequence[BaseMessage]) -> Outcome:
    if not (isinstance(value, dict) and _ENVELOPE in value):
        return _ordinary(value, call)
    outcome = Outcome(**values.load_whole(value[_ENVELOPE], Any))
    ids = {old: now.id for old, now in zip(value["ids"], history, strict=False) if old}
    outcome.result = _restored(outcome.result, ids)
    return outcome


def _ordinary(value: Any, call: ToolCall) -> Outcome:
    content: Any = msg_content_output(value)
    return Outcome(ToolMessage(content, name=call["name"], tool_call_id=call["id"]))


def _storable(value: Any) -> Any:
    if isinstance(value, Command):
        goto = list(value.goto) if isinstance(value.goto, tuple) else value.goto
        return dataclasses.replace(value, goto=_storable(goto))
    if isinstance(value, Send):
        return _Sent(value.node, value.arg, value.timeout)
    return [_storable(each) for each in value] if type(value) is list else value


def _restored(value: Any, ids: Mapping[str | None, str | None]) -> Any:
    """LangGraph gives messages random ids, so a command must name them as this replay does."""
    if isinstance(value, BaseMessage):
        return value.model_copy(update={"id": ids.get(value.id, value.id)})
    if isinstance(value, Command):  # LangGraph tells PARENT by identity, and no goto by its type.
        graph = Command.PARENT if value.graph == Command.PARENT else value.graph
        update, goto = _restored(value.update, ids), _restored(value.goto, ids) or ()
        return dataclasses.replace(value, graph=graph, update=update, goto=goto)
    if isinstance(value, _Sent):
        return Send(value.node, _restored(value.arg, ids), timeout=value.timeout)
    if type(value) is list:
        return [_restored(each, ids) for each in value]
    if type(value) is dict:
        return {name: _restored(each, ids) for name, each in value.items()}
    return value
