"""Connections to MCP servers through the official SDK: made on demand, and replaced when lost."""

from __future__ import annotations

import contextlib
import json
import logging
import math
import os
import sys
from collections.abc import AsyncIterator, Callable, Iterator
from typing import Any, Literal

import msgspec
import trio
from anyio.streams.memory import MemoryObjectReceiveStream
from mcp import Client, StdioServerParameters, types
from mcp.client.stdio import stdio_client
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.exceptions import ConnectionClosedError, MCPError, SessionNotFoundError

from actors._common import limits
from actors._common.errors import OutcomeUnknown
from actors._common.text import one_line
from actors.agent._mcp import Http, MCPServer, MCPToolError, RemoteTool, Stdio, Unreachable
from actors.agent._mcp_http import Delivery, Refusal, Watcher, Withheld

_PAGES = 100
_SENDS = 3
_LONGEST_WAIT_S = 10
_AS_LISTED = "perdure/inputSchema"
_IMAGE_TYPES = ("image/gif", "image/jpeg", "image/png", "image/webp")
_IMAGE_CHARS = 5 * 1024 * 1024  # The API's limit, in base64.

# The SDK makes up errors with these codes when a reply is missing or unreadable, as after a
# gateway's 504. They cannot be told from a server's own, so none proves that a call failed.
_MADE_UP = {
    Stdio: {types.PARSE_ERROR},
    Http: {types.PARSE_ERROR, types.CONNECTION_CLOSED, types.INTERNAL_ERROR, types.INVALID_REQUEST},
}


class _Schema(msgspec.Struct):
    """The shape that the protocol demands of an input schema."""

    type: Literal["object"]
    properties: dict[str, dict[str, Any]] = {}
    required: list[str] = []


def _without_traceback(record: logging.LogRecord) -> bool:
    record.exc_info = None
    return True


# The SDK logs a page of traceback for each stray line that a server prints to stdout, and its
# OAuth tracebacks quote the token endpoint's replies.
for _logger in ("mcp.client.stdio", "mcp.client.auth.oauth2"):
    logging.getLogger(_logger).addFilter(_without_traceback)


class Connections:
    """At most one connection to each server. Cancelling the nursery stops them all."""

    def __init__(self, nursery: trio.Nursery) -> None:
        self._nursery = nursery
        self._links: dict[str, _Link] = {}

    async def ready(self, server: MCPServer) -> None:
        await self._connect(server)

    async def list_tools(self, server: MCPServer) -> list[RemoteTool]:
        link, client = await self._connect(server)
        try:
            with link.in_use():
                tools = await _list(server, client)
        except Exception as error:
            link.retire()
            raise Unreachable(link.explain("did not list its tools", error)) from None
        server._check_overrides([tool.name for tool in tools])
        return [_remote(server, tool, client.instructions or "") for tool in tools]

    async def call(
        self, server: MCPServer, tool: str, arguments: dict[str, Any]
    ) -> list[dict[str, Any]]:
        result = await self._deliver(server, tool, arguments)
        blocks = _blocks(result)
        if result.is_error:
            raise MCPToolError(server._redact("\n".join(b["text"] for b in blocks if "text" in b)))
        return [_text(server._hide_tokens(b["text"])) if "text" in b else b for b in blocks]

    async def _deliver(
        self, server: MCPServer, tool: str, arguments: dict[str, Any]
    ) -> types.CallToolResult:
        for _ in range(_SENDS - 1):
            try:
                return await self._send(server, tool, arguments)
            except _TryAgain as again:
                await trio.sleep(again.wait_s)
        try:
            return await self._send(server, tool, arguments)
        except _TryAgain as again:
            raise Unreachable(str(again)) from None

    async def _send(
        self, server: MCPServer, tool: str, arguments: dict[str, Any]
    ) -> types.CallToolResult:
        link, client = await self._connect(server)
        delivery = Delivery()
        try:
            with link.in_use(), delivery.watching():
                return await client.call_tool(tool, arguments)
        except Exception as error:
            if not delivery.may_have_run(error):
                raise _not_run(server, link, delivery.refusal, error) from None
            if _is_answer(server, error):
                raise MCPToolError(server._redact(str(error))) from None
            link.retire()
            raise OutcomeUnknown(link.explain(f"was lost in a call of {tool!r}", error)) from None

    async def _connect(self, server: MCPServer) -> tuple[_Link, Client]:
        while (link := self._links.get(server.name)) and link.is_lost():
            link.retire()
            await link.closed.wait()  # The old server may hold a lock or a port.
            if self._links.get(server.name) is link:
                del self._links[server.name]
        if link is None:
            link = self._links[server.name] = _Link(server)
            self._nursery.start_soon(link.serve)
        await link.settled.wait()
        if link.client is None or link.is_lost():
            raise Unreachable(link.explain("could not be reached", link.failure))
        return link, link.client


