"""The places that serve the Messages API, and how each differs: its path, body, errors and framing."""

import base64
import json
import re
import struct
import zlib
from dataclasses import dataclass
from urllib.parse import unquote

from chaos.mock._reply import error_body
from chaos.mock._rules import require
from chaos.mock._script import Fault, Json, blocks_of

_JSON = {"content-type": "application/json"}
_MOST_MARKS = 4
# The SDK's own arguments, which it never puts in a body.
_SDK_OPTIONS = {
    "betas", "extra_body", "extra_headers", "extra_query", "timeout", "user_profile_id",
    "workspace_id",
}  # fmt: skip
_NEED_A_BETA = {"context_management", "fallbacks", "mcp_servers"}
_NOT_ON_CLOUDS = {
    "cache_control", "container", "inference_geo", "mcp_servers", "model", "service_tier", "speed",
}  # fmt: skip
_BEDROCK_PATH = re.compile(r"/model/(.+)/invoke(-with-response-stream)?")
_VERTEX_PATH = re.compile(
    r"(?:/v1)?/projects/[^/]+/locations/[^/]+/publishers/anthropic/models/(.+):(?:streamR|r)awPredict"
)
_AWS_ERRORS = {
    "ValidationException": (400, 413),
    "AccessDeniedException": (401, 403),
    "ResourceNotFoundException": (404,),
    "ThrottlingException": (429,),
    "ServiceUnavailableException": (503, 529),
}
_GOOGLE_ERRORS = {
    401: "UNAUTHENTICATED", 403: "PERMISSION_DENIED", 404: "NOT_FOUND", 429: "RESOURCE_EXHAUSTED",
}  # fmt: skip


@dataclass(frozen=True)
class Route:
    """As it stands, Anthropic's own API."""

    stream_type = "text/event-stream"

    def read(self, body: Json, headers: dict[str, str]) -> Json:
        """Check a body as it was sent, and return it as Anthropic's own API would have had it."""
        self._refuse(body, _SDK_OPTIONS | (set() if "anthropic-beta" in headers else _NEED_A_BETA))
        return body

    def _refuse(self, body: Json, names: set[str]) -> None:
        extra = sorted(names & body.keys())
        require(not extra, f"{', '.join(extra)}: Extra inputs are not permitted")

    def error(self, fault: Fault) -> tuple[dict[str, str], object]:
        """The headers and the JSON of an HTTP error."""
        return _JSON, error_body(fault.status, fault.message, fault.error_code)

    def frame(self, events: list[Json]) -> bytes:
        return "".join(f"event: {x['type']}\ndata: {json.dumps(x)}\n\n" for x in events).encode()

    def error_event(self, fault: Fault) -> bytes:
        return self.frame([error_body(fault.status, fault.message)])


@dataclass(frozen=True)
class _Vertex(Route):
    model: str

    def read(self, body: Json, headers: dict[str, str]) -> Json:
        require("anthropic_version" in body, "anthropic_version: Field required")
        self._refuse(body, _NOT_ON_CLOUDS)
        return super().read(body, headers) | {"model": self.model}

    def error(self, fault: Fault) -> tuple[dict[str, str], object]:
        """Google answers for keys and quotas, and Anthropic for the rest."""
        if (status := _GOOGLE_ERRORS.get(fault.status)) is None:
            return super().error(fault)
        return _JSON, [
            {"error": {"code": fault.status, "message": fault.message, "status": status}}
        ]


@dataclass(frozen=True)
class _Bedrock(Route):
    model: str
    streams: bool

    stream_type = "application/vnd.amazon.eventstream"

    def read(self, body: Json, headers: dict[str, str]) -> Json:
        require("anthropic_version" in body, "anthropic_version: Field required")
        self._refuse(body, _NOT_ON_CLOUDS | {"stream"} | _SDK_OPTIONS - {"user_profile_id"})
        self._refuse(body, set() if body.get("anthropic_beta") else _NEED_A_BETA)
        return body | {"model": self.model, "stream": self.streams}

    def error(self, fault: Fault) -> tuple[dict[str, str], object]:
        return _JSON | {"x-amzn-errortype": _aws_error(fault)}, {"message": fault.message}

    def frame(self, events: list[Json]) -> bytes:
        chunks = ({"bytes": base64.b64encode(json.dumps(x).encode()).decode()} for x in events)
        return b"".join(_aws_message("event", "chunk", chunk) for chunk in chunks)

    def error_event(self, fault: Fault) -> bytes:
        name = _aws_error(fault)
        return _aws_message("exception", name[0].lower() + name[1:], {"message": fault.message})


ANTHROPIC = Route()


def route_of(path: str) -> Route | None:
    path = unquote(path.partition("?")[0])
    if found := _BEDROCK_PATH.fullmatch(path):
        return _Bedrock(found[1], streams=bool(found[2]))
    if found := _VERTEX_PATH.fullmatch(path):
        return _Vertex(found[1])
    return ANTHROPIC if path == "/v1/messages" else None


def _aws_error(fault: Fault) -> str:
    named = (name for name, statuses in _AWS_ERRORS.items() if fault.status in statuses)
    return next(named, "InternalServerException")


def _aws_message(kind: str, name: str, payload: Json) -> bytes:
    """One message of AWS's binary event stream: two lengths, headers and a payload, with checksums."""
    fields = {":message-type": kind, f":{kind}-type": name, ":content-type": "application/json"}
    headers = b"".join(
        struct.pack(f">B{len(key)}sBH", len(key), key.encode(), 7, len(value)) + value.encode()
        for key, value in fields.items()  # 7 is the type of a string.
    )
    data = json.dumps(payload).encode()
    prelude = struct.pack(">II", 16 + len(headers) + len(data), len(headers))
    message = prelude + struct.pack(">I", zlib.crc32(prelude)) + headers + data
    return message + struct.pack(">I", zlib.crc32(message))


def without_last_mark(body: Json) -> Json:
    """Check a body's cache marks, and take off that of its last block, which the next will lack."""
    try:
        *earlier, last = body["messages"]
        blocks = [block for message in body["messages"] for block in blocks_of(message["content"])]
        holders = [body, *body.get("tools", ()), *blocks_of(body.get("system") or []), *blocks]
        marked = [holder for holder in holders if holder.get("cache_control")]
        *before, block = blocks_of(last["content"])
    except (AttributeError, KeyError, TypeError, ValueError):
        return body  # The rules for a conversation say what is wrong with it.
    require(
        len(marked) <= _MOST_MARKS,
        f"A maximum of {_MOST_MARKS} blocks with cache_control may be provided. Found {len(marked)}.",
    )
    require(
        not any(holder.get("type") in ("thinking", "redacted_thinking") for holder in marked),
        "thinking.cache_control: Extra inputs are not permitted",
    )
    if not block.get("cache_control"):
        return body
    bare = {key: value for key, value in block.items() if key != "cache_control"}
    return body | {"messages": [*earlier, {**last, "content": [*before, bare]}]}
