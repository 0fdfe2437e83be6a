"""What Chat Completions rejects, and a request in the form that scripts read.

It is written apart from the agent, whose requests it judges.
"""

import base64
import json
import re
from typing import Any

from chaos.mock._rules import Rejected, require
from chaos.mock._script import Json

_FIELDS = {
    "audio", "frequency_penalty", "logit_bias", "logprobs", "max_completion_tokens", "max_tokens",
    "messages", "metadata", "modalities", "model", "moderation", "n", "parallel_tool_calls",
    "prediction", "presence_penalty", "prompt_cache_key", "prompt_cache_options",
    "prompt_cache_retention", "reasoning_effort", "response_format", "safety_identifier", "seed",
    "service_tier", "stop", "store", "stream", "stream_options", "temperature", "tool_choice",
    "tools", "top_logprobs", "top_p", "user", "verbosity", "web_search_options",
}  # fmt: skip
_MESSAGE_FIELDS = {
    "system": {"name"},
    "developer": {"name"},
    "user": {"name"},
    "assistant": {
        "name", "tool_calls", "refusal", "annotations", "audio", "function_call", "reasoning_content",
    },
    "tool": {"name", "tool_call_id"},
}  # fmt: skip
_NAME = re.compile(r"[a-zA-Z0-9_-]{1,64}")
_DATA_URL = re.compile(r"data:([\w/+.-]+);base64,(.+)", re.S)
_IMAGE_TYPES = ("image/png", "image/jpeg", "image/gif", "image/webp")
_MOST_TOOLS = 128
_DEFAULT_LIMIT = 16_384


def read(body: Json) -> Json:
    """Check a request, and return it as the body of a request of the Messages API."""
    try:
        json.dumps(body, ensure_ascii=False).encode()
        _check_parameters(body)
        system, messages = _conversation(body["messages"])
        tools = [_tool(tool, f"tools[{i}]") for i, tool in enumerate(body.get("tools") or ())]
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise Rejected(f"malformed request: {type(error).__name__}: {error}") from None
    require(len({x["name"] for x in tools}) == len(tools), "tools: function names must be unique")
    limit = body.get("max_completion_tokens") or body.get("max_tokens") or _DEFAULT_LIMIT
    said = {"system": system, "tools": tools, "messages": messages}
    return {"model": body["model"], "max_tokens": limit, **said}


def _check_parameters(body: Json) -> None:
    unknown = ", ".join(sorted(body.keys() - _FIELDS))
    require(not unknown, f"Unrecognized request argument supplied: {unknown}")
    require(isinstance(body.get("model"), str) and body["model"], "you must provide a model")
    require(body.get("messages"), "'messages' must hold at least one message")
    limits = [body[x] for x in ("max_tokens", "max_completion_tokens") if body.get(x) is not None]
    require(len(limits) < 2, "'max_tokens' and 'max_completion_tokens' cannot both be set")
    require(all(type(x) is int and x >= 1 for x in limits), "the token limit must be at least 1")
    require(body.get("n") in (None, 1), "the mock gives one choice, so 'n' must be 1")
    require(
        body.get("stream") or not body.get("stream_options"),
        "'stream_options' is only allowed when 'stream' is enabled",
    )
    tools = body.get("tools")
    require(tools is None or 0 < len(tools) <= _MOST_TOOLS, f"'tools' takes 1 to {_MOST_TOOLS}")
    for name in ("tool_choice", "parallel_tool_calls"):
        require(tools or body.get(name) is None, f"'{name}' is only allowed with 'tools'")
    if (choice := body.get("tool_choice")) not in (None, "none", "auto", "required"):
        names = [tool["function"]["name"] for tool in tools or ()]
        named = choice["type"] == "function" and choice["function"]["name"] in names
        require(named or choice["type"] == "allowed_tools", "Invalid value for 'tool_choice'")
    if (format := body.get("response_format") or {"type": "text"})["type"] == "json_schema":
        _check_schema(format["json_schema"], "schema", "response_format.json_schema")
    require(format["type"] in ("text", "json_object", "json_schema"), "Invalid 'response_format'")


def _tool(tool: Json, where: str) -> Json:
    require(tool["type"] == "function", f"{where}.type: the mock takes only 'function'")
    function = tool["function"]
    _check_schema(function, "parameters", f"{where}.function")
    about = {"name": function["name"], "description": function.get("description") or ""}
    return about | {"input_schema": function.get("parameters") or {}}


def _check_schema(owner: Json, field: str, where: str) -> None:
    require(_NAME.fullmatch(owner["name"]), f"{where}.name: must match '^{_NAME.pattern}$'")
    if schema := owner.get(field):
        where = f"Invalid schema for {where}"
        require(schema.get("type") == "object", f"{where}: it must have 'type: \"object\"'")
        require(not schema.keys() & {"oneOf", "anyOf", "allOf"}, f"{where}: a union at the top")
        if owner.get("strict"):
            _check_strict(schema, where)


