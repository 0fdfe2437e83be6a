"""Content blocks in the forms that the Messages API accepts. No I/O."""

from __future__ import annotations

import json
from collections.abc import Iterator
from typing import Any

import msgspec

from actors._common import codec
from actors._journal.core import details
from actors._journal.core.events import Event
from actors.agent import _media as media

Block = dict[str, Any]

_LARGEST_WINDOW = 1_000_000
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


def are_blocks(value: object) -> bool:
    """Whether a message is content for the model, and not data to be spelled out."""
    if not (isinstance(value, list) and value):
        return False
    return all(
        isinstance(x, dict) and x.get("type") in ("text", "image", "document") for x in value
    )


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
    child = details.Awaited.of(outcome)  # It has a status only if the tool is a child run.
    if child.status not in ("", "completed"):
        words = clip(f"The agent's run {child.status}. {child.error or ''}", limit)
        return block | {"is_error": True, "content": words}
    value = codec.decode(outcome.value or b"")
    match value:
        case {"output": answer, "usage": {"cut_off_calls": _}} if child.status:  # An agent's.
            value = answer
    corrected = details.Corrected.of(outcome).arguments
    note = corrected and f"A person corrected this call, which ran with {clip(corrected, limit)}\n"
    if remote and isinstance(value, list) and value and all(map(_is_block, value)):
        share = max(limit // len(value), 200)
        parts = [text(clip(p["text"], share)) if p["type"] == "text" else p for p in value]
        return block | {"content": [text(note), *parts] if note else parts}
    return block | {"content": text(note + clip(spell(value), limit))["text"]}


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


def weight(blocks: list[Block], window: int = _LARGEST_WINDOW) -> int:
    """No fewer than the tokens that these blocks take in a request that fits the window."""
    total = 0
    for block in blocks:
        source = block["source"] if block["type"] in media.KINDS else {}
        if isinstance(source.get("content"), list):
            total += weight(source["content"], window) + _bytes(block | {"source": None})
        elif source and source["type"] not in ("text", "content"):
            labels = _bytes(block | {"source": None}) if block["type"] == "document" else 0
            total += media.most_tokens(block, window) + labels
        elif block["type"] == "tool_result" and isinstance(block["content"], list):
            total += weight(block["content"], window) + 60
        else:
            total += _bytes(block)
    return total


def _bytes(block: Block) -> int:
    return len(msgspec.json.encode(block))


def transcript(messages: list[Block], limit: int) -> str:
    """The conversation as plain text of about ``limit`` characters. The longest parts lose most."""
    parts = [part for m in messages for part in spell_blocks(m["role"], m["content"])]
    left, each = limit, limit
    for index, size in enumerate(sorted(map(len, parts))):
        each = left // (len(parts) - index)
        if size > each:
            break
        left -= size
    return clip("\n\n".join(clip(part, max(each, 200)) for part in parts), limit)


def spell_blocks(role: str, blocks: list[Block] | str) -> Iterator[str]:
    for block in [text(blocks)] if isinstance(blocks, str) else blocks:
        if block["type"] == "text":
            yield f"{role}: {block['text']}"
        elif block["type"].endswith("tool_use"):
            yield f"{role} calls {block['name']}: {json.dumps(block['input'], ensure_ascii=False)}"
        elif block["type"] == "tool_result":
            yield from spell_blocks(
                "error" if block.get("is_error") else "result", block["content"]
            )
        elif block["type"] in media.KINDS:
            yield f"{role}: [{block['type']}]"
        elif not block["type"].endswith("thinking"):  # Such as what a server tool found.
            found = json.dumps(_readable(block.get("content", block)), ensure_ascii=False)
            yield f"{block['type']}: {found}"


def _readable(value: Any) -> Any:
    if isinstance(value, list):
        return [*map(_readable, value)]
    if not isinstance(value, dict):
        return value
    opaque = "data" if value.get("type") == "base64" else ""
    return {k: _readable(v) for k, v in value.items() if k != opaque and "encrypted" not in k}
