"""Hooks and guardrails may change the run's context while a recorded tool is running."""

from __future__ import annotations

import functools
import inspect
from typing import Any

import agents

from actors.frameworks._shared_state import excused
from actors.frameworks.openai_agents._run import recording


def install() -> None:
    for kind in (
        agents.InputGuardrail, agents.OutputGuardrail,
        agents.ToolInputGuardrail, agents.ToolOutputGuardrail,
    ):  # fmt: skip
        kind.run = _excusing(kind.run)  # type: ignore[method-assign]


def excusing_hooks(hooks: Any) -> Any:
    return hooks if hooks is None or type(hooks) is _Hooks else _Hooks(hooks)


class _Hooks:
    """Stands for the user's hooks in every way, even to ``isinstance``."""

    def __init__(self, inner: Any) -> None:
        object.__setattr__(self, "inner", inner)

    def __getattribute__(self, name: str) -> Any:
        found = getattr(object.__getattribute__(self, "inner"), name)
        is_hook = name.startswith("on_") and inspect.iscoroutinefunction(found)
        return _excusing(found) if is_hook else found

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(object.__getattribute__(self, "inner"), name, value)


def _excusing(method: Any) -> Any:
    @functools.wraps(method)
    async def call(*args: Any, **named: Any) -> Any:
        code = method(*args, **named)
        return await (excused(code) if recording() else code)

    return call
