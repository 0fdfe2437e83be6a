"""Refusing a model request that an actor would neither record nor bill.

An agent that lacks the capability calls none of its hooks. But every real model first tests
``ALLOW_MODEL_REQUESTS``, so that switch is given a value that is true except for such a request.
"""

from __future__ import annotations

import sys
from typing import Any, cast

from pydantic_ai import models

from actors._api.current import current_context
from actors.frameworks.pydantic_ai import _places, _tools


class _UnlessUnrecorded:
    def __bool__(self) -> bool:
        if current_context():
            raise _places.refusal(
                "a model request in the actor would be neither recorded nor billed. Give its agent "
                "capabilities=[Perdure()], or make the request inside ctx.step"
            )
        # A tool may ask for embeddings, which test the same switch from another package.
        if _tools.is_running() and _asking_module().startswith("pydantic_ai.models."):
            _tools.refuse_delegation()
        return True


def _asking_module() -> str:
    frame: Any = sys._getframe(2)
    return str((frame.f_back or frame).f_globals.get("__name__"))


def install() -> None:
    """A switch that the app has turned off stays off."""
    if models.ALLOW_MODEL_REQUESTS is True:
        models.ALLOW_MODEL_REQUESTS = cast(bool, _UnlessUnrecorded())
