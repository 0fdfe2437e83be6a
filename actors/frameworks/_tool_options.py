"""The ``tools={name: options}`` that every adapter takes."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import Any, cast

from actors._api.tool import Options, Settings
from actors._common.errors import UsageError
from actors._common.text import suggest


class ToolOptions:
    """The options of ``@tool`` for each tool, or ``{"step": False}`` to leave one unrecorded."""

    def __init__(self, given: Mapping[str, Mapping[str, Any]] | None) -> None:
        if not isinstance(given, Mapping | None):
            raise UsageError(f"tools must be a dict of options by a tool's name, not {given!r}")
        self._options = {name: _checked(name, options) for name, options in (given or {}).items()}

    def of(self, name: str) -> Options | None:
        """For ``ctx.step``, or None if the tool is no step."""
        options = self._options.get(name, {})
        return options and options.copy()

    def check_names(self, known: Collection[str]) -> None:
        """A misspelt name would silently leave a tool without its approval."""
        for name in self._options.keys() - known:
            hint = suggest(name, list(known))
            raise UsageError(f"tools= has options for {name!r}, and there is no such tool{hint}")


def _checked(name: str, given: object) -> Options | None:
    if not isinstance(given, Mapping):
        raise UsageError(f"the options of the tool {name!r} must be a dict, not {given!r}")
    options = dict(given)
    is_step = options.pop("step", True)
    if not isinstance(is_step, bool):
        raise UsageError(f"tool {name}: step must be True or False, not {is_step!r}")
    if options and not is_step:
        raise UsageError(f"tool {name}: it is no step, so it cannot have {', '.join(options)}")
    if "raises" in options:
        raise UsageError(
            f"tool {name}: raises is not for a framework's tool, whose errors the framework handles"
        )
    Settings(name).updated(cast(Options, options))
    return cast(Options, options) if is_step else None
