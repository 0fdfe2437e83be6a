"""JSON Schemas of a tool's arguments and of an actor's input, for clients that lack the code.

A check against one only spares a person a mistake. The process that has the code validates what runs.
"""

from __future__ import annotations

import contextlib
import inspect
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import msgspec

from actors import _values as values
from actors._common import codec
from actors._common.errors import UsageError
from actors._common.text import one_line, suggest
from actors._common.types import ITS_OWN, hints, is_field

if TYPE_CHECKING:
    from actors._api.actor import Actor

Schema = dict[str, Any]
_SIMPLE = {str: "string", int: "integer", float: "number", bool: "boolean"}


def of_arguments(function: Callable[..., Any]) -> dict[str, Schema]:
    """A schema for each parameter, by name. The name "**" stands for any other."""
    try:
        parameters = inspect.signature(function).parameters.values()
    except ValueError:  # A builtin.
        return {"**": {}}
    declared = hints(function)
    return {
        "**" if each.kind is each.VAR_KEYWORD else each.name: of_type(declared.get(each.name, Any))
        for each in parameters
        if each.kind is not each.VAR_POSITIONAL
    }


def of_fields(schema: Schema) -> dict[str, Schema]:
    """As ``of_arguments``, for a framework's tool, which has one schema for them all."""
    classes = {"$defs": schema["$defs"]} if "$defs" in schema else {}
    fields = {
        name: {"allOf": [each], **classes} for name, each in schema.get("properties", {}).items()
    }
    return fields | ({"**": {}} if schema.get("additionalProperties") else {})


def of_input(actor: Actor[Any]) -> Schema:
    named = [p for p in actor._parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
    properties: dict[str, Schema] = {}
    classes: dict[str, Schema] = {}
    for parameter in named:
        schema = of_type(actor._hints.get(parameter.name, Any))
        own = schema.pop("$defs", {})
        if any(classes.get(name, each) != each for name, each in own.items()):
            schema, own = {}, {}  # Two classes have one name, so this one is left unchecked.
        properties[parameter.name], classes = schema, classes | own
    return {
        "type": "object",
        "properties": properties,
        "required": [p.name for p in named if _is_required(p)],
        "additionalProperties": any(p.kind is p.VAR_KEYWORD for p in actor._parameters),
        **({"$defs": classes} if classes else {}),
    }


def _is_required(parameter: inspect.Parameter) -> bool:
    default = parameter.default
    return default is parameter.empty or (is_field(default) and default.is_required())


def of_type(declared: Any) -> Schema:
    if isinstance(declared, type) and declared in _SIMPLE:
        return {"type": _SIMPLE[declared]}  # Without the import of pydantic.
    if declared is not Any and declared is not ITS_OWN:
        import pydantic

        with contextlib.suppress(pydantic.PydanticUserError, TypeError, ValueError):
            return pydantic.TypeAdapter(declared).json_schema()
        with contextlib.suppress(TypeError, NameError):
            return msgspec.json.schema(declared)
    return {}


def check_input(actor: str, schema: Schema, input: bytes) -> None:
    """Raises ``UsageError``. A value that is more than JSON is left to the actor to judge."""
    given, properties = values.split(input), schema["properties"]
    for key in () if schema["additionalProperties"] else given.keys() - properties:
        takes, hint = ", ".join(properties) or "no input", suggest(key, list(properties))
        raise UsageError(f"unknown input key {key!r}{hint}; the actor {actor} takes {takes}")
    for key in (key for key in schema["required"] if key not in given):
        raise UsageError(f"the input of {actor} lacks the key {key!r}")
    for key in properties.keys() & given:
        value = codec.jsonable(codec.decode(given[key]))
        whole = {**properties[key], "$defs": schema.get("$defs", {})}
        if codec.encode(value) == given[key] and (found := problem(key, value, whole)):
            raise UsageError(f"the input {found[0]} of {actor}: {found[1]}")


def problem(name: str, value: object, schema: Schema) -> tuple[str, str] | None:
    """Where a JSON value does not fit, as a path that starts with its name, and why."""
    import jsonschema

    problems = jsonschema.Draft202012Validator(schema).iter_errors(value)
    if (best := jsonschema.exceptions.best_match(problems)) is None:
        return None
    return name + best.json_path.removeprefix("$"), one_line(best.message, 300)
