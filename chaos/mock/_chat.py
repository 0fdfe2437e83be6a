"""The mock of Chat Completions. Scripts read and answer it as they do the Messages API."""

from dataclasses import dataclass, field, replace
from typing import cast

from chaos.mock import _chat_rules
from chaos.mock._anthropic import MockAnthropic, _parse
from chaos.mock._chat_reply import ChatDelivery, completion
from chaos.mock._rules import Prefix, Rejected
from chaos.mock._script import Answer, Fault, Json, Request, Script
from chaos.mock._server import Delivery

PATH = "/v1/chat/completions"


@dataclass(eq=False)
class ChatRequest(Request):
    """Its `body` is as it was sent, and its other attributes read like the Messages API's."""

    translated: Json = field(default_factory=dict, repr=False)

    @property
    def messages(self) -> list[Json]:
        messages: list[Json] = self.translated.get("messages", [])
        return messages

    @property
    def system(self) -> str:
        return str(self.translated.get("system", ""))


@dataclass(eq=False, kw_only=True)
class _Translation(Request):
    of: Request


class MockOpenAI(MockAnthropic):
    """Serves a script as OpenAI's Chat Completions, streamed or not, inside a `with` block.

    It takes the scripts of `MockAnthropic`. A request's `body` is as the client sent it, while its
    `messages`, `results` and `usage` are in the form of the Messages API.

    Args:
        script: As for `MockAnthropic`.
        api_key: The one key that is accepted. If it is empty, any is, as by a local server.
        context_window: The most tokens that a request may hold, at four bytes of JSON a token.

    Attributes:
        requests: Every request so far, rejected ones included, in order of arrival.
    """

    def __init__(
        self, script: Script, *, api_key: str = "sk-mock-key", context_window: int = 1_000_000
    ) -> None:
        super().__init__(script, api_key=api_key, context_window=context_window)

    @property
    def url(self) -> str:
        """The base URL to give a client. It ends in ``/v1``."""
        return f"{super().url}/v1"

    @property
    def env(self) -> dict[str, str]:
        """The environment variables that point the SDK at this mock."""
        return {"OPENAI_BASE_URL": self.url, "OPENAI_API_KEY": self.api_key}

    def _decide(self, path: str, headers: dict[str, str], raw: bytes) -> Delivery:
        served = self._serve(ChatRequest({}, headers, path=path), raw)
        whole = served.message and completion(served.message)
        return ChatDelivery(served.request, served.fault, served.reply, whole)

    def _admit(self, request: Request, path: str, raw: bytes) -> list[Prefix] | Fault:
        rejection = None
        try:
            request.body = _parse(raw)
            said = cast(ChatRequest, request).translated = _chat_rules.read(request.body)
        except Rejected as error:
            rejection = Fault.error(400, str(error))
        bearer = request.headers.get("authorization", "").removeprefix("Bearer ")
        if self.api_key and self.api_key not in (bearer, request.headers.get("x-api-key")):
            return Fault.error(401, "Incorrect API key provided")
        if path.partition("?")[0] != PATH:
            return Fault.error(404, f"the mock serves only {PATH}, not {path}")
        if rejection:
            return rejection
        nodes = [self._conversations]
        for value in ({"system": said["system"], "tools": said["tools"]}, *said["messages"]):
            nodes.append(nodes[-1].find(value) or nodes[-1].add(value))
        if nodes[-1].tokens > self.context_window:
            why = (
                f"This model's maximum context length is {self.context_window} tokens. "
                f"However, your messages resulted in {nodes[-1].tokens} tokens."
            )
            return Fault.error(400, why, error_code="context_length_exceeded")
        nodes[-1].requests += 1
        request.attempt = nodes[-1].requests
        return nodes[1:]

    def _answer(self, request: Request, nodes: list[Prefix]) -> Delivery:
        """The script is given the request itself, and the reply is composed for its translation."""
        said = _Translation(cast(ChatRequest, request).translated, {}, request.attempt, of=request)
        delivery = super()._answer(said, nodes)
        request.status, request.error, request.usage = said.status, said.error, said.usage
        return replace(delivery, request=request)

    def _ask_script(self, request: Request) -> Answer:
        return super()._ask_script(cast(_Translation, request).of)
