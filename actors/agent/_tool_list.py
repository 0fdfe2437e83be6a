"""The ``tools`` that an agent was given, sorted by how each is run."""

from __future__ import annotations

import functools
import re
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

from actors._api import targets
from actors._api.actor import Actor
from actors._api.tool import Tool
from actors._common.errors import UsageError

if TYPE_CHECKING:
    from actors.agent._agent import Agent
    from actors.agent._delegate import Delegate
    from actors.agent._schemas import Signature

_MAX_USES = 5
# Types of tool that Anthropic defines and its caller must run. The second kind answers with images.
_CLIENT_TOOL = re.compile(r"(memory|bash|text_editor|wait)_\d+")
_SCREEN_TOOL = re.compile(r"(computer|computer_toolset|browser_toolset)_\d+")


class ToolList:
    """``local`` holds the functions by name, and ``hosted`` the definitions that were given as dicts.

    A client tool is in both: the model sees its definition, and its handler runs.
    """

    def __init__(self, tools: Iterable[Any], agent_class: type[Agent[Any]], asyncio: bool) -> None:
        self.local: dict[str, Tool[..., Any]] = {}
        self._actors: list[Actor[Any]] = []
        self._agent_class = agent_class
        defined: dict[str, dict[str, Any]] = {}
        for each in tools:
            if isinstance(each, agent_class) and each._chat:
                raise UsageError(
                    "an Agent with chat=True cannot be a tool, since it does not return"
                )
            if isinstance(each, Actor):
                self._actors.append(each)
            elif isinstance(each, Tool):
                name = _new_name(each._settings.name, self.local)
                self.local[name] = _on_asyncio(each) if asyncio else each
            elif _is_definition(each):
                defined[_new_name(each.get("name", each["type"]), defined)] = _bounded(each)
            else:
                raise UsageError(
                    f"{each!r} is not a @tool function, an @actor, an Agent "
                    "or a server tool's definition"
                )
        for name, definition in defined.items():
            self._check_runnable(name, definition["type"])
        self.hosted = list(defined.values())
        self._defined = defined.keys()

    def _check_runnable(self, name: str, type: str) -> None:
        if _SCREEN_TOOL.fullmatch(type):
            raise UsageError(
                f"the tool {type} needs screenshots as results, which a @tool cannot give; "
                "use an MCP server that controls the screen or the browser"
            )
        if not _CLIENT_TOOL.fullmatch(type):
            _new_name(name, self.local)
        elif name not in self.local:
            raise UsageError(
                f"{type} is a client tool, which the API does not run; put its handler in tools "
                f"too: a function with @tool(name={name!r}) that takes the call's input as keywords"
            )

    @functools.cached_property
    def signatures(self) -> dict[str, Signature]:
        """Of the functions whose parameters say what they take."""
        from actors.agent._schemas import Signature

        return {
            name: Signature(tool)
            for name, tool in self.local.items()
            if not (name in self._defined and _takes_any_keyword(tool))
        }

    @functools.cached_property
    def delegates(self) -> dict[str, Delegate]:
        """The actors and agents. Their names are known only once their modules have loaded."""
        from actors.agent._delegate import Delegate

        found: dict[str, Delegate] = {}
        for actor in self._actors:
            name = re.sub(r"[^\w-]", "_", targets.locate(actor)[0], flags=re.A)[:128]
            if name in found or name in self.local or name in self._defined:
                raise UsageError(f"{actor!r} has the name of another tool; give it name=")
            purpose = actor._description if isinstance(actor, self._agent_class) else None
            found[name] = Delegate(name, actor, purpose)
        return found

    def deps_clash(self, name: str) -> str | None:
        """What is wrong, in a run that has ``deps``, if this function seems to be given them."""
        if name not in self.local or "deps" not in self.local[name]._signature.parameters:
            return None
        return (
            f"the tool {name} has a parameter named deps, which the model would set, not the run; "
            'remove it and read current_run().input["deps"], or rename it'
        )

    def definitions(self) -> list[dict[str, Any]]:
        """What the model is shown."""
        own = [s.definition for name, s in self.signatures.items() if name not in self._defined]
        return own + [delegate.definition for delegate in self.delegates.values()] + self.hosted

    def arguments(self, name: str, input: object) -> dict[str, Any]:
        """For the function of this name, from what the model sent. Raises ``UsageError``."""
        if name in self.signatures:
            return self.signatures[name].arguments(input)
        if not isinstance(input, dict):
            raise UsageError("they are not an object")
        self.local[name]._bind((), input)
        return input


def _on_asyncio(tool: Tool[..., Any]) -> Tool[..., Any]:
    """Its hook goes with it. The tools that come with Perdure are written for trio, and stay there."""
    module = getattr(tool._function, "__module__", None) or ""
    return tool if module.startswith("actors.research.") else tool.options(asyncio=True)


def _takes_any_keyword(tool: Tool[..., Any]) -> bool:
    return any(p.kind is p.VAR_KEYWORD for p in tool._signature.parameters.values())


def _is_definition(given: object) -> bool:
    return (
        isinstance(given, Mapping)
        and isinstance(given.get("type"), str)
        and "input_schema" not in given
    )


def _bounded(definition: Mapping[str, Any]) -> dict[str, Any]:
    if definition["type"].startswith(("web_search", "web_fetch")):
        return {**definition, "max_uses": definition.get("max_uses") or _MAX_USES}
    return dict(definition)


def _new_name(name: str, taken: Mapping[str, object]) -> str:
    if not re.fullmatch(r"[a-zA-Z0-9_-]{1,128}", name) or name in taken:
        raise UsageError(
            f"the tool name {name!r} is taken, or holds more than letters, digits, _ and -; "
            "give another with .options(name=...)"
        )
    return name
