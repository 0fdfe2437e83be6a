"""What ``durable`` was told, and the state of one call of ``Runner.run`` in an actor."""

from __future__ import annotations

import asyncio
import contextlib
from collections.abc import Iterator, Mapping
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from agents import Agent

from actors._api.current import current_context
from actors._api.submission import check_queue
from actors._api.tool import Options
from actors._billing.amounts import Price
from actors._common.errors import UsageError
from actors.frameworks._tool_options import ToolOptions

if TYPE_CHECKING:
    from actors._context import Context


class Policy:
    """The arguments of ``durable``."""

    def __init__(
        self,
        root: Agent[Any],
        tools: Mapping[str, Mapping[str, Any]] | None,
        price: Price | Mapping[str, Price] | None,
        queue: str | None,
    ) -> None:
        self.queue = None if queue is None else check_queue(queue)
        self.root, self.options, self.price = root, ToolOptions(tools), price
        self.tools = {name: dict(options) for name, options in (tools or {}).items()}
        prices = price.values() if isinstance(price, Mapping) else [price]
        if price is not None and not all(isinstance(each, Price) for each in prices):
            raise UsageError(f"price must be a Price, or a dict of them by model, not {price!r}")

    @property
    def terms(self) -> object:
        return self.tools, self.price, self.queue


@dataclass
class Run:
    ctx: Context
    namespace: object  # Of the run's scope.
    policies: list[Policy]  # Of the enclosing runs and the agents so far, the latest last.
    checked: list[Policy]  # Those whose names of tools are known to be right.
    agent: str = ""  # The one whose turn it is.
    context_tokens: int = 0  # Of the last reply and all that led to it.
    nested: set[str] = field(default_factory=set)  # The runs that guardrails and hooks have going.
    _calls: list[asyncio.Future[None]] = field(default_factory=list)

    @contextlib.contextmanager
    def calling(self) -> Iterator[None]:
        """Around a call that ``settle`` must wait for."""
        self._calls.append(ended := asyncio.get_running_loop().create_future())
        try:
            yield
        finally:
            self._calls.remove(ended)
            if not ended.get_loop().is_closed():
                ended.set_result(None)

    async def settle(self) -> None:
        """The SDK cancels its tools and goes on, but an at-most-once call runs to its end."""
        cancelled = None
        while self._calls:
            try:
                await asyncio.wait(self._calls[:1])
            except asyncio.CancelledError as error:
                cancelled = error
        if cancelled:
            raise cancelled

    def options(self, tool: str) -> Options | None:
        """Merged, so that an inner agent's options never drop an outer one's approval unsaid."""
        given = {k: v for each in self.policies for k, v in each.tools.get(tool, {}).items()}
        return ToolOptions({tool: given}).of(tool)

    def price(self, model: str) -> Price | None:
        given = (each.price for each in reversed(self.policies))
        prices = (each.get(model) if isinstance(each, Mapping) else each for each in given)
        return next(filter(None, prices), None)

    def queue(self) -> str | None:
        return next((each.queue for each in reversed(self.policies) if each.queue), None)


enclosing: ContextVar[Run | None] = ContextVar("openai_agents_run", default=None)


def recording() -> Run | None:
    """The run to take steps for. Outside an actor and inside a step there is none."""
    return enclosing.get() if current_context() else None