class _TryAgain(Exception):
    """The call certainly did not run, and sending it again may help."""

    def __init__(self, message: str, wait_s: float = 0) -> None:
        super().__init__(message)
        self.wait_s = wait_s


class _Link:
    """One connection, and for stdio one process. It has its own task, as the SDK's scopes need."""

    def __init__(self, server: MCPServer) -> None:
        self.client: Client | None = None
        self.failure: BaseException = ConnectionError("the connection closed")
        self.settled = trio.Event()
        self.closed = trio.Event()
        self._server = server
        self._scope = trio.CancelScope()
        self._users = 0
        self._retired = False
        self._at_end: Callable[[], bool] = lambda: False
        self._watcher: Watcher | None = None

    async def serve(self) -> None:
        try:
            with self._scope:
                self._scope.deadline = trio.current_time() + self._server._timeout_s
                async with Client(
                    self._open(), cache=None, middleware=[_lenient], validate_tool_results=False
                ) as client:
                    self._scope.deadline = math.inf
                    self.client = client
                    self.settled.set()
                    await trio.sleep_forever()
            if self.client is None:
                self.failure = trio.TooSlowError()
        except* Exception as errors:
            self.failure = errors
        finally:
            self._retired = True
            self.settled.set()
            self.closed.set()

    def is_lost(self) -> bool:
        return self._retired or (self.client is not None and self._at_end())

    def retire(self) -> None:
        """Take no more calls, and close once those in flight have ended."""
        self._retired = True
        if not self._users:
            self._scope.cancel()

    @contextlib.contextmanager
    def in_use(self) -> Iterator[None]:
        self._users += 1
        try:
            with trio.fail_after(self._server._timeout_s):
                yield
        finally:
            self._users -= 1
            if self._retired:
                self.retire()

    def explain(self, what: str, error: BaseException) -> str:
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        if isinstance(error, trio.TooSlowError):
            cause = f"no answer in {self._server._timeout_s:g} s; raise its timeout= if it is slow"
        elif isinstance(error, ConnectionClosedError) and isinstance(
            self._server._transport, Stdio
        ):
            cause = "its process ended; see what it wrote to stderr"
        else:
            if isinstance(error.__cause__, Withheld):
                error = error.__cause__
            cause = one_line(self._server._redact(str(error) or repr(error)), 300)
            if self._watcher and self._watcher.status >= 400:
                cause += f" (HTTP {self._watcher.status})"
        return f"MCP server {self._server.name!r} {what}: {cause}"

    @contextlib.asynccontextmanager
    async def _open(self) -> AsyncIterator[Any]:
        transport = self._server._transport
        if isinstance(transport, Stdio):
            async with stdio_client(
                _parameters(transport), sys.__stderr__ or sys.stderr
            ) as streams:
                if isinstance(read := streams[0], MemoryObjectReceiveStream):
                    # The SDK has no event for a server that dies between calls.
                    self._at_end = lambda: not read.statistics().open_send_streams
                yield streams
        else:
            self._watcher = Watcher(transport)
            async with (
                self._watcher.client(self._server._timeout_s) as http,
                streamable_http_client(
                    transport.url,
                    http_client=http,
                    max_sse_event_size=4 * _IMAGE_CHARS,
                    keep_open_on_network_error=True,
                ) as streams,
            ):
                yield streams


def _parameters(stdio: Stdio) -> StdioServerParameters:
    # The SDK gives a server its own session, so only the tag leads the sweep to it.
    tag = {limits.TAG: os.environ[limits.TAG]} if limits.TAG in os.environ else {}
    return StdioServerParameters(
        command=stdio.command, args=list(stdio.args), env={**stdio.env, **tag}, cwd=stdio.cwd
    )


def _is_answer(server: MCPServer, error: Exception) -> bool:
    return (
        isinstance(error, MCPError)
        and not isinstance(error, ConnectionClosedError | SessionNotFoundError)
        and error.code not in _MADE_UP[type(server._transport)]
    )


