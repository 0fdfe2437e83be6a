"""An actor or an agent as one of an agent's tools. Each call of it is a child run. No I/O."""

from __future__ import annotations

import inspect
from typing import Any

from actors import _values as values
from actors._api.actor import Actor
from actors._api.tool import tool
from actors._common.errors import UsageError
from actors._common.types import hints, is_field
from actors.agent._schemas import Signature

_DEPS = "deps"


class UnfitDeps(Exception):
    """The developer's mistake. The message may quote the value, so it is not for the model."""


class Delegate:
    def __init__(self, name: str, actor: Actor[Any], purpose: str | None) -> None:
        """Only an agent has a ``purpose``."""
        self.actor = actor
        self._deps = next((p for p in actor._parameters if p.name == _DEPS), None)
        self._signature = _signature_of(name, actor) if purpose is None else None
        self.definition = (
            self._signature.definition if self._signature else _agent_definition(name, purpose)
        )

    def input(self, arguments: Any, parent_input: bytes) -> dict[str, Any]:
        """The child's input. It holds the arguments as they were sent, for the child to convert."""
        if self._signature:
            self._signature.arguments(arguments)
        elif not isinstance(arguments, dict) or list(arguments) != ["prompt"]:
            raise UsageError("it takes a prompt, and nothing else")
        elif not isinstance(arguments["prompt"], str):
            raise UsageError("the prompt must be a string")
        return {**arguments, **self._inherited(parent_input)}

    def _inherited(self, parent_input: bytes) -> dict[str, Any]:
        if self._deps is None:
            return {}
        data, default = values.split(parent_input).get(_DEPS), self._deps.default
        if data is None:
            if default is self._deps.empty or (is_field(default) and default.is_required()):
                raise UnfitDeps("it takes deps, and the input of this run has none")
            return {}
        try:
            deps = values.load_whole(data, Any)
            with values.enforced():
                values.admit(values.dump(deps), self.actor._hints.get(_DEPS, Any))
        except UsageError as error:
            raise UnfitDeps(f"the deps of this run do not fit it: {error}") from None
        return {_DEPS: deps}


def _signature_of(name: str, actor: Actor[Any]) -> Signature:
    """That of a function with the actor's docstring, and the parameters that a model may set."""
    shown = [p for p in actor._parameters if p.name != _DEPS]
    declared = hints(actor._function)

    def outline() -> None: ...

    outline.__doc__ = inspect.getdoc(actor._function)
    outline.__annotations__ = {p.name: declared[p.name] for p in shown if p.name in declared}
    outline.__dict__["__signature__"] = inspect.Signature(shown)
    return Signature(tool(outline, name=name))


def _agent_definition(name: str, purpose: str | None) -> dict[str, Any]:
    prompt = {"type": "string", "description": "The whole task: the agent sees nothing else."}
    schema = {"type": "object", "properties": {"prompt": prompt}, "required": ["prompt"]}
    description = f"Hand a task to another agent, and get its answer. {purpose}"
    return {"name": name, "description": description.strip(), "input_schema": schema}
