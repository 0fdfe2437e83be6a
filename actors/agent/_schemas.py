"""JSON schemas from type hints and docstrings, and the validation of what a model sends back."""

from __future__ import annotations

import inspect
import json
import re
from typing import Annotated, Any

import anthropic
import docstring_parser
import pydantic

from actors._api.tool import Tool
from actors._common.errors import UsageError
from actors._common.types import hints, is_field, spell
from actors.agent._content import Block


def _complaint(error: pydantic.ValidationError) -> str:
    problems = [f"{'.'.join(map(str, e['loc'])) or 'input'}: {e['msg']}" for e in error.errors()]
    return "; ".join(problems[:20])


class Signature:
    """A local tool as the model sees it."""

    def __init__(self, tool: Tool[..., Any]) -> None:
        name, declared = tool._settings.name, hints(tool._function)
        doc = docstring_parser.parse(inspect.getdoc(tool._function) or "")
        notes = {parameter.arg_name: parameter.description for parameter in doc.params}
        fields: dict[str, Any] = {}
        # The fields go by alias, since a parameter may have a name that pydantic keeps for itself.
        for index, p in enumerate(tool._signature.parameters.values()):
            if p.kind not in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY):
                raise UsageError(f"tool {name}: a model passes arguments by name, so not to {p}")
            note: dict[str, Any] = {"description": notes[p.name]} if notes.get(p.name) else {}
            if is_field(p.default):
                note = {} if p.default.description else note
                named = pydantic.Field(alias=p.name, **note)
                fields[f"p{index}"] = Annotated[declared.get(p.name, Any), p.default, named]
                continue
            default = ... if p.default is p.empty else p.default
            field = pydantic.Field(default, alias=p.name, **note)
            fields[f"p{index}"] = (declared.get(p.name, Any), field)
        try:
            config = pydantic.ConfigDict(extra="forbid")
            self._model = pydantic.create_model("arguments", __config__=config, **fields)
            schema = self._model.model_json_schema()
        except (pydantic.PydanticUserError, TypeError) as error:
            cause = str(error).partition(". ")[0]
            raise UsageError(f"tool {name}: its parameters have no JSON schema: {cause}") from None
        for part in (schema, *schema["properties"].values()):
            part.pop("title", None)
        description = "\n\n".join(filter(None, [doc.short_description, doc.long_description]))
        self.definition: Block = {"name": name, "input_schema": schema}
        if description:
            self.definition["description"] = description

    def arguments(self, input: object) -> dict[str, Any]:
        try:
            parsed = self._model.model_validate(input)
        except pydantic.ValidationError as error:
            try:  # A strict model takes a date or an enum as text only from JSON.
                parsed = self._model.model_validate_json(json.dumps(input))
            except pydantic.ValidationError:
                raise UsageError(_complaint(error)) from None
        fields = self._model.model_fields.items()
        return {
            f.alias or "": getattr(parsed, k) for k, f in fields if k in parsed.model_fields_set
        }


class Output:
    """The type of an agent's answer. The API wants an object, so any other is put inside one.

    ``format`` is None if the API cannot enforce the schema. ``in_words`` then asks for it.
    """

    def __init__(self, declared: Any) -> None:
        try:
            self._adapter: pydantic.TypeAdapter[Any] = pydantic.TypeAdapter(declared)
            self._boxed = self._adapter.json_schema().get("type") != "object"
            if self._boxed:
                box = pydantic.create_model("Answer", value=(declared, ...))
                self._adapter = pydantic.TypeAdapter(box)
            schema = self._adapter.json_schema()
            enforceable = _is_closed(schema, schema.get("$defs", {}), ())
            closed = anthropic.transform_schema(schema) if enforceable else None
        except (pydantic.PydanticUserError, TypeError, ValueError) as error:
            cause = str(error).partition(". ")[0]
            raise UsageError(
                f"output={spell(declared)} has no usable JSON schema: {cause}"
            ) from None
        self.format: Block | None = closed and {"type": "json_schema", "schema": closed}
        self.in_words = (
            "Give your final answer as one JSON object that fits this schema, with no other text.\n"
            + json.dumps(schema, ensure_ascii=False)
        )

    def parse(self, text: str) -> Any:
        if fenced := re.fullmatch(r"```(?:json)?(.*)```", text.strip(), re.S):
            text = fenced[1]
        try:
            value = self._adapter.validate_json(text)
        except pydantic.ValidationError as error:
            raise UsageError(_complaint(error)) from None
        return value.value if self._boxed else value


def _is_closed(schema: Block, definitions: Block, within: tuple[str, ...]) -> bool:
    """Whether the API's form of a schema admits all that it does.

    That form has no free keys, no value of any type, no tuple and no recursion.
    """
    if name := schema.get("$ref", "").rpartition("/")[2]:
        known = name in definitions and name not in within
        return known and _is_closed(definitions[name], definitions, (*within, name))
    parts = [part for key in ("anyOf", "oneOf", "allOf") for part in schema.get(key, ())]
    if schema.get("type") == "object":
        free = schema.get("additionalProperties", "properties" not in schema)
        if free is not False or "patternProperties" in schema:
            return False
        parts += schema.get("properties", {}).values()
    elif schema.get("type") == "array":
        parts.append({} if "prefixItems" in schema else schema.get("items", {}))
    elif not parts and not schema.keys() & {"type", "enum", "const"}:
        return False
    return all(isinstance(p, dict) and _is_closed(p, definitions, within) for p in parts)
