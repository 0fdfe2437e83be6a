"""The mock of the Messages API: it admits a request, asks the script, and composes the reply."""

import json
import threading
from dataclasses import replace
from typing import Self

from chaos.mock._reply import asks_to_cache, compose
from chaos.mock._routes import ANTHROPIC, route_of, without_last_mark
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

    @property
    def bedrock_env(self) -> dict[str, str]:
        """The environment variables that point the SDK's Bedrock client at this mock."""
        return {
            "ANTHROPIC_BEDROCK_BASE_URL": self.url,
            "AWS_REGION": "us-east-1",
            "AWS_BEARER_TOKEN_BEDROCK": self.api_key,
        }

    @property
    def vertex_env(self) -> dict[str, str]:
        """The environment variables that point the SDK's Vertex client at this mock."""
        return {
            "ANTHROPIC_VERTEX_BASE_URL": f"{self.url}/v1",
            "ANTHROPIC_VERTEX_PROJECT_ID": "mock-project",
            "CLOUD_ML_REGION": "global",
            # With this header, the client does not look for Google's credentials.
            "ANTHROPIC_CUSTOM_HEADERS": f"Authorization: Bearer {self.api_key}",
        }

    def _decide(self, path: str, headers: dict[str, str], raw: bytes) -> Delivery:
        delivery = self._serve(Request({}, headers, path=path), raw)
        return replace(delivery, route=route_of(path) or ANTHROPIC)

    def _serve(self, request: Request, raw: bytes) -> Delivery:
        with self._lock:
            admitted = self._admit(request, request.path, raw)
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
            request.body = (route_of(path) or ANTHROPIC).read(request.body, request.headers)
            unmarked = without_last_mark(request.body)
            nodes = admit(self._conversations, unmarked, self.context_window)
            last = nodes[-1].value if unmarked is request.body else request.messages[-1]
            request.body["messages"] = [*(node.value for node in nodes[1:-1]), last]
        except Rejected as error:
            rejection = Fault.error(400, str(error))
        if fault := self._check_envelope(request.headers, path, len(raw)) or rejection:
            return fault
        nodes[-1].requests += 1
        request.attempt = nodes[-1].requests
        return nodes

    def _check_envelope(self, headers: dict[str, str], path: str, size: int) -> Fault | None:
        bearer = headers.get("authorization", "").removeprefix("Bearer ")
        signer = bearer.removeprefix("AWS4-HMAC-SHA256 Credential=").partition("/")[0]
        if self.api_key not in (bearer, signer, headers.get("x-api-key")):
            return Fault.error(401, "invalid API key")
        if route_of(path) is None:
            return Fault.error(
                404, f"the mock serves only /v1/messages and its like on the clouds, not {path}"
            )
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
        request.status = 200
        if not (fault and fault.at_start):
            nodes[-1].cached |= asks_to_cache(request.body)
            request.usage = message["usage"]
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
