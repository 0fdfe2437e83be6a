"""One streamed call of the Messages API, and what to do about each way that it can fail."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import importlib
import inspect
import json
import re
import traceback
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

import anthropic
import httpx2
import trio

from actors._common.failure import sole
from actors._common.redaction import redact
from actors.agent._splice import SplicingClient, set_aside
from actors.agent._trouble import Trouble, refusal

if TYPE_CHECKING:
    from actors.agent._provider import Provider

_CALL_S = 3600.0
_NEVER_SENT = (httpx2.ConnectError, httpx2.ConnectTimeout, httpx2.PoolTimeout)
_NEVER_SENDABLE = (httpx2.LocalProtocolError, httpx2.UnsupportedProtocol)
_SECRET_HEADER = re.compile(r"auth|key|token|secret|cookie")
_CREDENTIAL_LIBRARIES = ("botocore.", "google.")
_NO_CREDENTIALS = re.compile(r"Could not resolve (authentication|AWS credentials|API token)")
# What the SDK's `stream` takes by name and does not put in the body.
_OPTIONS = ("betas", "user_profile_id", "workspace_id", "extra_headers", "extra_query", "timeout")
# Stop reasons of betas, as the plain ones that ask the same of a client.
_STOPS = {"compaction": "pause_turn", "server_timeout": "max_tokens"}
# An error event comes with status 200, so its type says what the status would have been.
_EVENT_STATUS = {
    "invalid_request_error": 400, "validationException": 400, "authentication_error": 401,
    "billing_error": 402, "permission_error": 403, "not_found_error": 404, "request_too_large": 413,
}  # fmt: skip


class _HttpClient(SplicingClient, anthropic.DefaultAsyncHttpxClient):
    """With the SDK's own limits, proxies and keep-alive."""


def connect(kind: Any, **settings: Any) -> Any:
    """It never retries by itself: a wait must be durable, and each call must be counted."""
    http = _HttpClient()
    return kind(
        **settings, http_client=http, max_retries=0, timeout=httpx2.Timeout(600, connect=10)
    )


@functools.cache
def anthropic_client() -> Any:
    return connect(anthropic.AsyncAnthropic)


@functools.lru_cache(maxsize=8)
def _simulated_client(stand_in: Callable[..., Any], transport: httpx2.AsyncBaseTransport) -> Any:
    """It takes no address, key or proxy from the environment."""
    http = SplicingClient(transport=transport, trust_env=False)
    client = stand_in(base_url="http://127.0.0.1", http_client=http, max_retries=0)
    client._custom_headers = {}  # It has read ANTHROPIC_CUSTOM_HEADERS, which may hold a key.
    client._platform = "Linux"  # Or it asks in a thread, whose timing no seed repeats.
    return client


async def call(
    provider: Provider,
    request: dict[str, Any],
    on_text: Callable[[str], None],
    transport: httpx2.AsyncBaseTransport | None = None,
) -> dict[str, Any] | Trouble:
    began = ended = False
    late_usage: dict[str, Any] = {}
    try:
        client = (
            _simulated_client(provider._stand_in, transport) if transport else provider._client()
        )
        with trio.fail_after(_CALL_S):
            async with _open_stream(client, request) as stream:
                async for event in stream:
                    began, ended = True, ended or event.type == "message_stop"
                    if event.type == "text":
                        on_text(event.text)
                    elif event.type == "message_delta":  # The SDK keeps only some of its fields.
                        late_usage |= event.usage.to_dict(exclude_none=True, warnings=False)
                if ended and (stop := stream.current_message_snapshot.stop_reason):
                    message = stream.current_message_snapshot.to_dict(mode="python", warnings=False)
                    usage = message["usage"] | late_usage
                    return {**message, "stop_reason": _STOPS.get(stop, stop), "usage": usage}
    except Exception as error:
        await _finish_readers(error)
        return _diagnose(provider, sole(error), began)
    what = "ended before the reply did" if began else "held no message; is the endpoint right?"
    return Trouble("wait", f"the API's stream {what}", cut_off=began)


