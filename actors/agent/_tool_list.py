"""The ``tools`` that an agent was given, sorted by how each is run."""

from __future__ import annotations

import functools
import re
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

from actors._api import targets
from actors._api.tool import Tool
from actors._common.errors import UsageError

if TYPE_CHECKING:
    from actors.agent._agent import Agent
    from actors.agent._schemas import Signature

_MAX_USES = 5


class ToolList:
    def __init__(self, tools: Iterable[Any], agent_class: type[Agent[Any]], asyncio: bool) -> None:
        tools = [t.options(asyncio=True) if asyncio and isinstance(t, Tool) else t for t in tools]
        self._agents = [each for each in tools if isinstance(each, agent_class)]
        self.local, self.hosted = _sort_tools(t for t in tools if not isinstance(t, agent_class))

    @functools.cached_property
    def signatures(self) -> dict[str, Signature]:
        from actors.agent._schemas import Signature

        return {name: Signature(tool) for name, tool in self.local.items()}

    @functools.cached_property
    def delegates(self) -> dict[str, Agent[Any]]:
        """The agents among its tools. Their names are known only once their modules have loaded."""
        named = {
            re.sub(r"[^\w-]", "_", targets.locate(a)[0], flags=re.A)[:128]: a for a in self._agents
        }
        if len(named.keys() - self.local.keys()) < len(self._agents):
            raise UsageError("an agent among the tools has the name of another tool; give it name=")
        return named


def _sort_tools(tools: Iterable[Any]) -> tuple[dict[str, Tool[..., Any]], list[dict[str, Any]]]:
    local: dict[str, Tool[..., Any]] = {}
    hosted: list[dict[str, Any]] = []
    names: set[str] = set()
    for each in tools:
        if isinstance(each, Tool):
            name = each._settings.name
            local[name] = each
        elif isinstance(each, Mapping) and "type" in each and "input_schema" not in each:
            name = each.get("name", each["type"])
            hosted.append(dict(each))
            if each["type"].startswith(("web_search", "web_fetch")):
                hosted[-1]["max_uses"] = each.get("max_uses") or _MAX_USES
        else:
            raise UsageError(
                f"{each!r} is not a @tool function, an Agent or a server tool's definition"
            )
        if not re.fullmatch(r"[a-zA-Z0-9_-]{1,128}", name) or name in names:
            raise UsageError(
                f"the tool name {name!r} is taken, or holds more than letters, digits, _ and -; "
                "give another with .options(name=...)"
            )
        names.add(name)
    return local, hosted
