"""Turn a scripted reply into a message with its usage, and a message into stream events."""

import json
import math
from collections.abc import Iterator

from chaos.mock._rules import BYTES_PER_TOKEN, Prefix, sealed
from chaos.mock._script import Json, Reply, Request, blocks_of

_CALLS = ("tool_use", "server_tool_use", "mcp_tool_use")
_ONLY_AT_THE_END = ("server_tool_use", "iterations")
_UNCACHED_TOKENS = 3
_ERROR_TYPES = {
    401: "authentication_error",
    402: "billing_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
    504: "timeout_error",
    529: "overloaded_error",
}


def error_body(status: int, message: str, error_code: str | None = None) -> Json:
    kind = _ERROR_TYPES.get(status, "api_error" if status >= 500 else "invalid_request_error")
    details = {"details": {"error_code": error_code}} if error_code else {}
    return {"type": "error", "error": {"type": kind, "message": message, **details}}


def compose(reply: Reply, request: Request, path: list[Prefix]) -> Json:
    """The message that answers a request whose conversation is `path`."""
    digest, limit = path[-1].digest, request.body["max_tokens"]
    tag = f"{digest[:16]}_{request.attempt}"
    whole = [
        {"id": f"toolu_{tag}_{index}", **block} if block["type"] in _CALLS else block
        for index, block in enumerate(blocks_of(reply.content))
    ]
    blocks = [sealed(block, digest) for block in _fit(whole, limit * BYTES_PER_TOKEN)]
    needed = math.ceil(sum(len(_payload(block)) for block in whole) / BYTES_PER_TOKEN)
    natural = "tool_use" if any(block["type"] == "tool_use" for block in blocks) else "end_turn"
    stop_reason = "max_tokens" if needed > limit else reply.stop_reason or natural
    usage = {"output_tokens": max(needed, 1), **_input_usage(request.body, path), **reply.usage}
    usage = {x: request.body[x] for x in ("speed", "inference_geo") if x in request.body} | usage
    usage["output_tokens"] = min(usage["output_tokens"], limit)
    if searches := sum(x["type"] == _CALLS[1] and x["name"] == "web_search" for x in blocks):
        usage.setdefault(
            "server_tool_use", {"web_search_requests": searches, "web_fetch_requests": 0}
        )
    stops = request.body.get("stop_sequences") or [None]
    return {
        "id": f"msg_{tag}",
        "type": "message",
        "role": "assistant",
        "model": request.body["model"],
        "content": blocks,
        "stop_reason": stop_reason,
        "stop_sequence": stops[0] if stop_reason == "stop_sequence" else None,
        "usage": usage,
    }


def asks_to_cache(body: Json) -> bool:
    last = [block for message in body["messages"][-1:] for block in blocks_of(message["content"])]
    return any(holder.get("cache_control") for holder in (body, *last[-1:]))


def _input_usage(body: Json, path: list[Prefix]) -> Json:
    total, read, written = path[-1].tokens, 0, 0
    if asks_to_cache(body):
        read = max((node.tokens - _UNCACHED_TOKENS for node in path if node.cached), default=0)
        written = total - _UNCACHED_TOKENS - read
    return {
        "input_tokens": total - read - written,
        "cache_read_input_tokens": read,
        "cache_creation_input_tokens": written,
    }


def _payload(block: Json) -> str:
    """The part of a block that arrives in deltas."""
    if block["type"] in _CALLS:
        return json.dumps(block["input"])
    return str(block[block["type"]]) if block["type"] in ("text", "thinking") else ""


def _fit(blocks: list[Json], room: int) -> Iterator[Json]:
    for block in blocks:
        payload = _payload(block)
        if len(payload) > room:
            is_call = block["type"] in _CALLS
            yield {**block, "input": {}} if is_call else {**block, block["type"]: payload[:room]}
            return
        room -= len(payload)
        yield block


def stream_events(message: Json) -> tuple[list[Json], list[Json]]:
    """The events before and after the point of faults and pauses: midway in the last block."""
    usage = message["usage"]
    empty: Json = {"content": [], "stop_reason": None, "stop_sequence": None}
    early = {k: v for k, v in usage.items() if k not in _ONLY_AT_THE_END} | {"output_tokens": 1}
    events: list[Json] = [{"type": "message_start", "message": message | empty | {"usage": early}}]
    middle = 1
    for index, block in enumerate(message["content"]):
        cut = message["stop_reason"] == "max_tokens" and index == len(message["content"]) - 1
        start, deltas = _split(block, cut)
        events.append({"type": "content_block_start", "index": index, "content_block": start})
        middle = len(events) + bool(deltas)
        events += [{"type": "content_block_delta", "index": index, "delta": x} for x in deltas]
        events.append({"type": "content_block_stop", "index": index})
    delta = {name: message[name] for name in ("stop_reason", "stop_sequence")}
    events += [{"type": "message_delta", "delta": delta, "usage": usage}, {"type": "message_stop"}]
    return events[:middle], events[middle:]


def _split(block: Json, cut: bool) -> tuple[Json, list[Json]]:
    kind, payload = block["type"], _payload(block)
    if kind in _CALLS:
        # The first piece lacks only the closing brace: a lenient parser takes it for the whole.
        pieces = [payload[:-1]] if cut else [payload[:-1], payload[-1]]
        deltas: list[Json] = [{"type": "input_json_delta", "partial_json": x} for x in pieces]
        return {**block, "input": {}}, deltas
    if kind == "compaction":
        fields = {name: block.get(name) for name in ("content", "encrypted_content")}
        return block | dict.fromkeys(fields), [{"type": "compaction_delta", **fields}]
    if kind not in ("text", "thinking"):
        return block, []
    half = math.ceil(len(payload) / 2)
    deltas = [{"type": f"{kind}_delta", kind: x} for x in (payload[:half], payload[half:]) if x]
    if kind == "text":
        return {**block, "text": ""}, deltas
    deltas.append({"type": "signature_delta", "signature": block["signature"]})
    return {**block, "thinking": "", "signature": ""}, deltas
