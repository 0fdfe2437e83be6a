"""Images and documents: what a prompt may hold, and how large they are. No I/O."""

from __future__ import annotations

import base64
import contextlib
import json
import re
import struct
import zlib
from collections.abc import Mapping
from typing import Any

from actors._common.errors import UsageError

KINDS = ("image", "document")

_IMAGE_TOKENS = 5000
_PAGE_TOKENS = 2 * _IMAGE_TOKENS  # The model is given a page's picture and its text.
_LONGEST_SIDE = 8000
_IMAGE_CHARS = 5 * 1024 * 1024
_INFLATED_BYTES = 32 * 1024 * 1024
_MAGIC = {
    "image/png": rb"\x89PNG\r\n\x1a\n",
    "image/jpeg": rb"\xff\xd8\xff",
    "image/gif": rb"GIF8[79]a",
    "image/webp": rb"RIFF.{4}WEBP",
    "application/pdf": rb".{0,1024}?%PDF-",
}
# For each kind of block, its kinds of source, and the field that holds each one's substance.
_SOURCES = {
    "image": {"base64": "data", "url": "url", "file": "file_id"},
    "document": {
        "base64": "data", "url": "url", "file": "file_id", "text": "data", "content": "content",
    },
}  # fmt: skip
_OTHERS = {"text": "text", "search_result": "content", "container_upload": "file_id"}
_PAGE = re.compile(rb"/Type\s*/Page(?![A-Za-z])")
_PACKED = re.compile(rb"/ObjStm.{0,500}?stream\r?\n", re.S)


def check_prompt(prompt: str | list[Any]) -> None:
    """Refuse what no model could read. Limits of size differ, and are left to the provider."""
    if not (prompt.strip() if isinstance(prompt, str) else prompt):
        raise UsageError("the prompt is empty")
    for index, block in enumerate([] if isinstance(prompt, str) else prompt):
        if problem := problem_of(block):
            raise UsageError(f"prompt[{index}]: {problem}")


def problem_of(block: Any) -> str | None:
    kinds = [*_SOURCES, *_OTHERS]
    if not isinstance(block, dict) or (kind := block.get("type")) not in kinds:
        return f"a content block is a dict whose type is one of {', '.join(kinds)}"
    try:
        json.dumps(block, allow_nan=False)
    except (TypeError, ValueError) as error:
        return f"a block must be JSON, with its data as base64 text: {error}"
    if kind in _OTHERS:
        return _lack(block, _OTHERS[kind])
    source, forms = block.get("source"), _SOURCES[kind]
    if not isinstance(source, dict) or source.get("type") not in [*forms]:
        return f"its source must be a dict whose type is one of {', '.join(forms)}"
    if lack := _lack(source, forms[source["type"]]):
        return lack
    if isinstance(source.get("content"), list):
        return next(filter(None, map(problem_of, source["content"])), None)
    if source["type"] != "base64":
        return None
    allowed = [name for name in _MAGIC if name.startswith("image/") == (kind == "image")]
    if source.get("media_type") not in allowed:
        return f"its media_type must be one of {', '.join(allowed)}"
    if not (data := _decoded(source)):
        return "its data is not base64"
    if not re.match(_MAGIC[source["media_type"]], data, re.S):
        return f"its data is not {source['media_type']}"
    return None


def _lack(holder: dict[str, Any], field: str) -> str | None:
    value = holder.get(field)
    present = value.strip() if isinstance(value, str) else field == "content" and value
    return None if present else f"its {field} is missing or empty"


def _decoded(source: Mapping[str, Any]) -> bytes:
    try:
        return base64.b64decode(source["data"], validate=True)
    except ValueError:
        return b""


def is_unfit(block: Mapping[str, Any]) -> bool:
    """Whether this is an image that the Messages API is known to refuse."""
    source = block.get("source", {})
    if block["type"] != "image" or source.get("type") != "base64":
        return False
    if len(source["data"]) > _IMAGE_CHARS or problem_of(block):
        return True
    with contextlib.suppress(struct.error, IndexError):
        return max(_sides(source["media_type"], _decoded(source))) > _LONGEST_SIDE
    return True


def _sides(media_type: str, data: bytes) -> tuple[int, ...]:
    if media_type == "image/png":
        return struct.unpack_from(">II", data, 16)
    if media_type == "image/gif":
        return struct.unpack_from("<HH", data, 6)
    if media_type == "image/jpeg":
        at = 2
        while data[at + 1] not in (0xC0, 0xC1, 0xC2):  # A frame's header.
            at += 2 + struct.unpack_from(">H", data, at + 2)[0]
        return struct.unpack_from(">HH", data, at + 5)
    if data[12:16] == b"VP8X":
        return tuple(int.from_bytes(data[at : at + 3], "little") + 1 for at in (24, 27))
    if data[12:16] == b"VP8L":
        (bits,) = struct.unpack_from("<I", data, 21)
        return (bits & 0x3FFF) + 1, (bits >> 14 & 0x3FFF) + 1
    return tuple(side & 0x3FFF for side in struct.unpack_from("<HH", data, 26))


def most_tokens(block: Mapping[str, Any], window: int) -> int:
    """For an image or a PDF. One whose pages cannot be counted may fill the window."""
    if block["type"] == "image":
        return _IMAGE_TOKENS
    pages = _pages(_decoded(block["source"])) if block["source"]["type"] == "base64" else 0
    return min(pages * _PAGE_TOKENS or window, window)


def _pages(pdf: bytes) -> int:
    """No fewer than it has, or 0 if they cannot be counted. Most are in compressed streams."""
    pages, room = len(_PAGE.findall(pdf)), _INFLATED_BYTES
    for packed in _PACKED.finditer(pdf):
        try:
            objects = zlib.decompressobj().decompress(memoryview(pdf)[packed.end() :], room)
        except zlib.error:
            return 0
        pages, room = pages + len(_PAGE.findall(objects)), room - len(objects)
        if room <= 0:
            return 0
    return pages
