"""What a script for the mock model is given, and what it may answer."""

import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, Literal, Self

Json = dict[str, Any]

_BILLED_APART = ("compaction", "advisor_message")  # Iterations that a usage's own counts leave out.


def tool_use(name: str, /, **arguments: Any) -> Json:
    """A block for a reply that calls the tool `name` with these arguments.

    For example, ``Reply(["I will add them.", tool_use("add", a=2, b=3)])``. The mock gives it an
    id.
    """
    return {"type": "tool_use", "name": name, "input": arguments}


def thinking(text: str = "", *, redacted: bool = False) -> Json:
    """A thinking block for a reply, with this text, or with none if it is `redacted`.

    The mock signs it. Like the real API, it then answers 400 if a client sends the block back
    changed, or after a changed conversation.
    """
    return {"type": "redacted_thinking"} if redacted else {"type": "thinking", "thinking": text}


@dataclass(frozen=True)
class Fault:
    """A way for a request to go wrong. Make one with a class method, such as `Fault.error`.

    As an item of a script, it answers every try of that request. In a `Reply`'s `faults`, it
    answers one try: ``Reply("Hello.", faults=[Fault.error(529)])`` fails once and then succeeds.
    """

    kind: Literal["error", "html", "error_event", "early_end", "drop", "hang"]
    status: int = 200
    message: str = ""
    retry_after: float | str | None = None
    error_code: str | None = None
    headers: Mapping[str, str] = field(default_factory=dict, hash=False)
    at_start: bool = False

    @classmethod
    def error(
        cls,
        status: int,
        message: str = "injected fault",
        *,
        retry_after: float | str | None = None,
        error_code: str | None = None,
        headers: Mapping[str, str] | None = None,
    ) -> Self:
        """An HTTP error, with the API's JSON error body.

        Args:
            status: The HTTP status, such as 429 or 529. It also decides the error's type.
            message: The error's message.
            retry_after: The value of the ``retry-after`` header: seconds, or any text.
            error_code: Sent as ``error.details.error_code``.
            headers: More headers, such as ``x-should-retry`` or ``retry-after-ms``.
        """
        return cls("error", status, message, retry_after, error_code, headers or {})

    @classmethod
    def html(cls, status: int = 200) -> Self:
        """A web page with this HTTP status in place of the reply, as a proxy might send."""
        return cls("html", status)

    @classmethod
    def error_event(
        cls, status: int = 529, message: str = "Overloaded", *, at_start: bool = False
    ) -> Self:
        """Part of the reply, then an error event of the type that goes with `status`.

        With `at_start`, the error is the stream's only event, and nothing is billed.
        """
        return cls("error_event", status, message, at_start=at_start)

    @classmethod
    def early_end(cls) -> Self:
        """Part of the reply, then a clean end of the HTTP body."""
        return cls("early_end")

    @classmethod
    def drop(cls) -> Self:
        """Part of the reply, then a closed connection."""
        return cls("drop")

    @classmethod
    def hang(cls) -> Self:
        """Part of the reply, then silence until the client goes away: a moment for a kill."""
        return cls("hang")


@dataclass(frozen=True)
class Reply:
    """One assistant message, and how it is delivered.

    Args:
        content: Text, a block, or a list of either.
        stop_reason: By default "tool_use" if a tool is called, else "end_turn".
        usage: Fields that replace those of the estimated usage.
        faults: What the first tries of this request get, one each.
        hold: Nothing is sent until this is set.
        pause: The stream stops partway through its last block until this is set.
        pace: Seconds between the words of a streamed text, which then come one by one. Only
            a `MockAnthropic` that is serving obeys it.
    """

    content: str | Json | Sequence[str | Json] = ()
    _: KW_ONLY
    stop_reason: str | None = None
    usage: Mapping[str, Any] = field(default_factory=dict)
    faults: Sequence[Fault] = ()
    hold: threading.Event | None = None
    pause: threading.Event | None = None
    pace: float = 0


def blocks_of(content: str | Json | Sequence[str | Json]) -> list[Json]:
    items = [content] if isinstance(content, str | dict) else content
    return [{"type": "text", "text": x} if isinstance(x, str) else x for x in items]


def text_of(content: str | Sequence[Json]) -> str:
    return "".join(x["text"] for x in blocks_of(content) if x["type"] == "text")


@dataclass(eq=False)
class Request:
    """A request that the mock received, and what has become of it.

    Attributes:
        body: The JSON body. Requests share equal messages, so do not change it.
        headers: The headers, with names in lower case.
        attempt: 1, plus the number of earlier valid requests with the same conversation.
        status: The HTTP status of the answer, or None before one is chosen.
        error: The message of an error answer.
        usage: What was billed: a whole reply, even if only part arrived. Empty for an error.
        stalled: The reply has reached a `hold`, a `pause` or a hang.
        completed: The whole reply was sent.
        path: The path that it was sent to, with its query.
    """

    body: Json = field(repr=False)
    headers: dict[str, str] = field(repr=False)
    attempt: int = 1
    status: int | None = None
    error: str | None = None
    usage: Json = field(default_factory=dict)
    stalled: bool = False
    completed: bool = False
    path: str = ""
    _paced_at: list[float] = field(default_factory=list, repr=False)  # When each word was sent.

    @property
    def messages(self) -> list[Json]:
        """The conversation as the client sent it: a dict with `role` and `content` for each."""
        messages: list[Json] = self.body.get("messages", [])
        return messages

    @property
    def system(self) -> str:
        """The text of the system prompt."""
        return text_of(self.body.get("system", ""))

    @property
    def wants_summary(self) -> bool:
        """Whether an `Agent` asks for the summary with which it compacts its conversation."""
        from actors.agent._compaction import SUMMARIZE

        return self.system == SUMMARIZE

    @property
    def prompt(self) -> str:
        """The text of the first message."""
        return text_of(self.messages[0]["content"]) if self.messages else ""

    @property
    def turn(self) -> int:
        """How many assistant messages the conversation holds."""
        return sum(message["role"] == "assistant" for message in self.messages)

    @property
    def results(self) -> list[Json]:
        """The last message's tool results, each as `tool_use_id`, `text` and `is_error`."""
        return [
            {
                "tool_use_id": block["tool_use_id"],
                "text": text_of(block.get("content", "")),
                "is_error": bool(block.get("is_error")),
            }
            for message in self.messages[-1:]
            for block in blocks_of(message["content"])
            if block["type"] == "tool_result"
        ]

    @property
    def tokens(self) -> int:
        """All billed tokens: input, output, and cache reads and writes."""
        apart = [x for x in self.usage.get("iterations") or () if x["type"] in _BILLED_APART]
        counts = [item for usage in (self.usage, *apart) for item in usage.items()]
        return sum(count or 0 for name, count in counts if name.endswith("_tokens"))


Answer = Reply | Fault | str | Json | Sequence[str | Json]
Script = Sequence[Answer] | Callable[[Request], Answer]
