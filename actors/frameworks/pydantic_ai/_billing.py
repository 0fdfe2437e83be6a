"""What a request can cost at most, and what its reply cost. No I/O."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from datetime import timedelta
from typing import Any

from pydantic_ai import messages as m
from pydantic_ai.models import Model, ModelRequestParameters
from pydantic_ai.native_tools import AdvisorTool
from pydantic_ai.settings import ModelSettings
from pydantic_core import to_json

from actors._billing.amounts import Usage
from actors._billing.prices import Terms

_FRAMING = 1_000  # What a provider adds to a request, such as its own prompt about tools.
_PER_PART = 50
_IMAGE = 5_000
_UNSEEN_FILE = 100_000  # A guess, for one that the request only points to.
_FIELDS = ("content", "args", "tool_name", "signature")
_PRICE_LISTS = {"bedrock": "aws", "google-gla": "google", "google-vertex": "google"}


def price_list(model: Model) -> str:
    """The provider's id in genai-prices."""
    return _PRICE_LISTS.get(model.system, model.system)


def most_input(
    model: Model, messages: Sequence[m.ModelMessage], parameters: ModelRequestParameters
) -> int:
    """A token has at least one byte. What the model has counted already needs no such bound."""
    tools = [*parameters.function_tools, *parameters.output_tools]
    instructions = parameters.instruction_parts or getattr(messages[-1], "instructions", None)
    total = _FRAMING + _size([(x.name, x.description, x.parameters_json_schema) for x in tools])
    total += _size([instructions, parameters.output_object])
    bounds = [model.context_window] if model.context_window else []
    for message in reversed(messages):
        if isinstance(message, m.ModelResponse) and message.provider_name == model.system:
            counted = message.usage.input_tokens and message.usage.total_tokens
            bounds += [total + counted] if counted and _is_latest(message, messages) else []
        for part in message.parts:
            total += _PER_PART + sum(_size(getattr(part, name, "")) for name in _FIELDS)
    return min([total, *bounds])


def terms_of(model: Model, messages: Sequence[m.ModelMessage], asked: ModelSettings) -> Terms:
    """Those of a request that can raise its price."""
    settings: dict[str, Any] = dict(asked)
    tier = settings.get(f"{model.system}_service_tier") or settings.get("service_tier")
    fields = {"service_tier": None if tier == "flex" else tier}
    for name, feature in (("speed", "fast_speed"), ("inference_geo", "inference_geo")):
        if model.profile.get(f"anthropic_supports_{feature}"):  # Otherwise it is not sent.
            fields[name] = settings.get(f"anthropic_{name}")
    extra = settings.get("extra_body")
    retention = model.resolve_cache_retention(asked) or timedelta()
    is_long = retention >= timedelta(hours=1) or any(
        isinstance(item, m.CachePoint) and item.ttl == "1h"
        for message in messages
        for part in message.parts
        if isinstance(part, m.UserPromptPart) and not isinstance(part.content, str)
        for item in part.content
    )
    terms = Terms(cached_for="1h" if is_long and "claude" in model.model_name else "5m")
    return terms.as_in(fields).as_in(extra if isinstance(extra, Mapping) else {})


def usage_of(response: m.ModelResponse, parameters: ModelRequestParameters) -> Usage:
    """Pydantic AI counts cached tokens as input too, and leaves out those of an advisor."""
    used, said = response.usage, response.provider_details or {}
    fields: dict[str, Any] = {
        "input_tokens": max(
            used.input_tokens - used.cache_read_tokens - used.cache_write_tokens, 0
        ),
        "output_tokens": used.output_tokens,
        "cache_read_input_tokens": used.cache_read_tokens,
        "cache_creation_input_tokens": used.cache_write_tokens,
        "server_tool_use": used.details,
        "speed": said.get("speed", "standard"),  # It notes only fast replies.
        "service_tier": said.get("service_tier"),
        "inference_geo": said.get("inference_geo"),
    }
    # Only Anthropic's own count is known to come with its split. Others go by the request.
    if (for_1h := used.cache_write_1h_tokens) or "cache_creation_input_tokens" in used.details:
        fields["cache_creation"] = {
            "ephemeral_1h_input_tokens": for_1h,
            "ephemeral_5m_input_tokens": used.cache_write_tokens - for_1h,
        }
    if used.details.get("advisor_iterations"):
        advice = {
            name.removeprefix("advisor_"): n
            for name, n in used.details.items()
            if name.startswith("advisor_")
        }
        advisors = (x.model for x in parameters.native_tools if isinstance(x, AdvisorTool))
        fields["iterations"] = [
            {**advice, "type": "advisor_message", "model": next(advisors, None)}
        ]
    return Usage.of(fields)


def _is_latest(response: m.ModelResponse, messages: Sequence[m.ModelMessage]) -> bool:
    return response is next(x for x in reversed(messages) if isinstance(x, m.ModelResponse))


def _size(value: Any) -> int:
    if isinstance(value, list | tuple):
        return sum(_size(item) + 1 for item in value)
    if isinstance(value, m.BinaryContent):
        return _IMAGE if value.is_image else len(value.data)
    if isinstance(value, m.FileUrl | m.UploadedFile):
        return _IMAGE if isinstance(value, m.ImageUrl) else _UNSEEN_FILE
    if isinstance(value, str):
        return len(value.encode(errors="replace"))
    return len(to_json(value, fallback=repr, bytes_mode="base64"))
