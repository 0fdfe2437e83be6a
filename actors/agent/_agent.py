"""``Agent``: an actor that is a conversation with Claude."""

from __future__ import annotations

import difflib
import functools
import importlib
import inspect
import json
from collections.abc import Iterable, Mapping, Sequence
from datetime import timedelta
from typing import TYPE_CHECKING, Any, Generic, Literal, TypeVar

from actors import _values as values
from actors._api import targets
from actors._api.actor import Actor
from actors._api.submission import check_queue
from actors._api.tool import Tool
from actors._billing.amounts import Budget, Price, Usage
from actors._billing.prices import Prices
from actors._common.errors import UsageError
from actors._common.text import check_name
from actors._common.types import ITS_OWN
from actors._common.units import to_seconds
from actors._context import Context
from actors.agent import _content as content
from actors.agent import _media
from actors.agent._mcp import MCPServer
from actors.agent._provider import Provider
from actors.agent._tool_list import ToolList
from actors.agent._values import AgentResult

if TYPE_CHECKING:
    import typing_extensions

    from actors.agent._schemas import Output

    T = typing_extensions.TypeVar("T", default=str)
else:
    T = TypeVar("T")

_OURS = {
    "messages": "give the prompt as the run's input",
    "stream": "replies always stream",
    "api_key": "set ANTHROPIC_API_KEY, which is never stored",
    "auth_token": "set ANTHROPIC_AUTH_TOKEN, which is never stored",
    "base_url": "set ANTHROPIC_BASE_URL",
}
# The first release passed every other keyword on, so only these can be said to be misspelled.
_SPELLED = (
    "system", "model", "tools", "mcp", "budget", "output", "max_turns", "max_tokens", "price",
    "context_window", "cache", "name", "description",
)  # fmt: skip
_ON_REJECTION = ("park", "fail")

Prompt = str | list[dict[str, Any]]


