"""One streamed call of Chat Completions through the ``openai`` SDK, and the ways it can fail."""

from __future__ import annotations

import contextlib
import functools
import importlib
from collections.abc import Callable
from typing import Any

import httpx2
import openai
import trio

from actors._common.failure import sole
from actors._common.redaction import redact
from actors.agent._content import Block
from actors.agent._openai_reply import Completion
from actors.agent._trouble import Trouble, refusal

# An address and a key, or a simulation's transport.
Endpoint = tuple[str, str] | httpx2.AsyncBaseTransport

_CALL_S = 3600.0
_NO_KEY = "none"  # Given no key, the SDK would look for one of its own.
_OPTIONS = {"extra_headers": "headers", "extra_query": "params", "timeout": "timeout"}
_STATUSES = {
    "invalid_request_error": 400,
    "context_length_exceeded": 400,
    "insufficient_quota": 429,
}
_NEVER_SENT = (httpx2.ConnectError, httpx2.ConnectTimeout, httpx2.PoolTimeout)
_NEVER_SENDABLE = (httpx2.LocalProtocolError, httpx2.InvalidURL, UnicodeEncodeError)


@functools.lru_cache(maxsize=16)
def _client(endpoint: Endpoint) -> openai.AsyncOpenAI:
    """It never retries by itself: a wait must be durable, and each call must be counted."""
    if isinstance(endpoint, tuple):
        url, key = endpoint
        return openai.AsyncOpenAI(
            base_url=url, api_key=key or _NO_KEY, admin_api_key="", max_retries=0,
            timeout=httpx2.Timeout(600, connect=10),
        )  # fmt: skip
    client = openai.AsyncOpenAI(
        base_url="http://127.0.0.1/v1", api_key=_NO_KEY, admin_api_key="", max_retries=0,
        http_client=httpx2.AsyncClient(transport=endpoint, trust_env=False),
    )  # fmt: skip
    # A simulation takes nothing from the environment, and no timing from a thread.
    client.organization = client.project = None
    client._custom_headers, client._platform = {}, "Linux"
    return client


async def call(
    endpoint: Endpoint, request: Block, body: Block, on_text: Callable[[str], None]
) -> Block | Trouble:
    """Send ``body``, which is the translation of ``request``."""
    reply, accepted, began = Completion(request), False, False
    options: Any = {sdk: body[ours] for ours, sdk in _OPTIONS.items() if body.get(ours)}
    body = {name: value for name, value in body.items() if name not in _OPTIONS}
    try:
        with trio.fail_after(_CALL_S):
            # Not `create`, which walks the whole history, and makes a model of each chunk.
            async with await _client(endpoint).post(
                "/chat/completions", cast_to=object, body=body, options=options,
                stream=True, stream_cls=openai.AsyncStream[object],
            ) as stream:  # fmt: skip
                accepted = True
                async for chunk in stream:
                    began = True
                    if isinstance(chunk, dict) and (text := reply.add(chunk)):
                        on_text(text)
    except Exception as error:
        return _diagnose(sole(error), accepted)
    if not began:
        billed = "html" not in stream.response.headers.get("content-type", "")
        return Trouble("wait", "the API's stream held no message; is the endpoint right?", billed)
    if reply.flaw:
        return Trouble("wait", f"the API's stream {reply.flaw}", cut_off=True)
    return reply.message()


def _diagnose(error: BaseException, accepted: bool) -> Trouble:
    if isinstance(error, openai.APIStatusError):
        said, headers = _said(error), error.response.headers
        return refusal(error.status_code, said, headers, kind=error.type, code=error.code)
    if type(error) is openai.APIError:
        return _in_stream(error)
    cause = error.__cause__ or error
    if not accepted and isinstance(cause, _NEVER_SENDABLE):  # Its message would quote the key.
        return Trouble("person", "OPENAI_API_KEY or the server's address is malformed")
    message = redact(f"{type(cause).__name__}: {cause}")
    if accepted or isinstance(error, openai.APIConnectionError | trio.TooSlowError):
        return Trouble("wait", message, cut_off=not isinstance(cause, _NEVER_SENT))
    return Trouble("person", message)


def _in_stream(error: openai.APIError) -> Trouble:
    """Some servers answer 200 at once, and then give a refusal's status as an error's code."""
    code = error.code or ""
    named = _STATUSES.get(code) or _STATUSES.get(error.type or "", 500)
    status = int(code) if code.isdecimal() else named
    found = refusal(status, _said(error), {}, kind=error.type, code=code)
    return Trouble(found.remedy, found.message, cut_off=True, window=found.window)


def _said(error: openai.APIError) -> str:
    body = error.body
    if not isinstance(body, dict):
        return str(body or error.message)
    about = body.get("metadata")  # OpenRouter puts the words of the model's own API here.
    raw = about.get("raw", "") if isinstance(about, dict) else ""
    return f"{body.get('message') or error.message} {raw}".rstrip()


def warm_up() -> None:
    """Import in the spawner what each child would otherwise import for itself."""
    for module in ("anyio._backends._trio", "httpcore2"):
        with contextlib.suppress(ImportError):
            importlib.import_module(module)
