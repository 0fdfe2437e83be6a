"""The retries that a model's client would make inside one step, where no budget can see them."""

from __future__ import annotations

from typing import Any

from pydantic_ai.models import Model
from pydantic_ai.models.wrapper import WrapperModel
from pydantic_ai.settings import ModelSettings

from actors.frameworks.pydantic_ai import _places


def taken_over(model: Model, asked: ModelSettings) -> int | None:
    """How many retries to make as steps, or None if the model has no ``max_retries`` to set to 0."""
    while isinstance(model, WrapperModel):
        model = model.wrapped
    client = getattr(model, "client", None)
    if _has_retrying_transport(client):
        raise _places.refusal(
            f"the HTTP transport of {model.model_name} retries where no budget can see it. Remove "
            "it, and give the agent model_settings={'max_retries': ...}"
        )
    if _is_retrying_boto(client):
        raise _places.refusal(
            f"the boto3 client of {model.model_name} retries where no budget can see it. Make it "
            "with Config(retries={'total_max_attempts': 1}), and use RetryOnModelErrors"
        )
    if client is None or "max_retries" in model.unsupported_settings:
        return None
    own = getattr(client, "max_retries", 0)
    return asked.get("max_retries", own if isinstance(own, int) else 0)


def _has_retrying_transport(client: Any) -> bool:
    """Those of ``pydantic_ai.retries``, which cannot be imported without tenacity."""
    transport = getattr(getattr(client, "_client", None), "_transport", None)
    return any(kind.__module__ == "pydantic_ai.retries" for kind in type(transport).__mro__)


def _is_retrying_boto(client: Any) -> bool:
    if not type(client).__module__.startswith("botocore."):
        return False
    return bool(client.meta.config.retries.get("total_max_attempts") != 1)
