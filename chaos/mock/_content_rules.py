"""The Messages API's rules for images, documents and schemas. Each function yields complaints."""

import base64
import re
import struct
from collections.abc import Iterator
from typing import Any

from chaos.mock._script import Json, blocks_of

_SIDE = 8000
_MANY_IMAGES, _SIDE_OF_MANY = 20, 2000
_IMAGES = _PAGES = 100
_IMAGE_CHARS = 5 * 1024 * 1024
_TOO_LARGE = "At least one of the image dimensions exceed max allowed size"
_CACHE_MARKS = 4
_PROPERTY = re.compile(r"[a-zA-Z0-9_.-]{1,64}")
_TYPES = ("object", "array", "string", "integer", "number", "boolean", "null")
_UNENFORCED = (
    "minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf", "minLength",
    "maxLength", "maxItems", "uniqueItems", "prefixItems", "patternProperties", "oneOf",
)  # fmt: skip


def pictures(block: Json) -> int:
    """How many pictures the model sees in a block: one for an image, and one for a PDF's page."""
    if block.get("type") == "document" and block["source"]["type"] == "base64":
        return len(re.findall(rb"/Type\s*/Page\b", _data(block))) or 1
    return int(block.get("type") == "image")


def _data(block: Json, chars: int | None = None) -> bytes:
    try:
        return base64.b64decode(block["source"]["data"][:chars], validate=True)
    except ValueError:
        return b""


def _measure(block: Json) -> tuple[str, int]:
    """An image's real media type and its longer side, or "" if it is no image."""
    data = _data(block, None if block["source"]["data"].startswith("/9j/") else 64)
    try:
        if data.startswith(b"\x89PNG\r\n\x1a\n"):
            return "image/png", max(struct.unpack(">II", data[16:24]))
        if data.startswith(b"GIF8"):
            return "image/gif", max(struct.unpack("<HH", data[6:10]))
        if data[8:12] == b"WEBP":
            return "image/webp", _webp_side(data[12:16], data[20:30])
        while data.startswith(b"\xff"):
            if data[1] in b"\xc0\xc1\xc2":
                return "image/jpeg", max(struct.unpack(">HH", data[5:9]))
            data = data[2 if data[1] == 0xD8 else 2 + int.from_bytes(data[2:4]) :]
    except (struct.error, IndexError):
        pass
    return "", 0


def _webp_side(chunk: bytes, head: bytes) -> int:
    offset, step, bits, base = {b"VP8X": (32, 24, 24, 1), b"VP8L": (8, 14, 14, 1)}.get(
        chunk, (48, 16, 14, 0)
    )
    number = int.from_bytes(head, "little") >> offset
    return base + max(number % (1 << bits), (number >> step) % (1 << bits))


def _with_inner(block: Json, where: str) -> Iterator[tuple[Json, str]]:
    yield block, where
    if block["type"] == "tool_result" and isinstance(block.get("content"), list):
        for index, inner in enumerate(block["content"]):
            yield inner, f"{where}.tool_result.content.{index}"


def of_block(outer: Json, role: str, place: str) -> Iterator[str]:
    for block, where in _with_inner(outer, place):
        kind = block["type"]
        if kind not in ("image", "document"):
            continue
        source, where = block["source"], f"{where}.{kind}.source.base64"
        if role != "user":
            yield f"{place}: `{kind}` blocks are not permitted within assistant turns"
        if source["type"] != "base64":
            continue
        if not (data := _data(block)):
            yield f"{where}: invalid base64 data"
        elif kind == "image":
            yield from _of_image(block, where)
        elif source["media_type"] != "application/pdf" or b"%PDF-" not in data[:1029]:
            yield f"{where}.data: The PDF specified was not valid"
        elif pictures(block) > _PAGES:
            yield f"{where}.data: A maximum of {_PAGES} PDF pages may be provided"


def _of_image(block: Json, where: str) -> Iterator[str]:
    source, (media_type, side) = block["source"], _measure(block)
    if len(source["data"]) > _IMAGE_CHARS:
        yield f"{where}: image exceeds 5 MB maximum"
    if not media_type:
        yield f"{where}: Could not process image"
    if media_type != source["media_type"]:
        yield f"{where}.data: Image does not match the provided media type {source['media_type']}"
    if side > _SIDE:
        yield f"{where}.data: {_TOO_LARGE}: {_SIDE} pixels"


def of_request(body: Json) -> Iterator[str]:
    """The rules that span messages, and those of the output's schema."""
    blocks = [
        block
        for message in body["messages"]
        for outer in blocks_of(message["content"])
        for block, _ in _with_inner(outer, "")
    ]
    images = [block for block in blocks if block["type"] == "image"]
    if len(images) > _IMAGES:
        yield f"too much media: {len(images)} images > {_IMAGES}"
    inline = (image for image in images if image["source"]["type"] == "base64")
    if len(images) > _MANY_IMAGES and any(_measure(x)[1] > _SIDE_OF_MANY for x in inline):
        yield (f"{_TOO_LARGE} for many-image requests: {_SIDE_OF_MANY} pixels")
    marked = [body, *blocks, *body.get("tools", ()), *blocks_of(body.get("system") or [])]
    if sum(bool(each.get("cache_control")) for each in marked) > _CACHE_MARKS:
        yield f"A maximum of {_CACHE_MARKS} blocks with cache_control may be provided"
    if format := (body.get("output_config") or {}).get("format"):
        yield from _of_enforced(format["schema"], "output_config.format.schema")


def of_tool(tool: Json, where: str) -> Iterator[str]:
    schema = tool["input_schema"]
    if not all(map(_PROPERTY.fullmatch, schema.get("properties", ()))):
        yield f"{where}.input_schema.properties: keys should match '^{_PROPERTY.pattern}$'"
    for part in _parts(schema):
        types = part.get("type", [])
        known = all(each in _TYPES for each in (types if isinstance(types, list) else [types]))
        well_formed = isinstance(part.get("required", []), list)
        if not known or not well_formed or isinstance(part.get("items"), list):
            yield f"{where}.input_schema: JSON schema is invalid. It must match draft 2020-12"
    if tool.get("strict"):
        yield from _of_enforced(schema, f"{where}.input_schema")


def _parts(schema: Any) -> Iterator[Json]:
    if isinstance(schema, dict):
        yield schema
        named = [part for key in ("properties", "$defs") for part in schema.get(key, {}).values()]
        listed = [part for key in ("anyOf", "allOf", "oneOf") for part in schema.get(key, ())]
        for part in (*named, *listed, schema.get("items"), schema.get("additionalProperties")):
            yield from _parts(part)


def _of_enforced(schema: Json, where: str) -> Iterator[str]:
    """For a schema under which the API decodes."""
    for part in _parts(schema):
        if part.get("type") == "object" and part.get("additionalProperties") is not False:
            yield f"{where}: For 'object' type, 'additionalProperties' must be set to false"
        if not part.keys() & {"type", "anyOf", "allOf", "enum", "const", "$ref"}:
            yield f"{where}: Schema type is missing"
        for key in _UNENFORCED:
            if key in part:
                yield f"{where}: property '{key}' is not supported"
    uses = {
        name: {part["$ref"].rpartition("/")[2] for part in _parts(definition) if "$ref" in part}
        for name, definition in schema.get("$defs", {}).items()
    }
    while leaves := [name for name, used in uses.items() if not used & uses.keys()]:
        uses = {name: used for name, used in uses.items() if name not in leaves}
    if uses:
        yield f"{where}: Circular reference detected in schema definitions: {min(uses)}"