def _not_run(
    server: MCPServer, link: _Link, refusal: Refusal | None, error: Exception
) -> Exception:
    """What to raise for an HTTP call that was never sent, or was turned away."""
    if refusal is None or isinstance(error, ConnectionClosedError | trio.TooSlowError):
        link.retire()
        message = link.explain("could not be reached, so the call was not run", error)
        final = isinstance(error, trio.TooSlowError) or isinstance(error.__cause__, Withheld)
        return Unreachable(message) if final else _TryAgain(message)
    said = one_line(server._redact(refusal.body), 300)
    message = f"MCP server {server.name!r} did not run the call: HTTP {refusal.status} {said}"
    if refusal.session_lost:
        link.retire()
        return _TryAgain(message)
    if refusal.is_answer:
        return MCPToolError(server._redact(str(error)))
    if refusal.status == 429:
        message = f"{message.rstrip()}; try again in {refusal.wait_s:g} s"
        if refusal.wait_s <= _LONGEST_WAIT_S:
            return _TryAgain(message, refusal.wait_s)
    else:
        link.retire()  # The session may be bound to a token that has expired.
    return Unreachable(message.rstrip())


async def _lenient(message: Any, call_next: Any) -> Any:
    """Carry a malformed part past the SDK, which would refuse the whole list or result for it."""
    result = await call_next(message)
    if message.method == "tools/list":
        for tool in result["tools"]:
            tool.pop("outputSchema", None)
            if not _is_well_formed(schema := tool.get("inputSchema") or {}):
                tool.update(inputSchema={"type": "object"}, _meta={_AS_LISTED: schema})
    elif message.method == "tools/call":
        if isinstance(content := result.get("content"), list):
            result["content"] = [_readable(block) for block in content]
        elif content is None and "structuredContent" in result:
            result["content"] = []
    return result


def _readable(block: Any) -> Any:
    try:
        types.CallToolResult.model_validate({"content": [block]})
    except ValueError:
        return _text("[content that does not follow the protocol left out]")
    return block


def _is_well_formed(schema: object) -> bool:
    try:
        msgspec.convert(schema, _Schema)
    except msgspec.ValidationError:
        return False
    return True


async def _list(server: MCPServer, client: Client) -> list[types.Tool]:
    """Every page. An empty cursor is a cursor, but some servers send one to mean the end, and
    answer it with an error or with their first page."""
    tools: list[types.Tool] = []
    cursor, used = None, set[str | None]()
    for _ in range(_PAGES):
        used.add(cursor)
        try:
            page = await client.list_tools(cursor=cursor)
        except MCPError as error:
            if cursor == "" and error.code == types.INVALID_PARAMS:
                return tools
            raise
        known = {tool.name: tool for tool in tools}
        tools += (new := [tool for tool in page.tools if known.get(tool.name) != tool])
        if (cursor := page.next_cursor) is None:
            return tools
        if cursor in used and not new:
            if page.tools and "" not in used:
                raise ValueError("its pages go round in a circle")
            return tools
    raise ValueError(f"the list has more than {_PAGES} pages")


def _remote(server: MCPServer, tool: types.Tool, instructions: str) -> RemoteTool:
    hints = tool.annotations
    schema = (tool.meta or {}).get(_AS_LISTED, tool.input_schema)
    return RemoteTool(
        server=server.name,
        tool=tool.name,
        description=tool.description or tool.title or "",
        input_schema=schema if isinstance(schema, dict) else {"type": type(schema).__name__},
        idempotent=bool(hints and (hints.read_only_hint or hints.idempotent_hint)),
        needs_task=bool(tool.execution and tool.execution.task_support == "required"),
        instructions=server._hide_tokens(instructions.strip()),
    )


def _blocks(result: types.CallToolResult) -> list[dict[str, Any]]:
    """The result as content that the API accepts, which rules out blank text."""
    blocks = [block for block in map(_block, result.content) if block.get("text", "image").strip()]
    if blocks:
        return blocks
    if result.structured_content is not None:
        return [_text(json.dumps(result.structured_content, ensure_ascii=False))]
    return [_text("(no output)")]


def _block(content: types.ContentBlock) -> dict[str, Any]:
    match content:
        case types.TextContent(text=text):
            return _text(text)
        case types.EmbeddedResource(resource=types.TextResourceContents(text=text)):
            return _text(text)
        case types.ResourceLink():
            return _text(f"{content.name}: {content.uri}")
        case types.EmbeddedResource(resource=types.BlobResourceContents() as blob):
            return _binary(blob.mime_type, blob.blob)
        case types.ImageContent() | types.AudioContent():
            return _binary(content.mime_type, content.data)
    return _text(f"[{content.type} content left out]")


def _binary(media_type: str | None, data: str) -> dict[str, Any]:
    if media_type in _IMAGE_TYPES and 0 < len(data) <= _IMAGE_CHARS:
        source = {"type": "base64", "media_type": media_type, "data": data}
        return {"type": "image", "source": source}
    return _text(f"[{len(data) * 3 // 4} bytes of {media_type or 'binary data'} left out]")


def _text(text: str) -> dict[str, Any]:
    return {"type": "text", "text": text}
