"""``OpenAIChat``: the provider for OpenAI's Chat Completions, and for servers that imitate it."""

from __future__ import annotations

import importlib.util
import os
import re
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Literal
from urllib.parse import urlsplit

from actors._common.errors import UsageError
from actors.agent._openai_request import Untranslatable, to_chat
from actors.agent._provider import Provider
from actors.agent._trouble import Trouble

if TYPE_CHECKING:
    from actors.agent._agent import Agent

OPENAI_URL = "https://api.openai.com/v1"
# The chaos harness sets this to what OPENAI_BASE_URL was, when it points that at its mock. Calls then
# go to the mock whatever ``base_url`` says, and are priced as before.
MOCKED_URL = "PERDURE_MOCKED_OPENAI_URL"

_NO_SDK = "OpenAIChat needs Perdure's openai extra (in a clone: pip install '.[openai]')"
_ANTHROPICS = "only Anthropic's Messages API has it"
_UNBILLED = "its cost could not be counted"
_REFUSED = {
    **dict.fromkeys(
        (
            "betas",
            "billing_policy",
            "container",
            "context_management",
            "fallbacks",
            "inference_geo",
            "mcp_servers",
            "speed",
            "user_profile_id",
            "workspace_id",
        ),
        _ANTHROPICS,
    ),
    **dict.fromkeys(("audio", "modalities", "web_search_options"), _UNBILLED),
    **dict.fromkeys(("functions", "function_call"), "give tools="),
    "n": "an agent reads one reply",
    "max_completion_tokens": "give max_tokens=, which a budget can lower",
    "stream_options": "the agent sets it, to learn what each call costs",
}


class OpenAIChat(Provider):
    """Runs an agent on Chat Completions: OpenAI, OpenRouter, vLLM, Ollama, llama.cpp and others.

    Give it to ``Agent`` as ``provider``. It needs the ``openai`` extra. The key is read from
    ``OPENAI_API_KEY`` and is never stored. A local server needs none.

    Args:
        base_url: The address, such as ``http://127.0.0.1:8080/v1``. By default it is
            ``OPENAI_BASE_URL``, or else OpenAI's.
        limit_field: The request field that limits a reply. Give ``"max_tokens"`` for a server that
            knows only that older name.
    """

    def __init__(
        self,
        base_url: str | None = None,
        *,
        limit_field: Literal["max_completion_tokens", "max_tokens"] = "max_completion_tokens",
    ) -> None:
        if base_url is not None and not _host(base_url):
            raise UsageError("base_url must be an address such as 'http://127.0.0.1:8080/v1'")
        if limit_field not in ("max_completion_tokens", "max_tokens"):
            raise UsageError(
                f"limit_field must be 'max_completion_tokens' or 'max_tokens', not {limit_field!r}"
            )
        self._base_url, self._limit_field = base_url, limit_field

    @property
    def _url(self) -> str:
        given = self._base_url or os.getenv(MOCKED_URL) or os.getenv("OPENAI_BASE_URL")
        return given or OPENAI_URL

    @property
    def _price_list(self) -> str:  # type: ignore[override]
        """An address that is not a known service's may be a proxy for OpenAI."""
        url = self._url
        if url == OPENAI_URL or not url.startswith("https:"):
            return "openai"
        from genai_prices.data import providers

        return next((each.id for each in providers if re.match(each.api_pattern, url)), "openai")

    def _check(self, agent: Agent[Any]) -> None:
        super()._check(agent)
        if importlib.util.find_spec("openai") is None:
            raise UsageError(_NO_SDK)
        if hosted := agent._tools.hosted:
            raise UsageError(f"OpenAIChat cannot run the server tool {hosted[0]['type']!r}")
        for name, value in (agent._params | (agent._params.get("extra_body") or {})).items():
            if why := _REFUSED.get(name) or _objection(agent, name, value):
                raise UsageError(f"an Agent on OpenAIChat cannot take this {name}=: {why}")
        if not agent._window and not _window_is_listed(agent._model, self._price_list):
            raise UsageError(
                f"the context window of {agent._model} is unknown; give the Agent a "
                "context_window=, the number of tokens that its server takes"
            )

    def _warm_up(self) -> None:
        from actors.agent import _openai_call

        _openai_call.warm_up()

    async def _call(
        self, request: dict[str, Any], on_text: Callable[[str], None], transport: Any
    ) -> dict[str, Any] | Trouble:
        from actors.agent import _openai_call

        host = _host(self._url)
        is_openai = host.endswith(("api.openai.com", ".openai.azure.com"))
        try:
            body = to_chat(request, self._limit_field, formats_beside_tools=is_openai)
        except Untranslatable as error:
            return Trouble("rejected", f"Chat Completions cannot take {error}")
        key = os.getenv("OPENAI_API_KEY", "").strip()
        url = os.getenv("OPENAI_BASE_URL", "") if os.getenv(MOCKED_URL) else self._url
        if not transport and not _host(url):
            return Trouble("person", "OPENAI_BASE_URL is not an http or https address")
        if not transport and is_openai and not key:
            return Trouble("person", "there is no API key; set OPENAI_API_KEY")
        return await _openai_call.call(transport or (url, key), request, body, on_text)


def _host(url: object) -> str:
    """Empty if this is no web address."""
    try:
        parts = urlsplit(url if isinstance(url, str) else "")
    except ValueError:
        return ""
    return (parts.hostname or "") if parts.scheme in ("http", "https") else ""


def _objection(agent: Agent[Any], name: str, value: Any) -> str:
    """What is wrong with a request field that is right with other values."""
    match name, value:
        case "thinking", {"budget_tokens": _} | {"type": "adaptive"}:
            return f"{_ANTHROPICS}; give reasoning_effort="
        case "output_config", dict() if value.keys() - {"effort"}:
            return "of its fields only effort has a counterpart; give output= for a format"
        case "response_format", _ if agent._output_type is not str:
            return "output= sets it"
        case "service_tier", "flex" | "scale" | "priority" | "fast" if not agent._price:
            return "that tier has prices of its own; give them as price="
    return ""


def _window_is_listed(model: str, price_list: str) -> bool:
    import genai_prices

    try:
        found = genai_prices.calc_price(genai_prices.Usage(), model, provider_id=price_list)
    except LookupError:
        return False
    return bool(found.model.context_window)
