"""A model's reply or stream as plain data and back, and what is billed and shown of it. No I/O."""

from __future__ import annotations

import json
from typing import Any

import agents
from agents import ModelResponse
from openai._models import construct_type
from openai.types.responses import ResponseOutputItem, ResponseStreamEvent
from pydantic import TypeAdapter

from actors._billing.amounts import Usage
from actors._journal.core.details import Exchange

Json = dict[str, Any]

_USAGE = TypeAdapter(agents.Usage)
_PER_PIECE = ("delta", "sequence_number", "obfuscation")


def plain(item: Any) -> Json:
    data: Json = item.model_dump(mode="json", by_alias=True, exclude_unset=True, warnings=False)
    return data


def dump_reply(reply: ModelResponse) -> Json:
    return {
        "output": [plain(item) for item in reply.output],
        **dump_usage(reply.usage),
        "response_id": reply.response_id,
        "request_id": reply.request_id,
        "raw_usage": reply.raw_usage,
    }


def dump_usage(used: agents.Usage | None) -> Json:
    return {"usage": used and _USAGE.dump_python(used, mode="json", warnings=False)}


def load_reply(data: Json) -> ModelResponse:
    """As leniently as the client reads a server's reply, since servers leave fields out."""
    usage = _USAGE.validate_python(data["usage"])
    reply = ModelResponse([], usage, data["response_id"], data["request_id"], data["raw_usage"])
    items: Any = [construct_type(type_=ResponseOutputItem, value=x) for x in data["output"]]
    reply.output = items
    return reply


def add_event(events: list[Json], event: Json) -> None:
    """Adjacent pieces of one text are joined, or the record would be fifty times the text."""
    last = events[-1] if events else {}
    is_piece = isinstance(event.get("delta"), str) and not event.get("logprobs")
    if is_piece and "audio" not in event["type"] and _place(last) == _place(event):
        last["delta"] += event["delta"]
    else:
        events.append(event)


def _place(event: Json) -> Json:
    return {name: value for name, value in event.items() if name not in _PER_PIECE}


def load_event(data: Json) -> Any:
    return construct_type(type_=ResponseStreamEvent, value=data)


def final(recorded: Json) -> Json:
    """The part that has ``output`` and ``usage``, whether the call was streamed or not."""
    ends = (x["response"] for x in recorded.get("events", ()) if x["type"] == "response.completed")
    return next(ends, recorded)


def usage(recorded: Json) -> Usage:
    reply = final(recorded)
    used = reply.get("usage") or {}
    cache = used.get("input_tokens_details") or {}
    read, written = cache.get("cached_tokens") or 0, cache.get("cache_write_tokens") or 0
    return Usage(
        input_tokens=max((used.get("input_tokens") or 0) - read - written, 0),
        output_tokens=used.get("output_tokens") or 0,
        cache_read_tokens=read,
        cache_write_tokens=written,
        web_searches=sum(x.get("type") == "web_search_call" for x in reply.get("output") or ()),
    )


def exchange(agent: str, input: Any, recorded: Json) -> Exchange:
    output = final(recorded).get("output") or ()
    text = "".join(_text(x) for x in output if x.get("type") == "message")
    calls = [(x["name"], x["arguments"]) for x in output if x.get("type") == "function_call"]
    last = {"role": "user", "content": input} if isinstance(input, str) else (input or [{}])[-1]
    is_prompt = isinstance(last, dict) and last.get("role") == "user"
    return Exchange(agent, _text(last) if is_prompt else "", text, calls)


def _text(message: Json) -> str:
    if isinstance(content := message.get("content") or "", str):
        return content
    return "".join(part.get("text") or part.get("refusal") or "" for part in content)


def size(request: object) -> int:
    """In bytes, and no token is shorter than one."""
    text = json.dumps(request, ensure_ascii=False, separators=(",", ":"), default=str)
    return len(text.encode(errors="replace"))
