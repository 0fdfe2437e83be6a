"""A composed message as a chat completion, whole or in chunks, and a fault as OpenAI's error."""

import json
import math
from dataclasses import dataclass

from chaos.mock._routes import Route
from chaos.mock._script import Fault, Json
from chaos.mock._server import Delivery

_CREATED = 1_893_456_000
_FINISH = {
    "end_turn": "stop",
    "stop_sequence": "stop",
    "tool_use": "tool_calls",
    "max_tokens": "length",
    "model_context_window_exceeded": "length",
    "refusal": "content_filter",
}
_ERRORS = {401: "invalid_api_key", 429: "rate_limit_exceeded"}


def _error_body(fault: Fault) -> Json:
    status = fault.status
    kind = "server_error" if status >= 500 else "requests" if status == 429 else None
    code = fault.error_code or _ERRORS.get(status)
    error = {"message": fault.message, "type": kind or "invalid_request_error", "code": code}
    return {"error": error | {"param": None}}


def completion(message: Json) -> Json:
    blocks, stop = message["content"], message["stop_reason"]
    text, thought = ("".join(x[k] for x in blocks if x["type"] == k) for k in ("text", "thinking"))
    calls = [_call(block) for block in blocks if block["type"] == "tool_use"]
    if stop == "max_tokens" and calls and blocks[-1]["type"] == "tool_use":
        calls[-1]["function"]["arguments"] = calls[-1]["function"]["arguments"][:-1]
    said: Json = {"role": "assistant", "content": text or (None if calls else ""), "refusal": None}
    said |= {k: v for k, v in {"reasoning_content": thought, "tool_calls": calls}.items() if v}
    finish = _FINISH.get(stop, stop)
    return {
        "id": message["id"].replace("msg_", "chatcmpl-"),
        "object": "chat.completion",
        "created": _CREATED,
        "model": message["model"],
        "choices": [{"index": 0, "message": said, "logprobs": None, "finish_reason": finish}],
        "usage": _usage(message["usage"]),
    }


def _call(block: Json) -> Json:
    """A script gives text as a call's input to send arguments that are not JSON."""
    input = block["input"]
    arguments = input if isinstance(input, str) else json.dumps(input)
    function = {"name": block["name"], "arguments": arguments}
    return {"id": block["id"], "type": "function", "function": function}


def _usage(usage: Json) -> Json:
    read = usage.get("cache_read_input_tokens") or 0
    written = usage.get("cache_creation_input_tokens") or 0
    prompt, output = (usage["input_tokens"] or 0) + read + written, usage["output_tokens"]
    details = {"cached_tokens": read} | ({"cache_write_tokens": written} if written else {})
    counts = {"prompt_tokens": prompt, "completion_tokens": output, "total_tokens": prompt + output}
    return counts | {"prompt_tokens_details": details}


def _chunks(whole: Json, with_usage: bool) -> tuple[list[Json], list[Json]]:
    """The chunks before and after the point of faults and pauses: midway in the last part."""
    choice = whole["choices"][0]
    said = choice["message"]
    deltas: list[Json] = [{"role": "assistant", "content": ""}]
    middle = 1
    for field in ("reasoning_content", "content"):
        if text := said.get(field):
            half, middle = math.ceil(len(text) / 2), len(deltas) + 1
            deltas += [{field: piece} for piece in (text[:half], text[half:]) if piece]
    for index, call in enumerate(said.get("tool_calls", ())):
        arguments, middle = call["function"]["arguments"], len(deltas) + 2
        pieces = [call | {"function": call["function"] | {"arguments": ""}}]
        pieces += [{"function": {"arguments": x}} for x in (arguments[:-1], arguments[-1:])]
        deltas += [{"tool_calls": [{"index": index, **piece}]} for piece in pieces]
    choices = [{"index": 0, "delta": delta, "finish_reason": None} for delta in deltas]
    choices.append({"index": 0, "delta": {}, "finish_reason": choice["finish_reason"]})
    frame = {key: whole[key] for key in ("id", "created", "model")}
    frame["object"] = "chat.completion.chunk"
    sent = [frame | {"choices": [each]} for each in choices]
    sent += [frame | {"choices": [], "usage": whole["usage"]}] * with_usage
    return sent[:middle], sent[middle:]


class _Chat(Route):
    def error(self, fault: Fault) -> tuple[dict[str, str], object]:
        return {"content-type": "application/json"}, _error_body(fault)

    def frame(self, events: list[Json]) -> bytes:
        return "".join(f"data: {json.dumps(chunk)}\n\n" for chunk in events).encode()

    def error_event(self, fault: Fault) -> bytes:
        return self.frame([_error_body(fault)])


CHAT = _Chat()


@dataclass(frozen=True)
class ChatDelivery(Delivery):
    """Its message is a whole completion."""

    route: Route = CHAT

    def halves(self) -> tuple[bytes, bytes]:
        options = self.request.body.get("stream_options") or {}
        first, rest = _chunks(self.message, bool(options.get("include_usage")))
        if self.fault and self.fault.at_start:
            first = []
        return self.route.frame(first), self.route.frame(rest) + b"data: [DONE]\n\n"
