"""What the Messages API rejects. Written apart from the agent, whose requests it judges."""

import hashlib
import json
import math
import re
from dataclasses import dataclass, field
from typing import Any

from chaos.mock import _content_rules
from chaos.mock._script import Json, blocks_of

BYTES_PER_TOKEN = 4
_IMAGE_TOKENS = 1500
_CALL_ID = re.compile(r"[a-zA-Z0-9_-]+")
_TOOL_NAME = re.compile(r"[a-zA-Z0-9_-]{1,128}")
_SEALS = {"thinking": "signature", "redacted_thinking": "data"}


class Rejected(Exception):
    """The API would answer 400."""


def require(condition: object, message: str) -> None:
    if not condition:
        raise Rejected(message)


def _encode(value: Any) -> bytes:
    try:
        return json.dumps(value, ensure_ascii=False, sort_keys=True).encode()
    except UnicodeEncodeError:
        raise Rejected("The request body is not valid JSON: lone surrogate in string") from None


def _essence(value: Any) -> Any:
    """The value without cache marks, which may move between requests."""
    if isinstance(value, list):
        return [_essence(item) for item in value]
    if not isinstance(value, dict):
        return value
    return {key: _essence(item) for key, item in value.items() if key != "cache_control"}


def _media_discount(value: Any) -> int:
    """An image or a page costs a flat number of tokens, whatever the length of its encoding."""
    if isinstance(value, list):
        return sum(map(_media_discount, value))
    if not isinstance(value, dict):
        return 0
    if pictures := _content_rules.pictures(value):
        return len(_encode(value)) // BYTES_PER_TOKEN - pictures * _IMAGE_TOKENS
    return _media_discount(value.get("content"))


def count_tokens(value: Any) -> int:
    return math.ceil(len(_encode(value)) / BYTES_PER_TOKEN) - _media_discount(value)


def sealed(block: Json, prefix_digest: str) -> Json:
    """The block, signed if it is a thinking block."""
    if block["type"] not in _SEALS:
        return block
    seal = hashlib.sha256(_encode([prefix_digest, block.get("thinking")])).hexdigest()
    return {**block, _SEALS[block["type"]]: seal}


@dataclass(eq=False)
class Prefix:
    """A node in the tree of all valid conversations, so that a message is checked and kept once."""

    value: Json
    digest: str = ""
    tokens: int = 0
    call_ids: tuple[str, ...] = ()
    cached: bool = False
    requests: int = 0
    children: list["Prefix"] = field(default_factory=list)

    def find(self, value: Json) -> "Prefix | None":
        for child in reversed(self.children):
            if child.value == value:
                return child
        return None

    def add(self, value: Json, call_ids: tuple[str, ...] = ()) -> "Prefix":
        digest = hashlib.sha256(_encode([self.digest, _essence(value)])).hexdigest()
        self.children.append(Prefix(value, digest, self.tokens + count_tokens(value), call_ids))
        return self.children[-1]


def admit(root: Prefix, body: Json, context_window: int) -> list[Prefix]:
    """Check a request. Return the node of its system prompt and tools, then one a message."""
    try:
        _check_parameters(body)
        path = _walk(root, body)
        for complaint in _content_rules.of_request(body):
            raise Rejected(complaint)
    except (AttributeError, KeyError, TypeError) as error:
        raise Rejected(f"malformed request: {error!r}") from None
    tokens = path[-1].tokens
    require(
        tokens <= context_window, f"prompt is too long: {tokens} tokens > {context_window} maximum"
    )
    return path


def _walk(root: Prefix, body: Json) -> list[Prefix]:
    setup = {"system": body.get("system", ""), "tools": body.get("tools", [])}
    if (node := root.find(setup)) is None:
        _check_setup(setup)
        node = root.add(setup)
    path = [node]
    for index, message in enumerate(body["messages"]):
        before = node
        if (node := before.find(message)) is None:
            node = before.add(message, _check_message(message, before, f"messages.{index}"))
        path.append(node)
    require(not node.call_ids, _unanswered(f"messages.{len(path) - 2}", node.call_ids))
    ids = [id for node in path for id in node.call_ids]
    require(len(ids) == len(set(ids)), "messages: `tool_use` ids must be unique")
    return path


