"""The HTTP side of the mock model: deliver what was decided, faults included."""

import contextlib
import json
import re
import select
import socket
import socketserver
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler

from chaos.mock._reply import stream_events
from chaos.mock._routes import ANTHROPIC, Route
from chaos.mock._script import Fault, Json, Reply, Request

POLL_S = 0.02
_JSON = {"content-type": "application/json"}
_PAGE = b"<!doctype html><html><body><h1>Please sign in to this network</h1></body></html>"


@dataclass(frozen=True)
class Delivery:
    """What to send for one request: a message, a fault, or part of a message and then a fault."""

    request: Request
    fault: Fault | None
    reply: Reply = field(default_factory=Reply)
    message: Json = field(default_factory=dict)
    route: Route = ANTHROPIC

    def halves(self) -> tuple[bytes, bytes]:
        """The stream before and after the point of faults and pauses."""
        first, rest = stream_events(self.message)
        if self.fault and self.fault.at_start:
            first = []
        return self.route.frame(first), self.route.frame(rest)


class MockServer(socketserver.ThreadingTCPServer):
    """The HTTP server. It asks `MockAnthropic` what to send for each request."""

    daemon_threads = True
    request_queue_size = 256

    def __init__(self, decide: Callable[[str, dict[str, str], bytes], Delivery]) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.decide = decide
        self.connections: set[socket.socket] = set()

    def stop(self) -> None:
        self.shutdown()
        for connection in self.connections.copy():
            with contextlib.suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: MockServer

    def handle(self) -> None:
        self.server.connections.add(self.connection)
        try:
            with contextlib.suppress(ConnectionError):  # Tests kill their clients.
                super().handle()
        finally:
            self.server.connections.discard(self.connection)

    def log_message(self, format: str, *args: object) -> None:
        """Stay quiet: requests are recorded, not printed."""

    def do_POST(self) -> None:
        length = int(self.headers.get("content-length", 0))
        raw = self.rfile.read(length)
        if len(raw) < length:
            raise ConnectionAbortedError
        headers = {name.lower(): value for name, value in self.headers.items()}
        delivery = self.server.decide(self.path, headers, raw)
        request, fault = delivery.request, delivery.fault
        self._wait(request, delivery.reply.hold)
        if fault and fault.kind in ("error", "html"):
            self._send(*refusal(fault, delivery.route))
        elif request.body.get("stream"):
            self._stream(delivery)
        else:
            self._send_whole(delivery)

    def _wait(self, request: Request, event: threading.Event | None) -> None:
        """Wait for the event, or raise as soon as the client has gone."""
        if event is None or event.is_set():
            return
        request.stalled = True
        poll = select.poll()
        poll.register(self.connection, select.POLLIN)
        while True:
            is_set = event.wait(POLL_S)
            if poll.poll(0):
                raise ConnectionAbortedError
            if is_set:
                return

    def _begin(self, status: int, headers: dict[str, str]) -> None:
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()

    def _send(self, status: int, headers: dict[str, str], body: bytes) -> None:
        self._begin(status, headers | {"content-length": str(len(body))})
        self.wfile.write(body)

    def _send_whole(self, delivery: Delivery) -> None:
        request, fault = delivery.request, delivery.fault
        self._wait(request, delivery.reply.pause)
        if fault is None:
            request.completed = True
            self._send(200, _JSON, json.dumps(delivery.message).encode())
        elif fault.kind == "error_event":
            self._send(*refusal(fault, delivery.route))
        else:
            self._break(request, fault)

    def _stream(self, delivery: Delivery) -> None:
        request, fault = delivery.request, delivery.fault
        route, (first, rest) = delivery.route, delivery.halves()
        self._begin(200, {"content-type": route.stream_type, "transfer-encoding": "chunked"})
        if paced := delivery.reply.pace and route is ANTHROPIC and not fault:
            self._pace(delivery, stream_events(delivery.message)[0])
        elif first:
            self.wfile.write(_chunk(first))
        self._wait(request, delivery.reply.pause)
        if paced:
            *events, stop = stream_events(delivery.message)[1]
            self._pace(delivery, events)
            rest = route.frame([stop])
        if fault is None:
            request.completed = True  # Set first, so that a client that has its reply sees it.
            self.wfile.write(_chunk(rest) + _chunk(b""))
        elif fault.kind == "error_event":
            self.wfile.write(_chunk(route.error_event(fault)) + _chunk(b""))
        elif fault.kind == "early_end":
            self.wfile.write(_chunk(b""))
        else:
            self._break(request, fault)

    def _pace(self, delivery: Delivery, events: list[Json]) -> None:
        for event in events:
            words = re.findall(r"\S+\s*|\s+", event.get("delta", {}).get("text", ""))
            for each in [event | {"delta": event["delta"] | {"text": x}} for x in words] or [event]:
                if words:
                    time.sleep(delivery.reply.pace)
                    delivery.request._paced_at.append(time.monotonic())
                self.wfile.write(_chunk(delivery.route.frame([each])))

    def _break(self, request: Request, fault: Fault) -> None:
        if fault.kind == "hang":
            self._wait(request, threading.Event())
        self.close_connection = True


def refusal(fault: Fault, route: Route = ANTHROPIC) -> tuple[int, dict[str, str], bytes]:
    """The status, headers and body that answer in place of a reply."""
    if fault.kind == "html":
        return fault.status, {"content-type": "text/html"}, _PAGE
    headers, body = route.error(fault)
    extra = {} if fault.retry_after is None else {"retry-after": str(fault.retry_after)}
    return fault.status, {**headers, **extra, **fault.headers}, json.dumps(body).encode()


def _chunk(data: bytes) -> bytes:
    """The empty chunk ends the body."""
    return b"%x\r\n%s\r\n" % (len(data), data)