class Agent(Actor[AgentResult[T]], Generic[T]):
    """An actor that holds a conversation with a model, and runs the tools that the model calls.

    Run it like any actor. Its input is ``prompt``: a text, or a list of content blocks such as
    images and PDFs. It may also hold ``after``, the id of a finished run to continue, and ``deps``,
    any value for its tools, which the model never sees. Its result is an ``AgentResult``. Each reply
    and each tool call is a step, so a crash repeats none of them.

    - ``system`` is the system prompt, and ``model`` the model's name.
    - ``tools`` holds ``@tool`` functions, other agents, and definitions of server tools.
    - ``mcp`` holds ``MCPServer``s, whose tools are offered too.
    - ``budget`` and ``max_turns`` park the run when they are reached.
    - ``output`` is the type of the answer, such as a dataclass or a pydantic model.
    - ``max_tokens`` limits one reply. ``cache`` turns prompt caching on.
    - ``price`` and ``context_window`` are for a model that the price list lacks.
    - ``provider`` is where the model runs, by default Anthropic's API.
    - ``asyncio`` says that its async tools use asyncio.
    - ``on_rejection`` is for a request that the API refuses for its content, and that cannot be
      repaired: "park" the run, or "fail" with an ``AgentError``.
    - ``chat`` makes it wait for a message after each answer, and ``prompt`` optional. It completes
      once no message has come for ``idle_timeout``, in seconds or a timedelta.
    - ``queue`` names a queue in which each model call takes a place.
    - ``name`` and ``description`` present it to another agent that has it as a tool.

    Keyword arguments that are not listed here go into each request as they are.
    """

    def __init__(
        self,
        system: str | Sequence[Mapping[str, Any]] = "",
        *,
        model: str,
        tools: Iterable[Tool[..., Any] | Actor[Any] | Mapping[str, Any]] = (),
        mcp: Iterable[MCPServer] = (),
        budget: Budget | None = None,
        output: type[T] = str,  # type: ignore[assignment]
        max_turns: int = 200,
        max_tokens: int = 8192,
        price: Price | None = None,
        context_window: int | None = None,
        cache: bool = True,
        name: str | None = None,
        description: str | None = None,
        provider: Provider | None = None,
        asyncio: bool = False,
        on_rejection: Literal["park", "fail"] = "park",
        chat: bool = False,
        idle_timeout: float | timedelta | None = None,
        queue: str | None = None,
        **params: Any,
    ) -> None:
        if not isinstance(queue, str | None):
            params, queue = params | {"queue": queue}, None
        self._queue = None if queue is None else check_queue(queue)
        if not isinstance(chat, bool):  # See the note on newer options below.
            params, chat = params | {"chat": chat}, False
        if idle_timeout is not None and not chat:
            raise UsageError("idle_timeout is for an Agent with chat=True")
        self._chat = chat
        self._idle_s = None if idle_timeout is None else to_seconds("idle_timeout", idle_timeout)
        super().__init__(self._as_chat if chat else self._as_run, name)
        self.__module__, self.__name__ = _binding_module(), name or "agent"
        self._hints = {"prompt": Prompt, "after": str | None, "deps": ITS_OWN}
        if chat:
            self._hints["prompt"] = Prompt | None
        self._hints["return"] = AgentResult[output]  # type: ignore[valid-type]
        self._system = content.scrub(system if isinstance(system, str) else [*map(dict, system)])
        self._model = check_name("model", model)
        # A value that does not fit a newer option goes in the request, as it did before the option.
        if on_rejection not in _ON_REJECTION:
            if close := difflib.get_close_matches(str(on_rejection).lower(), _ON_REJECTION, 1, 0.7):
                raise UsageError(
                    f"on_rejection cannot be {on_rejection!r} (did you mean {close[0]!r}?)"
                )
            params, on_rejection = params | {"on_rejection": on_rejection}, "park"
        self._on_rejection = on_rejection
        if not isinstance(asyncio, bool):
            params, asyncio = params | {"asyncio": asyncio}, False
        self._tools = ToolList(tools, Agent, asyncio)
        self._description = description or (system[:1000] if isinstance(system, str) else "")
        self._mcp = [_expect("each of mcp", server, MCPServer) for server in mcp]
        self._budget = _expect("budget", budget or Budget(), Budget)
        self._output_type = output
        self._max_turns = _count("max_turns", max_turns)
        self._max_tokens = _count("max_tokens", max_tokens)
        self._price = price and _expect("price", price, Price)
        self._window = context_window and _count("context_window", context_window)
        self._cache = cache
        if not isinstance(provider, Provider | None):  # OpenRouter has a field of this name.
            params, provider = params | {"provider": provider}, None
        self._params = _check_params(params)
        self._provider = provider or Provider()
        self._prices = Prices(self._model, self._price, self._provider._price_list)
        self._provider._check(self)
        if len({server.name for server in self._mcp}) < len(self._mcp):
            raise UsageError("two MCP servers have the same name")
        if targets.loading:
            targets.warm_ups.append(self._warm_up)

    async def converse(
        self, ctx: Context, prompt: Prompt, after: str | None = None
    ) -> AgentResult[T]:
        """Hold the conversation inside the calling run, and return its answer.

        While it lasts, this agent's budget limits all that the run has spent.
        """
        from actors.agent._loop import Loop

        if self._chat:
            raise UsageError("an Agent with chat=True cannot converse; start it, and send to it")
        if not isinstance(prompt, str):
            _media.check_prompt(prompt)
        return await self._kept(ctx, await Loop(self, ctx, prompt, after).run())

    async def _as_run(
        self, ctx: Context, prompt: Prompt, after: str | None = None, deps: Any = None
    ) -> AgentResult[T]:
        from actors.agent._loop import Loop

        own = ctx._line.run.actor == targets.locate(self)[0] if targets.spelling(self) else False
        result = await Loop(self, ctx, prompt, after, mailbox=own).run()
        return result if own else await self._kept(ctx, result)

    async def _as_chat(
        self, ctx: Context, prompt: Prompt | None = None, after: str | None = None, deps: Any = None
    ) -> AgentResult[T]:
        from actors.agent._chat import Chat

        return await Chat(self, ctx, prompt or "", after, mailbox=True).run()

    async def _kept(self, ctx: Context, result: AgentResult[T]) -> AgentResult[T]:
        """With the output and the usage as they first were, since the calling run may use them."""
        from actors._engine.validate_once import validate_once

        line = ctx._line
        output = await validate_once(
            line, f"{line.key_at(0)}.v.0", "output",
            validate=lambda: (result.output, self._output is not None),
            load=lambda data: values.load_whole(data, self._output_type),
        )  # fmt: skip
        if line.began_in_format_1:  # Such a run keeps its steps.
            return AgentResult(output, result.usage)
        step = line.step(f"{line.key_at(0)}.v.1", "agent.usage")
        event = await step.record_value(lambda: values.dump(result.usage))
        return AgentResult(output, values.load(event.value or b"", Usage))

    @staticmethod
    def has_price(model: str) -> bool:
        """Whether a dollar cap works for this model without a ``price``."""
        return Prices(model, None, Provider._price_list).are_known

    def _admit(self, input: bytes | dict[str, Any]) -> tuple[str, ...]:
        arguments, _ = self._bind(input)
        if arguments.get("prompt") is not None:
            _media.check_prompt(arguments["prompt"])
        if self._budget.max_cost_usd and not self._prices.are_known:
            raise UsageError(
                f"max_cost_usd cannot be kept, since the price of {self._model} is unknown; "
                "give the Agent a price=Price(input=..., output=...), or cap max_tokens instead"
            )
        if arguments.get("deps") is not None:
            for clash in filter(None, map(self._tools.deps_clash, self._tools.local)):
                raise UsageError(clash)
        after = arguments.get("after")
        return () if after is None else (check_name("after", after),)

    @functools.cached_property
    def _output(self) -> Output | None:
        from actors.agent._schemas import Output

        return None if self._output_type is str else Output(self._output_type)

    def _warm_up(self) -> tuple[object, ...]:
        self._provider._warm_up()
        if self._mcp:
            importlib.import_module("actors.agent._mcp_client")
        return self._tools.signatures, self._tools.delegates, self._output, self._prices.window


