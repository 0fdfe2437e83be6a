"""What a step must know of a chat model and its messages. No I/O."""

from __future__ import annotations

import itertools
import json
from collections.abc import Mapping, Sequence
from typing import Any

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, BaseMessage, HumanMessage

from actors._billing.amounts import Usage
from actors._billing.prices import Terms
from actors._journal.core.details import Exchange
from actors.frameworks.langchain._errors import NotDurable

# From LangChain's name for a provider to that in genai-prices, which guesses the others.
PROVIDERS = {
    "anthropic": "anthropic",
    "openai": "openai",
    "azure": "azure",
    "amazon_bedrock": "aws",
    "google_genai": "google",
    "google_vertexai": "google",
}
_LIMITS = ("max_tokens", "max_completion_tokens", "max_output_tokens", "num_predict")
_CUT_SHORT = ("max_tokens", "length", "max_output_tokens")
_PER_MESSAGE, _FOR_TOOLS, _PER_IMAGE = 16, 600, 5000  # Tokens that a provider adds.


def without_retries(model: BaseChatModel) -> tuple[BaseChatModel, int]:
    """A copy whose SDK tries once, and how many retries the original would have made."""
    copy = model.model_copy()
    if client := getattr(model, "root_async_client", None):  # ChatOpenAI
        once = client.with_options(max_retries=0)
        vars(copy).update(root_async_client=once, async_client=once.chat.completions)
    elif hasattr(client := getattr(model, "_async_client", None), "with_options"):  # ChatAnthropic
        vars(copy)["_async_client"] = client.with_options(max_retries=0)  # type: ignore[union-attr]
    elif getattr(model, "max_retries", 0):
        raise NotDurable(
            f"{type(model).__name__} retries where no budget can see it. Give it max_retries=0, "
            "and use ModelRetryMiddleware"
        )
    return copy, getattr(client, "max_retries", 0)


def own_limit(model: BaseChatModel, options: Mapping[str, Any]) -> int | None:
    """The most output tokens that the user allows, if they have said."""
    places = (options, getattr(model, "model_kwargs", None) or {}, vars(model))
    return next((place[name] for place in places for name in _LIMITS if place.get(name)), None)


def limited(model: BaseChatModel, options: Mapping[str, Any], tokens: int) -> dict[str, Any]:
    """``options`` with a limit on output tokens, under the name that this model knows."""
    places = (options, getattr(model, "model_kwargs", None) or {}, type(model).model_fields)
    name = next((name for place in places for name in _LIMITS if name in place), _LIMITS[0])
    return {**options, name: tokens}


def most_input_tokens(messages: Sequence[BaseMessage], options: Mapping[str, Any]) -> int:
    """No token is shorter than a byte."""
    total = _size(options) + (_FOR_TOOLS if options.get("tools") else 0)
    for message in messages:
        total += _PER_MESSAGE + _size(getattr(message, "tool_calls", ""))
        for block in [message.content] if isinstance(message.content, str) else message.content:
            is_image = isinstance(block, dict) and block.get("type") in ("image", "image_url")
            total += _PER_IMAGE if is_image else _size(block)
    return total


def terms(
    model: BaseChatModel, messages: Sequence[BaseMessage], options: Mapping[str, Any]
) -> Terms:
    """Those that the request asks for. LangChain drops what a streamed reply says of them."""
    asked = {**vars(model), **(getattr(model, "model_kwargs", None) or {}), **options}
    blocks = [each.content for each in messages if not isinstance(each.content, str)]
    is_long = '"ttl": "1h"' in _json([asked.get("cache_control"), options, blocks])
    return (
        Terms(cached_for="1h" if is_long else "5m")
        .as_in(asked)
        .as_in(asked.get("extra_body") or {})
    )


def _size(value: object) -> int:
    return len(_json(value).encode(errors="replace"))


def _json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False, default=_schema, skipkeys=True)


def _schema(value: Any) -> object:
    return value.model_json_schema() if hasattr(value, "model_json_schema") else str(value)


def was_cut_short(reply: AIMessage) -> bool:
    said = reply.response_metadata
    reason = said.get("stop_reason") or said.get("finish_reason")
    return (reason or (said.get("incomplete_details") or {}).get("reason")) in _CUT_SHORT


def usage(reply: AIMessage) -> Usage:
    """LangChain counts cached tokens as input too, and may prefix their names with a tier."""
    if not (used := reply.usage_metadata):
        return Usage()
    parts: Mapping[str, Any] = used.get("input_token_details", {})

    def count(*endings: str) -> int:
        return sum(tokens or 0 for name, tokens in parts.items() if name.endswith(endings))

    read = count("cache_read")
    written = count("cache_creation") or count("_5m_input_tokens", "_1h_input_tokens")
    said = reply.response_metadata
    raw = said.get("usage") or {}  # Anthropic's own, which a streamed reply lacks.
    return Usage.of(
        {
            name: raw.get(name)
            for name in ("speed", "inference_geo", "iterations", "server_tool_use")
        }
        | {
            "input_tokens": used["input_tokens"] - read - written,
            "output_tokens": used["output_tokens"],
            "cache_read_input_tokens": read,
            "cache_creation_input_tokens": written,
            "cache_creation": {
                name: n for name, n in parts.items() if name.startswith("ephemeral_")
            },
            "service_tier": said.get("service_tier") or raw.get("service_tier"),
        }
    )


def exchange(agent: str, messages: Sequence[BaseMessage], reply: AIMessage) -> Exchange:
    new = list(itertools.takewhile(lambda x: not isinstance(x, AIMessage), reversed(messages)))
    prompt = "\n".join(each.text for each in reversed(new) if isinstance(each, HumanMessage))
    calls = [(call["name"], json.dumps(call["args"])) for call in reply.tool_calls]
    return Exchange(agent, prompt, str(reply.text), calls)
