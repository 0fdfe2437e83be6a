"""A Messages request as a Chat Completions request. No I/O."""

from __future__ import annotations

import hashlib
import json
import re
from collections.abc import Iterator
from typing import Any

from actors.agent._content import Block

# A thinking block whose signature starts so holds what a server wants back with its message.
KEPT = "chat:"

_NAME_CHARS = 64
_NOT_AN_OBJECT = "The call was not run, since its arguments are not a valid JSON object."
_ANSWER_AS = "When you call no tool, answer with only a JSON value that fits this schema:"
_TOOL_CHOICES = {"auto": "auto", "any": "required", "none": "none"}


class Untranslatable(Exception):
    """The conversation holds something that Chat Completions has no form for."""


def to_chat(request: Block, limit_field: str, formats_beside_tools: bool) -> Block:
    """Most servers force a ``response_format`` on every reply, so that none calls a tool. Unless
    ``formats_beside_tools``, an agent with tools is told its answer's schema in words instead."""
    body = {key: value for key, value in request.items() if key != "cache_control"}
    body |= body.pop("extra_body", None) or {}
    body[limit_field] = body.pop("max_tokens")
    system = body.pop("system", "")
    told = [system] if isinstance(system, str) else [block["text"] for block in system]
    if tools := body.pop("tools", None):
        body["tools"] = [_function(tool) for tool in tools]
    if "stop_sequences" in body:
        body["stop"] = body.pop("stop_sequences")
    if isinstance(body.get("tool_choice"), dict):
        body |= _tool_choice(body["tool_choice"])
    output = body.pop("output_config", {})
    if "effort" in output:
        body["reasoning_effort"] = output["effort"]
    if schema := output.get("format", {}).get("schema"):
        if tools and not formats_beside_tools:
            told.append(f"{_ANSWER_AS}\n{json.dumps(schema)}")
        else:
            named = {"name": "answer", "schema": schema, "strict": _is_strict(schema)}
            body["response_format"] = {"type": "json_schema", "json_schema": named}
    opening = "\n\n".join(filter(None, told))
    messages = [{"role": "system", "content": opening}] if opening else []
    body["messages"] = messages + _messages(request["messages"])
    return body | {"stream": True, "stream_options": {"include_usage": True}}


def wire_name(name: str) -> str:
    """A tool's name as the API takes it. Ours may be longer, and a model may make up any."""
    plain = re.sub(r"[^\w-]", "_", name, flags=re.A)
    if plain == name and 0 < len(name) <= _NAME_CHARS:
        return name
    mark = hashlib.sha256(name.encode(errors="replace")).hexdigest()[:8]
    return f"{plain[: _NAME_CHARS - 9]}_{mark}"


def _function(tool: Block) -> Block:
    if "input_schema" not in tool:
        raise Untranslatable(f"the server tool {tool.get('name', tool.get('type'))}")
    function = {"name": wire_name(tool["name"]), "parameters": {"properties": {}}}
    function["parameters"] |= tool["input_schema"]  # OpenAI refuses an object with no properties.
    if tool.get("description"):
        function["description"] = tool["description"]
    return {"type": "function", "function": function}


def _tool_choice(choice: Block) -> Block:
    """One that is already in the form of Chat Completions stays as it is."""
    serial = {"parallel_tool_calls": False} if choice.get("disable_parallel_tool_use") else {}
    if choice.get("type") == "tool":
        named = {"type": "function", "function": {"name": wire_name(choice["name"])}}
        return {"tool_choice": named, **serial}
    return {"tool_choice": _TOOL_CHOICES.get(choice.get("type", ""), choice), **serial}


def _is_strict(schema: Block) -> bool:
    """OpenAI's strict mode refuses optional fields, open objects and values of any type."""
    fields = schema.get("properties", {})
    closed = schema.get("additionalProperties") is False and "properties" in schema
    if schema.get("type") == "object" and not (
        closed and {*schema.get("required", ())} == {*fields}
    ):
        return False
    if schema.keys() & {"allOf", "oneOf", "prefixItems", "default"}:
        return False
    if "$ref" in schema:
        return schema.keys() <= {"$ref"}
    inner = [*fields.values(), *schema.get("$defs", {}).values(), *schema.get("anyOf", ())]
    inner += [schema.get("items", {})] if schema.get("type") == "array" else []
    typed = bool(schema.keys() & {"type", "anyOf"})
    return typed and all(isinstance(each, dict) and _is_strict(each) for each in inner)