def _check_parameters(body: Json) -> None:
    _encode({name: value for name, value in body.items() if name != "messages"})
    require(isinstance(body.get("model"), str) and body["model"], "model: Field required")
    limit = body.get("max_tokens")
    require(type(limit) is int and limit >= 1, "max_tokens: must be an integer of at least 1")
    require(body.get("messages"), "messages: at least one message is required")
    require(body["messages"][0]["role"] == "user", 'messages: first message must use role "user"')
    require(
        body.get("thinking", {}).get("budget_tokens", 0) < limit,
        "`max_tokens` must be greater than `thinking.budget_tokens`",
    )
    require(
        body.get("tool_choice", {}).get("type") not in ("any", "tool"),
        "tool_choice: this model does not support forced tool use",
    )


def _check_setup(setup: Json) -> None:
    for block in blocks_of(setup["system"] or []):
        _check_text(block, "system")
    for index, tool in enumerate(setup["tools"]):
        if tool.get("type", "custom") == "custom":
            _check_tool(tool, f"tools.{index}")
    names = [tool["name"] for tool in setup["tools"] if "name" in tool]
    require(len(names) == len(set(names)), "tools: Tool names must be unique")


def _check_tool(tool: Json, where: str) -> None:
    require(
        _TOOL_NAME.fullmatch(tool["name"]),
        f"{where}.name: String should match pattern '^{_TOOL_NAME.pattern}$'",
    )
    schema = tool["input_schema"]
    require(
        not {"oneOf", "anyOf", "allOf"} & schema.keys(),
        f"{where}.input_schema: does not support oneOf, allOf, or anyOf at the top level",
    )
    require(schema.get("type") == "object", f"{where}.input_schema.type: should be 'object'")
    for complaint in _content_rules.of_tool(tool, where):
        raise Rejected(complaint)


def _check_message(message: Json, before: Prefix, where: str) -> tuple[str, ...]:
    """Check a message against what precedes it, and return the ids of its tool calls."""
    role = message["role"]
    require(role in ("user", "assistant"), f"{where}.role: should be 'user' or 'assistant'")
    require(message.keys() == {"role", "content"}, f"{where}: takes only role and content")
    require(message["content"], f"{where}: all messages must have non-empty content")
    blocks = blocks_of(message["content"])
    for index, block in enumerate(blocks):
        _check_block(block, role, before, f"{where}.content.{index}")
    _check_results(blocks, before.call_ids, where)
    return tuple(block["id"] for block in blocks if block["type"] == "tool_use")


def _check_block(block: Json, role: str, before: Prefix, where: str) -> None:
    kind = block["type"]
    _check_text(block, where)
    for complaint in _content_rules.of_block(block, role, where):
        raise Rejected(complaint)
    require(
        block == sealed(block, before.digest),
        f"{where}: Invalid signature in `{kind}` block: it or its prefix was changed",
    )
    if kind == "tool_use":
        require(role == "assistant", f"{where}: `tool_use` belongs in an assistant message")
        require(isinstance(block["input"], dict), f"{where}.input: should be a dictionary")
        require(
            _CALL_ID.fullmatch(block["id"]),
            f"{where}.tool_use.id: String should match pattern '^{_CALL_ID.pattern}$'",
        )
    if kind == "tool_result":
        require(role == "user", f"{where}: `tool_result` belongs in a user message")
        content = block.get("content")
        require(content or not block.get("is_error"), f"{where}: an error result cannot be empty")
        for inner in content if isinstance(content, list) else ():
            _check_text(inner, where)


def _check_text(block: Json, where: str) -> None:
    if block["type"] == "text":
        require(block["text"].strip(), f"{where}: text content blocks must be non-empty")
        require(block.keys() <= {"type", "text", "citations", "cache_control"}, _extra(where))


def _check_results(blocks: list[Json], call_ids: tuple[str, ...], where: str) -> None:
    ids = [block["tool_use_id"] for block in blocks if block["type"] == "tool_result"]
    for id in ids:
        require(id in call_ids, f"{where}: unexpected `tool_use_id` in `tool_result`: {id}")
    require(len(ids) == len(set(ids)), f"{where}: each `tool_use` must have a single result")
    missing = tuple(id for id in call_ids if id not in ids)
    require(not missing, _unanswered(where, missing))
    require(
        all(block["type"] == "tool_result" for block in blocks[: len(ids)]),
        f"{where}: `tool_result` blocks must come first",
    )


def _extra(where: str) -> str:
    return f"{where}: Extra inputs are not permitted"


def _unanswered(where: str, ids: tuple[str, ...]) -> str:
    return f"{where}: `tool_use` ids without `tool_result` blocks right after: {', '.join(ids)}"
