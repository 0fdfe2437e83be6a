"""One streamed call of the Messages API, and what to do about each way that it can fail."""

from __future__ import annotations

import contextlib
import email.utils
import functools
import importlib
import json
import math
import os
import re
import time
from collections.abc import Callable
from typing import Any

import anthropic
import httpx2
import trio

from actors._common.failure import sole
from actors.agent._trouble import Trouble

_CALL_S = 3600.0
_LONGEST_WAIT_S = 86_400.0
_SECRETS = ("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN")
_OVERFLOW = re.compile(r"prompt is too long|context (window|limit)|too many .*tokens", re.I)
_SPENT = re.compile(r"spend.limit|usage.limit|credit.balance|billing", re.I)
_NEVER_SENT = (httpx2.ConnectError, httpx2.ConnectTimeout, httpx2.PoolTimeout)
_NEVER_SENDABLE = (httpx2.LocalProtocolError, httpx2.UnsupportedProtocol)


@functools.cache
def _client() -> anthropic.AsyncAnthropic:
    """It never retries by itself: a wait must be durable, and each call must be counted."""
    return anthropic.AsyncAnthropic(max_retries=0, timeout=httpx2.Timeout(600, connect=10))


@functools.lru_cache(maxsize=1)
def _client_on(transport: httpx2.AsyncBaseTransport) -> anthropic.AsyncAnthropic:
    """For a simulation: it takes no address, key or proxy from the environment."""
    http = httpx2.AsyncClient(transport=transport, trust_env=False)
    client = anthropic.AsyncAnthropic(
        api_key="simulated", base_url="http://127.0.0.1", http_client=http, max_retries=0
    )
    client._custom_headers = {}  # It has read ANTHROPIC_CUSTOM_HEADERS, which may hold a key.
    client._platform = "Linux"  # Or it asks in a thread, whose timing no seed repeats.
    return client


async def call(
    request: dict[str, Any],
    on_text: Callable[[str], None],
    transport: httpx2.AsyncBaseTransport | None = None,
) -> dict[str, Any] | Trouble:
    body = dict(request)
    betas = body.pop("betas", None)
    headers = {"anthropic-beta": ",".join(betas)} if betas else None
    began = ended = False
    try:
        with trio.fail_after(_CALL_S):
            # As `extra_body`, since the SDK would otherwise walk the whole history on every turn.
            async with (_client_on(transport) if transport else _client()).messages.stream(
                model=body["model"], max_tokens=body["max_tokens"], messages=[],
                extra_body=body, extra_headers=headers,
            ) as stream:  # fmt: skip
                async for event in stream:
                    began, ended = True, event.type == "message_stop"
                    if event.type == "text":
                        on_text(event.text)
                if ended and stream.current_message_snapshot.stop_reason:
                    return dict(
                        stream.current_message_snapshot.to_dict(mode="python", warnings=False)
                    )
    except Exception as error:
        return _diagnose(sole(error), began)
    what = "ended before the reply did" if began else "held no message; is the endpoint right?"
    return Trouble("wait", f"the API's stream {what}", cut_off=began)


def _diagnose(error: BaseException, began: bool) -> Trouble:
    if isinstance(error, anthropic.APIStatusError):
        return _refused(error)
    cause = error.__cause__ or error
    if isinstance(cause, _NEVER_SENDABLE):  # Its message would quote the key.
        return Trouble("person", "ANTHROPIC_API_KEY or ANTHROPIC_BASE_URL is malformed")
    message = _redact(f"{type(cause).__name__}: {cause}")
    if began or isinstance(
        error, anthropic.APIConnectionError | httpx2.HTTPError | trio.TooSlowError
    ):
        return Trouble("wait", message, cut_off=not isinstance(cause, _NEVER_SENT))
    if "authentication" in message:
        return Trouble("person", "there is no API key; set ANTHROPIC_API_KEY")
    return Trouble("person", message)


def _refused(error: anthropic.APIStatusError) -> Trouble:
    status, said = error.status_code, str(error.api_message or error.message)
    message = _redact(f"the API answered {status} {error.type or 'error'}: {said}")[:2000]
    if status < 300:  # An error event in the middle of a stream.
        return Trouble("wait", message, cut_off=True)
    if _SPENT.search(f"{error.error_code} {said}") and status < 500:
        return Trouble("person", message)
    if status == 413 or (status == 400 and _OVERFLOW.search(said)):
        limit = re.search(r"> (\d+)", said)
        return Trouble("compact", message, window=int(limit[1]) if limit else None)
    if status in (408, 409, 429) or status >= 500:
        return Trouble("wait", message, wait_s=_retry_after(error.response.headers))
    return Trouble("person", message)


def _retry_after(headers: httpx2.Headers) -> float | None:
    asked = headers.get("retry-after", "")
    for read in (
        float,
        lambda date: email.utils.parsedate_to_datetime(date).timestamp() - time.time(),
    ):
        with contextlib.suppress(ValueError, TypeError):
            if math.isfinite(wait_s := read(asked)):
                return min(max(wait_s, 0), _LONGEST_WAIT_S)
    return None


def _redact(text: str) -> str:
    for name in _SECRETS:
        if secret := os.environ.get(name, "").strip():
            text = text.replace(secret, "[redacted]")
    return text


@functools.cache
def warm_up() -> None:
    """Build in the spawner what each child would otherwise build for itself. This makes one call
    with the sync client, which starts no thread, to a transport that never leaves the process."""
    text = {"type": "text", "text": ""}
    message = {"id": "", "type": "message", "role": "assistant", "model": "", "content": []}
    usage = {"input_tokens": 0, "output_tokens": 0}
    events: list[dict[str, Any]] = [
        {"type": "message_start", "message": {**message, "usage": usage}},
        {"type": "content_block_start", "index": 0, "content_block": text},
        {"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": "."}},
        {"type": "content_block_stop", "index": 0},
        {"type": "content_block_start", "index": 1,
         "content_block": {"type": "tool_use", "id": "", "name": "", "input": {}}},
        {"type": "content_block_delta", "index": 1,
         "delta": {"type": "input_json_delta", "partial_json": "{}"}},
        {"type": "content_block_stop", "index": 1},
        {"type": "message_delta", "delta": {"stop_reason": "tool_use"}, "usage": usage},
        {"type": "message_stop"},
    ]  # fmt: skip
    stream = "".join(f"event: {event['type']}\ndata: {json.dumps(event)}\n\n" for event in events)
    headers = {"content-type": "text/event-stream"}
    transport = httpx2.MockTransport(lambda _: httpx2.Response(200, text=stream, headers=headers))
    with contextlib.suppress(Exception):  # Whatever is wrong, the first real call will report it.
        http = httpx2.Client(transport=transport, trust_env=False)
        with (
            anthropic.Anthropic(
                api_key="none", base_url="http://127.0.0.1", http_client=http
            ) as sync,
            sync.messages.stream(model="none", max_tokens=1, messages=[]) as reply,
        ):
            reply.get_final_message().to_dict(mode="python", warnings=False)
        importlib.import_module("anyio._backends._trio")
        _client().messages  # noqa: B018