def _check_strict(schema: Json, where: str) -> None:
    require(schema.keys() & {"type", "anyOf", "$ref"}, f"{where}: a schema must have a 'type' key")
    require(
        not schema.keys() & {"allOf", "oneOf"}, f"{where}: 'allOf' and 'oneOf' are not permitted"
    )
    fields = schema.get("properties", {})
    if schema.get("type") == "object":
        closed = schema.get("additionalProperties") is False
        require(closed, f"{where}: 'additionalProperties' must be supplied, and be false")
        missing = sorted(fields.keys() - set(schema.get("required", ())))
        require(not missing, f"{where}: 'required' must include every property: {missing}")
    items = [schema.get("items", {})] if schema.get("type") == "array" else []
    for inner in (
        *fields.values(),
        *schema.get("$defs", {}).values(),
        *schema.get("anyOf", ()),
        *items,
    ):
        _check_strict(inner, where)


def _conversation(chat: list[Json]) -> tuple[str, list[Json]]:
    """The system prompt, and messages in which tool results are blocks of the user's."""
    system: list[str] = []
    messages: list[Json] = []
    waiting: list[str] = []
    for index, message in enumerate(chat):
        where, role = f"messages[{index}]", message["role"]
        require(role in _MESSAGE_FIELDS, f"{where}.role: {role!r} is not a role")
        extra = sorted(message.keys() - _MESSAGE_FIELDS[role] - {"role", "content"})
        require(not extra, f"{where}: unknown fields {extra}")
        require(role == "tool" or not waiting, _unanswered(waiting))
        if role == "assistant":
            messages.append({"role": role, "content": _assistant(message, where)})
            waiting = [call["id"] for call in message.get("tool_calls") or ()]
            require(len(waiting) == len(set(waiting)), f"{where}: tool call ids must be unique")
            continue
        blocks = _blocks(message["content"], role, where)
        if role in ("system", "developer"):
            system += [block["text"] for block in blocks]
            continue
        if role == "tool":
            id = message["tool_call_id"]
            require(id in waiting, f"{where}: {id!r} answers none of the preceding 'tool_calls'")
            waiting.remove(id)
            failed = any(block["text"].startswith("Error: ") for block in blocks[:1])
            blocks = [
                {"type": "tool_result", "tool_use_id": id, "content": blocks, "is_error": failed}
            ]
        if not messages or messages[-1]["role"] != "user":
            messages.append({"role": "user", "content": []})
        messages[-1]["content"] += blocks
    require(not waiting, _unanswered(waiting))
    return "\n\n".join(system), messages


def _unanswered(ids: list[str]) -> str:
    return f"'tool_calls' must be followed by a tool message for each id; missing: {', '.join(ids)}"


def _assistant(message: Json, where: str) -> list[Json]:
    said, calls = message.get("content"), message.get("tool_calls")
    require(calls is None or calls, f"{where}.tool_calls: an empty array is not allowed")
    require(said is not None or calls or message.get("refusal"), f"{where}.content: it is null")
    thought = message.get("reasoning_content")
    blocks = [{"type": "thinking", "thinking": thought}] if thought else []
    blocks += _blocks(said, "assistant", where) if said else []
    for call in calls or ():
        name, arguments = call["function"]["name"], call["function"]["arguments"]
        require(call["type"] == "function" and call["id"], f"{where}: a call needs its type and id")
        require(_NAME.fullmatch(name), f"{where}: a function's name must match '^{_NAME.pattern}$'")
        require(isinstance(arguments, str), f"{where}: 'arguments' must be a string")
        input = json.loads(arguments)  # Local servers parse them, for their chat templates.
        blocks.append({"type": "tool_use", "id": call["id"], "name": name, "input": input})
    return blocks


def _blocks(content: Any, role: str, where: str) -> list[Json]:
    if isinstance(content, str):
        return [{"type": "text", "text": content}]
    require(content and isinstance(content, list), f"{where}.content: expected a string or parts")
    return [_block(part, role, f"{where}.content[{i}]") for i, part in enumerate(content)]


def _block(part: Json, role: str, where: str) -> Json:
    kind = part["type"]
    allowed = {"user": ("image_url", "file"), "assistant": ("refusal",)}.get(role, ())
    require(kind in ("text", *allowed), f"{where}: a {role} message takes no {kind!r} part")
    require(part.keys() == {"type", kind}, f"{where}: it takes only 'type' and {kind!r}")
    if kind in ("text", "refusal"):
        require(isinstance(part[kind], str), f"{where}.{kind}: expected a string")
        return {"type": "text", "text": part[kind]}
    if kind == "file":
        require(part[kind].get("filename"), f"{where}.file: 'filename' is required")
        source = _source(part[kind]["file_data"], ("application/pdf",), where)
        return {"type": "document", "source": source}
    if (url := part[kind]["url"]).startswith(("http://", "https://")):
        return {"type": "image", "source": {"type": "url", "url": url}}
    return {"type": "image", "source": _source(url, _IMAGE_TYPES, where)}


def _source(url: str, types: tuple[str, ...], where: str) -> Json:
    found = _DATA_URL.fullmatch(url)
    if not found or found[1] not in types:
        raise Rejected(f"{where}: expected a base64 data URL of type {' or '.join(types)}")
    base64.b64decode(found[2], validate=True)
    return {"type": "base64", "media_type": found[1], "data": found[2]}
