"""What a request can cost at most, and what its reply cost. No I/O."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from pydantic_ai import messages as m
from pydantic_ai.models import Model, ModelRequestParameters
from pydantic_core import to_json

from actors._billing.amounts import Usage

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


def usage_of(response: m.ModelResponse) -> Usage:
    """Pydantic AI counts cached tokens as input too."""
    used = response.usage
    return Usage(
        input_tokens=max(used.input_tokens - used.cache_read_tokens - used.cache_write_tokens, 0),
        output_tokens=used.output_tokens,
        cache_read_tokens=used.cache_read_tokens,
        cache_write_tokens=used.cache_write_tokens,
        web_searches=used.details.get("web_search_requests", 0),
    )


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