def _messages(messages: list[Block]) -> list[Block]:
    """Neighbours of one role are joined, since many chat templates refuse them."""
    turns: list[tuple[str, list[Block]]] = []
    for message in messages:
        if not turns or turns[-1][0] != message["role"]:
            turns.append((message["role"], []))
        turns[-1][1].extend(_blocks(message["content"]))
    chat: list[Block] = []
    unread: set[str] = set()
    for role, blocks in turns:
        if role == "assistant":
            chat.append(_assistant(blocks))
            calls = [block for block in blocks if block["type"] == "tool_use"]
            unread = {call["id"] for call in calls if not isinstance(call["input"], dict)}
        else:
            chat += _user(blocks, unread)
    return chat


def _blocks(content: str | list[Block]) -> list[Block]:
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


def _assistant(blocks: list[Block]) -> Block:
    said = "".join(block["text"] for block in blocks if block["type"] == "text")
    message: Block = {"role": "assistant", "content": said}
    extras: Block = {}
    for block in blocks:
        if block["type"] == "thinking" and block.get("signature", "").startswith(KEPT):
            kept = json.loads(block["signature"].removeprefix(KEPT))
            message |= {kept["field"]: block["thinking"]} if kept["field"] else {}
            message |= {"reasoning_details": kept["details"]} if kept["details"] else {}
            extras |= kept["calls"]
    if calls := [_call(block, extras) for block in blocks if block["type"] == "tool_use"]:
        message["tool_calls"] = calls
    return message


def _call(block: Block, extras: Block) -> Block:
    # Servers parse the arguments of past calls, and would refuse the conversation for good.
    input = block["input"] if isinstance(block["input"], dict) else {"INVALID_JSON": block["input"]}
    function = {
        "name": wire_name(block["name"]),
        "arguments": json.dumps(input, ensure_ascii=False),
    }
    extra = {"extra_content": extras[block["id"]]} if block["id"] in extras else {}
    return {"id": block["id"], "type": "function", "function": function, **extra}


def _user(blocks: list[Block], unread: set[str]) -> Iterator[Block]:
    """A tool's message holds only text, so its images and files follow in a user's message."""
    parts: list[Block] = []
    for block in blocks:
        if block["type"] != "tool_result":
            parts += _parts(block)
            continue
        id = block["tool_use_id"]
        result = [part for each in _blocks(block.get("content", "")) for part in _parts(each)]
        lines = [part["text"] for part in result if part["type"] == "text"]
        if attached := [part for part in result if part["type"] != "text"]:
            lines.append("[The images and files of this result are in the next user message.]")
            parts += [{"type": "text", "text": f"From the result of tool call {id}:"}, *attached]
        words = _NOT_AN_OBJECT if id in unread else "\n".join(lines)
        words = f"Error: {words}" if block.get("is_error") else words
        yield {"role": "tool", "tool_call_id": id, "content": words}
    if any(part["type"] != "text" for part in parts):
        yield {"role": "user", "content": parts}
    elif parts:  # Every server takes a string.
        yield {"role": "user", "content": "\n\n".join(part["text"] for part in parts)}


def _parts(block: Block) -> list[Block]:
    source: Any = block.get("source")
    form = source.get("type") if isinstance(source, dict) else None
    about = [{"type": "text", "text": block[key]} for key in ("title", "context") if block.get(key)]
    match block["type"], form:
        case "text", _:
            return [{"type": "text", "text": block["text"]}]
        case "image", "base64":
            return [{"type": "image_url", "image_url": {"url": _data_url(source)}}]
        case "image", "url":
            return [{"type": "image_url", "image_url": {"url": source["url"]}}]
        case "document", "base64":
            file = {"filename": "document.pdf", "file_data": _data_url(source)}
            return [*about, {"type": "file", "file": file}]
        case "document", "text":
            return [*about, {"type": "text", "text": source["data"]}]
        case "document", "content":
            return about + [part for each in _blocks(source["content"]) for part in _parts(each)]
    raise Untranslatable(f"a block of type {block['type']}" + f" with a {form} source" * bool(form))


def _data_url(source: Block) -> str:
    return f"data:{source['media_type']};base64,{source['data']}"