def _warm_up() -> None:
    for module in ("_chat", "_schemas"):
        importlib.import_module(f"actors.agent.{module}")


if targets.loading:
    targets.warm_ups.append(_warm_up)


def _binding_module() -> str:
    """The module whose top level is making this agent, perhaps through a function."""
    frame = inspect.currentframe()
    while frame and frame.f_code.co_name != "<module>":
        frame = frame.f_back
    return str(frame.f_globals.get("__name__")) if frame else "__main__"


def _expect(what: str, value: Any, kind: type[T]) -> T:
    if not isinstance(value, kind):
        raise UsageError(f"{what} must be a {kind.__name__}, not a {type(value).__name__}")
    return value


def _count(what: str, value: object) -> int:
    if not isinstance(value, int) or value < 1:
        raise UsageError(f"{what} must be a whole number from 1, not {value!r}")
    return value


def _check_params(params: dict[str, Any]) -> dict[str, Any]:
    for key in params:
        if key in _OURS:
            raise UsageError(f"Agent takes no {key}: {_OURS[key]}")
        if close := difflib.get_close_matches(key, _SPELLED, n=1, cutoff=0.8):
            raise UsageError(f"Agent takes no {key!r} (did you mean {close[0]!r}?)")
    try:
        json.dumps(params)
    except (TypeError, ValueError) as error:
        raise UsageError(f"an Agent's request parameters must be JSON: {error}") from None
    return params