def _open_stream(client: Any, request: dict[str, Any]) -> Any:
    body = dict(request)
    options = {name: value for name in _OPTIONS if (value := body.pop(name, None))}
    body |= body.pop("extra_body", None) or {}
    body = set_aside(body)
    if isinstance(options.get("betas"), str):
        options["betas"] = [options["betas"]]
    headers = map(str.lower, [*client._custom_headers, *options.get("extra_headers", ())])
    # Only the beta reader knows the blocks and the deltas that betas add.
    is_beta = "betas" in options or "anthropic_beta" in body or "anthropic-beta" in headers
    # As `extra_body`, since the SDK's own parameters leave out those that it does not know.
    return (client.beta if is_beta else client).messages.stream(
        model=body["model"], max_tokens=body["max_tokens"], messages=[], extra_body=body, **options
    )


async def _finish_readers(error: Exception) -> None:
    """At an error event the SDK closes the response, but drops the generators that were reading it.

    Trio would warn of each when it is collected. Reading on ends them all, and closing would not.
    """
    if isinstance(error, anthropic.APIStatusError):
        frame, _ = list(traceback.walk_tb(error.__traceback__))[-1]
        for reader in filter(inspect.isasyncgen, list(frame.f_locals.values())):
            with trio.move_on_after(1), contextlib.suppress(Exception):
                async for _ in reader:
                    pass


def _diagnose(provider: Provider, error: BaseException, began: bool) -> Trouble:
    if isinstance(error, anthropic.APIStatusError):
        return _refused(error, began)
    cause = error.__cause__ or error
    if isinstance(cause, _NEVER_SENDABLE):  # Its message would quote the key.
        return Trouble("person", f"{provider._key_and_address} is malformed")
    if type(cause).__module__.startswith(_CREDENTIAL_LIBRARIES) and not began:
        # Its message may quote a secret that we have never seen, and so cannot redact.
        if isinstance(error, anthropic.APIConnectionError):
            return Trouble("wait", error.message)
        return Trouble("person", f"{provider._no_credentials} ({type(cause).__name__})")
    message = redact(f"{type(cause).__name__}: {cause}")
    if began or isinstance(
        error, anthropic.APIConnectionError | httpx2.HTTPError | trio.TooSlowError
    ):
        return Trouble("wait", message, cut_off=not isinstance(cause, _NEVER_SENT))
    return Trouble(
        "person", provider._no_credentials if _NO_CREDENTIALS.search(message) else message
    )


def _refused(error: anthropic.APIStatusError, began: bool) -> Trouble:
    kind, said = _words_of(error)
    secrets = list(_secrets_of(error.request))
    if error.status_code >= 300:
        status, headers = error.status_code, error.response.headers
        return refusal(status, said, headers, kind=kind, code=error.error_code, secrets=secrets)
    trouble = refusal(_EVENT_STATUS.get(kind, 500), said, {}, kind=kind, code=error.error_code)
    message = redact(f"the API's stream ended with {kind}: {said}", secrets)
    return dataclasses.replace(trouble, message=message, cut_off=began)


def _words_of(error: anthropic.APIStatusError) -> tuple[str, str]:
    """An error's type and message. Bedrock and Vertex each have a shape of their own for them."""
    body = error.body[0] if isinstance(error.body, list) and error.body else error.body
    inner = body.get("error", body) if isinstance(body, dict) else None
    fields = inner if isinstance(inner, dict) else {}
    of_aws = error.response.headers.get("x-amzn-errortype", "").partition(":")[0]
    kind = fields.get("type") or fields.get("status") or of_aws or "error"
    return str(kind), str(fields.get("message") or fields.get("Message") or error.message)


def _secrets_of(request: httpx2.Request) -> Iterator[str]:
    """As they were sent, wherever they came from. AWS quotes a session token in some errors."""
    for name, value in request.headers.items():
        if _SECRET_HEADER.search(name):
            yield value.removeprefix("Bearer ")


def warm_up(provider: Provider) -> None:
    """Build in the spawner what each child would otherwise build for itself. This makes one call,
    which starts no thread, to a transport that never leaves the process."""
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
        request = {"model": "none", "max_tokens": 1, "messages": []}
        trio.run(call, provider, request, lambda _: None, transport)
        for module in ("anyio._backends._trio", "encodings.idna"):
            importlib.import_module(module)
