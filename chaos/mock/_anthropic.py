"""The mock of the Messages API: it admits a request, asks the script, and composes the reply."""

import json
import threading
from typing import Self

from chaos.mock._reply import compose
from chaos.mock._rules import Prefix, Rejected, admit, require
from chaos.mock._script import Answer, Fault, Json, Reply, Request, Script
from chaos.mock._server import POLL_S, Delivery, MockServer

_MAX_REQUEST_BYTES = 32 * 2**20


class MockAnthropic:
    """Serves a script for the length of a `with` block.

    Args:
        script: A list, whose item n answers a conversation that holds n assistant messages,
            or a function of the `Request`, which may block and is called from many threads.
            An answer is a `Reply`, a `Fault`, or just the content of a reply. What the script
            raises is answered with 400, and raised again when the block ends.
        api_key: The one key that is accepted. It may be changed while serving.
        context_window: The most tokens that a request may hold, at four bytes of JSON a token.
            It too may be changed.

    Attributes:
        requests: Every request so far, rejected ones included, in order of arrival.
    """

    def __init__(
        self, script: Script, *, api_key: str = "sk-ant-mock-key", context_window: int = 1_000_000
    ) -> None:
        self.script = script
        self.api_key = api_key
        self.context_window = context_window
        self.requests: list[Request] = []
        self._conversations = Prefix({})
        self._lock = threading.Lock()
        self._script_error: Exception | None = None
        self._server: MockServer | None = None

    def __enter__(self) -> Self:
        """Start serving on a free port of 127.0.0.1."""
        self._server = MockServer(self._decide)
        self._thread = threading.Thread(target=self._server.serve_forever, args=[POLL_S])
        self._thread.daemon = True
        self._thread.start()
        return self

    def __exit__(self, *exc_info: object) -> None:
        """Stop serving, and raise the first error that the script raised, if any."""
        if self._server is not None:
            self._server.stop()
            self._thread.join()
        self._raise_script_error()

    def _raise_script_error(self) -> None:
        if self._script_error is not None:
            raise self._script_error

    @property
    def url(self) -> str:
        """The base URL to give a client. It raises `RuntimeError` before the `with` block."""
        if self._server is None:
            raise RuntimeError("the mock has no address yet: use it in a 'with' block")
        return f"http://127.0.0.1:{self._server.server_address[1]}"

    @property
    def env(self) -> dict[str, str]:
        """The environment variables that point the SDK at this mock."""
        return {"ANTHROPIC_BASE_URL": self.url, "ANTHROPIC_API_KEY": self.api_key}

    def _decide(self, path: str, headers: dict[str, str], raw: bytes) -> Delivery:
        request = Request({}, headers)
        with self._lock:
            admitted = self._admit(request, path, raw)
            self.requests.append(request)
        if isinstance(admitted, Fault):
            return _refuse(request, admitted)
        try:
            return self._answer(request, admitted)
        except Exception as error:
            self._script_error = self._script_error or error
            return _refuse(request, Fault.error(400, f"the mock's script raised {error!r}"))

    def _admit(self, request: Request, path: str, raw: bytes) -> list[Prefix] | Fault:
        rejection = None
        try:
            request.body = _parse(raw)
            nodes = admit(self._conversations, request.body, self.context_window)
            request.body["messages"] = [node.value for node in nodes[1:]]
        except Rejected as error:
            rejection = Fault.error(400, str(error))
        if fault := self._check_envelope(request.headers, path, len(raw)) or rejection:
            return fault
        nodes[-1].requests += 1
        request.attempt = nodes[-1].requests
        return nodes

    def _check_envelope(self, headers: dict[str, str], path: str, size: int) -> Fault | None:
        bearer = headers.get("authorization", "").removeprefix("Bearer ")
        if self.api_key not in (bearer, headers.get("x-api-key")):
            return Fault.error(401, "invalid API key")
        if path.partition("?")[0] != "/v1/messages":
            return Fault.error(404, f"the mock serves only /v1/messages, not {path}")
        if size > _MAX_REQUEST_BYTES:
            return Fault.error(413, "Request exceeds the maximum allowed number of bytes")
        return None

    def _answer(self, request: Request, nodes: list[Prefix]) -> Delivery:
        answer = self._ask_script(request)
        fault: Fault | None
        if isinstance(answer, Fault):
            reply, fault = Reply("This reply is never finished."), answer
        else:
            reply = answer if isinstance(answer, Reply) else Reply(answer)
            fault = next(iter(reply.faults[request.attempt - 1 :]), None)
        if fault and fault.kind in ("error", "html"):
            return _refuse(request, fault)
        message = compose(reply, request, nodes)
        nodes[-1].cached |= bool(request.body.get("cache_control"))
        request.status, request.usage = 200, message["usage"]
        return Delivery(request, fault, reply, message)

    def _ask_script(self, request: Request) -> Answer:
        if callable(self.script):
            return self.script(request)
        if request.turn >= len(self.script):
            raise IndexError(f"turn {request.turn} is past the script's {len(self.script)} replies")
        return self.script[request.turn]


def _parse(raw: bytes) -> Json:
    try:
        body: Json = json.loads(raw)
    except ValueError as error:
        raise Rejected(f"The request body is not valid JSON: {error}") from None
    require(isinstance(body, dict), "The request body must be a JSON object")
    return body


def _refuse(request: Request, fault: Fault) -> Delivery:
    request.status, request.error = fault.status, fault.message
    return Delivery(request, fault)
