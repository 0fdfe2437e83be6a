"""Where an agent's model runs.

The journal and the agent's loop know only Anthropic's Messages format. A provider that speaks another
translates each request and each reply, so one conversation's log is the same on all of them.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from actors._common.errors import UsageError
from actors.agent._trouble import Trouble

if TYPE_CHECKING:
    from actors.agent._agent import Agent

_SET_BY_AGENT = ("model", "max_tokens", "messages", "stream", "system", "tools")


class Provider:
    """As it stands, Anthropic's own API. An SDK is imported only when it is needed."""

    _price_list = "anthropic"
    _no_credentials = "there is no API key; set ANTHROPIC_API_KEY"
    _key_and_address = "ANTHROPIC_API_KEY or ANTHROPIC_BASE_URL"

    def _check(self, agent: Agent[Any]) -> None:
        """Raise ``UsageError`` for an option of the agent that cannot work here."""
        params = agent._params
        for name in ("extra_body", "extra_headers", "extra_query"):
            if not isinstance(params.get(name) or {}, dict):
                raise UsageError(f"{name} must be a dict, not a {type(params[name]).__name__}")
        for name in _SET_BY_AGENT:
            if name in (params.get("extra_body") or ()):
                raise UsageError(f"extra_body cannot hold {name}, which the Agent sets")
        if params.get("compaction"):
            raise UsageError(
                "with compaction=, every reply is a summary; use context_management= instead"
            )

    def _premium(self, model: str) -> float:
        """What this endpoint charges for a token, as a multiple of the listed price."""
        return 1.0

    def _client(self) -> Any:
        """One of the Anthropic SDK's clients, made once."""
        from actors.agent import _model

        return _model.anthropic_client()

    @staticmethod
    def _stand_in(**options: Any) -> Any:
        """The same kind of client for a simulation, with credentials that are worth nothing."""
        import anthropic

        return anthropic.AsyncAnthropic(api_key="simulated", **options)

    def _warm_up(self) -> None:
        """Do in the spawner what each attempt would otherwise do for itself."""
        from actors.agent import _model

        warm_up_sdk()
        with contextlib.suppress(Exception):  # The first real call will report it.
            _model.anthropic_client().messages  # noqa: B018

    async def _call(
        self, request: dict[str, Any], on_text: Callable[[str], None], transport: Any
    ) -> dict[str, Any] | Trouble:
        """One streamed call, never retried. A simulation gives an httpx ``transport``."""
        from actors.agent import _model

        return await _model.call(self, request, on_text, transport)


@functools.cache
def warm_up_sdk() -> None:
    """Once, for all the providers that use the Anthropic SDK."""
    from actors.agent import _model

    _model.warm_up(Provider())
