"""Where an agent's model runs.

The journal and the agent's loop know only Anthropic's Messages format. A provider that speaks another
translates each request and each reply, so one conversation's log is the same on all of them.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from actors.agent._trouble import Trouble

if TYPE_CHECKING:
    from actors.agent._agent import Agent


class Provider:
    """As it stands, Anthropic's own API. An SDK is imported only when it is needed."""

    _price_list = "anthropic"

    def _check(self, agent: Agent[Any]) -> None:
        """Raise ``UsageError`` for an option of the agent that cannot work here."""

    def _warm_up(self) -> None:
        """Do in the spawner what each attempt would otherwise do for itself."""
        from actors.agent import _model

        _model.warm_up()

    async def _call(
        self, request: dict[str, Any], on_text: Callable[[str], None], transport: Any
    ) -> dict[str, Any] | Trouble:
        """One streamed call, never retried. A simulation gives an httpx ``transport``."""
        from actors.agent import _model

        return await _model.call(request, on_text, transport)
