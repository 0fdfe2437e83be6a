"""Content blocks in the forms that the Messages API accepts. No I/O."""

from __future__ import annotations

import json
from collections.abc import Iterator
from typing import Any

import msgspec

from actors._common import codec
from actors._journal.core import details
from actors._journal.core.events import Event

Block = dict[str, Any]

_IMAGE_TOKENS = 5000
_NO_RESULT = "No result: this call was not run, or its run ended before the outcome was known."


def scrub(value: Any) -> Any:
    """Without lone surrogates, which are not valid JSON to the API."""
    if isinstance(value, str):
        return value if value.isascii() else value.encode(errors="replace").decode()
    if isinstance(value, dict):
        return {scrub(key): scrub(item) for key, item in value.items()}
    return [scrub(item) for item in value] if isinstance(value, list) else value


def text(words: str) -> Block:
    return {"type": "text", "text": scrub(words) if words.strip() else "(empty)"}


def text_of(blocks: list[Block]) -> str:
    """A reply's answer: its text after the last use of a tool."""
    parts: list[str] = []
    for block in blocks:
        if block["type"] == "text":
            parts.append(block["text"])
        elif block["type"].endswith("tool_result"):
            parts.clear()
    return "".join(parts)


def resendable(blocks: list[Block], cut: bool) -> list[Block]:
    """A reply's blocks, less those that the API sends but would not take back."""
    answered = {block.get("tool_use_id") for block in blocks}

    def keep(block: Block) -> bool:
        match block["type"]:
            case "text":
                return bool(block.get("text", "").strip())
            case "thinking":
                return bool(block.get("signature"))
            case "server_tool_use":
                return not cut or block["id"] in answered
        return True

    kept = [scrub(block) for block in blocks if keep(block)]
    while cut and kept and kept[-1]["type"].endswith("thinking"):
        kept.pop()
    return kept


def result(call: Block, outcome: Event | None, remote: bool, limit: int) -> Block:
    block: Block = {"type": "tool_result", "tool_use_id": call["id"]}
    if outcome is None:
        return block | {"is_error": True, "content": _NO_RESULT}
    if outcome.kind == "step_failed":
        failure = details.Failed.of(outcome)
        words = clip(f"{failure.type}: {failure.message}", limit)
        return block | {"is_error": True, "content": words}
    child = details.Awaited.of(outcome)  # It has a status only if the tool is an agent.
    if child.status not in ("", "completed"):
        words = clip(f"The agent's run {child.status}. {child.error or ''}", limit)
        return block | {"is_error": True, "content": words}
    value = codec.decode(outcome.value or b"")
    value = value["output"] if child.status else value
    if remote and isinstance(value, list) and value and all(map(_is_block, value)):
        share = max(limit // len(value), 200)
        parts = [text(clip(p["text"], share)) if p["type"] == "text" else p for p in value]
        return block | {"content": parts}
    return block | {"content": text(clip(spell(value), limit))["text"]}


def spell(value: object) -> str:
    return (
        value if isinstance(value, str) else json.dumps(codec.jsonable(value), ensure_ascii=False)
    )


def _is_block(part: object) -> bool:
    return isinstance(part, dict) and part.get("type") in ("text", "image")


def clip(words: str, limit: int) -> str:
    if len(words) <= limit:
        return words
    head, tail = limit * 3 // 4, limit // 4
    notice = f"\n[truncated: {len(words) - head - tail:,} characters cut here to fit the context]\n"
    return words[:head] + notice + words[len(words) - tail :]


def weight(blocks: list[Block]) -> int:
    """No fewer than the tokens that these blocks take."""
    total = 0
    for block in blocks:
        if block["type"] == "image":
            total += _IMAGE_TOKENS
        elif block["type"] == "tool_result" and isinstance(block["content"], list):
            total += weight(block["content"]) + 60
        else:
            total += len(msgspec.json.encode(block))
    return total


def transcript(messages: list[Block], limit: int) -> str:
    """The conversation as plain text of about ``limit`` characters. The longest parts lose most."""
    parts = [part for message in messages for part in _spell(message["role"], message["content"])]
    left, each = limit, limit
    for index, size in enumerate(sorted(map(len, parts))):
        each = left // (len(parts) - index)
        if size > each:
            break
        left -= size
    return clip("\n\n".join(clip(part, max(each, 200)) for part in parts), limit)


def _spell(role: str, blocks: list[Block] | str) -> Iterator[str]:
    for block in [text(blocks)] if isinstance(blocks, str) else blocks:
        if block["type"] == "text":
            yield f"{role}: {block['text']}"
        elif block["type"].endswith("tool_use"):
            yield f"{role} calls {block['name']}: {json.dumps(block['input'], ensure_ascii=False)}"
        elif block["type"] == "tool_result":
            yield from _spell("error" if block.get("is_error") else "result", block["content"])
