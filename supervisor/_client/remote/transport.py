"""Requests to a daemon's HTTP API, made on an event loop in a thread of their own.

So a call gives a future, as one on the control socket does, and the blocking and the async client
wait for it alike. A request is tried again while the daemon restarts, unless it may have arrived and
would then have its effect twice.
"""

from __future__ import annotations

import asyncio
import json
import threading
import time
from collections.abc import AsyncGenerator, Awaitable, Callable
from concurrent.futures import Future
from typing import Any, TypeVar
from urllib.parse import quote

import httpx

from actors._common import limits
from actors._common.backoff import backoff_s
from actors._common.errors import StoreError, UsageError

T = TypeVar("T")

_FIRST_PATIENCE_S = 5.0  # Until the daemon has once answered, the address may simply be wrong.
_PATIENCE_S = limits.DRAIN_S + 60
_SILENCE_S = 60.0  # More than a wait lasts, and than the time between a stream's heartbeats.
_NEVER_SENT = (httpx.ConnectError, httpx.ConnectTimeout)
_PASSING = (502, 503, 504)


def run_path(id: str, verb: str = "") -> str:
    """Dots are encoded too, or the id ".." would be taken for a step up."""
    return f"/v1/runs/{quote(id, safe='').replace('.', '%2E')}" + (verb and f"/{verb}")


class Transport:
    def __init__(self, url: str, token: str, user: str) -> None:
        self._url, self._token, self._user = url.rstrip("/"), token, user
        self._patience_s = _FIRST_PATIENCE_S
        self._lock = threading.Lock()
        self._thread: threading.Thread | None = None
        self._closed = False

    def submit(self, call: Callable[[], Awaitable[T]]) -> Future[T]:
        async def run() -> T:
            try:
                return await call()
            except asyncio.CancelledError:
                if self._closed:
                    raise UsageError("this client was closed") from None
                raise

        with self._lock:
            if self._closed:
                raise UsageError("this client is closed")
            if self._thread is None:
                self._thread = self._start()
            return asyncio.run_coroutine_threadsafe(run(), self._loop)

    def _start(self) -> threading.Thread:
        self._http = httpx.AsyncClient(
            headers={"authorization": f"Bearer {self._token}"},
            timeout=httpx.Timeout(_SILENCE_S, connect=5),
            limits=httpx.Limits(max_connections=None, max_keepalive_connections=20),
        )
        self._loop, self._closing = asyncio.new_event_loop(), asyncio.Event()
        thread = threading.Thread(target=self._run, name="perdure http", daemon=True)
        thread.start()
        return thread

    def _run(self) -> None:
        async def live() -> None:
            async with self._http:
                await self._closing.wait()
                calls = asyncio.all_tasks() - {asyncio.current_task()}
                for call in calls:
                    call.cancel()
                await asyncio.gather(*calls, return_exceptions=True)
                await self._loop.shutdown_asyncgens()

        with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
            runner.run(live())

    def close(self) -> None:
        with self._lock:
            was_open, self._closed = not self._closed, True
        if was_open and self._thread:
            self._loop.call_soon_threadsafe(self._closing.set)
            self._thread.join()

    async def get(self, path: str, **query: Any) -> Any:
        return self._json(await self._send("GET", path, query, None, repeatable=True))

    async def post(self, path: str, body: dict[str, Any], *, repeatable: bool) -> Any:
        return self._json(await self._send("POST", path, {}, body, repeatable=repeatable))

    async def events(self, path: str, **query: Any) -> AsyncGenerator[list[Any] | None]:
        """The data of server-sent events, until the connection ends. None means that none will come."""
        response = await self._send("GET", path, query, None, repeatable=True, stream=True)
        try:
            if response.status_code == 204:
                yield None
            pending = bytearray()
            async for chunk in response.aiter_bytes():
                pending += chunk
                if b"\n" in chunk:
                    *lines, pending = pending.split(b"\n")
                    yield [json.loads(x[6:]) for x in lines if x.startswith(b"data: ")]
        except httpx.TransportError:
            return
        finally:
            await response.aclose()

    async def _send(
        self,
        method: str,
        path: str,
        query: dict[str, Any],
        body: dict[str, Any] | None,
        *,
        repeatable: bool,
        stream: bool = False,
    ) -> httpx.Response:
        params = {k: v for k, v in (query | {"user": self._user}).items() if v not in (None, "")}
        content = None if body is None else json.dumps(body).encode()
        headers = {} if body is None else {"content-type": "application/json"}
        failures, give_up_at = 0, 0.0
        while True:
            request = self._http.build_request(
                method, self._url + path, params=params, content=content, headers=headers
            )
            try:
                response = await self._http.send(request, stream=stream)
                if response.is_success:
                    self._patience_s = _PATIENCE_S
                    return response
                await response.aread()
                code, why = self._problem(response)
                may_repeat = code == "too_many" or (repeatable and response.status_code in _PASSING)
                if not may_repeat and response.is_client_error:
                    raise UsageError._of(code, why)
                self._patience_s = _PATIENCE_S
            except httpx.TransportError as error:
                why = str(error) or type(error).__name__
                may_repeat = repeatable or isinstance(error, _NEVER_SENT)
                why += "" if may_repeat else "; the command may have been carried out"
            give_up_at = give_up_at or time.monotonic() + self._patience_s
            if not may_repeat or time.monotonic() > give_up_at:
                raise StoreError(f"cannot use the daemon at {self._url}: {why}")
            await asyncio.sleep(0.05 + backoff_s(failures := failures + 1) / 2)

    def _problem(self, response: httpx.Response) -> tuple[str, str]:
        try:
            error = response.json()["error"]
            return str(error["code"]), str(error["message"])
        except (ValueError, LookupError, TypeError):  # From a proxy, or from another service.
            return "", f"{self._url} answered {response.status_code} {response.reason_phrase}"

    def _json(self, response: httpx.Response) -> Any:
        try:
            return response.json()
        except ValueError:
            raise StoreError(f"{self._url} does not answer as a Perdure daemon does") from None
