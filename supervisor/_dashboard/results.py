"""The result that a person gives for a call in doubt, checked against the tool's return type."""

from __future__ import annotations

import json

from actors._api import schemas
from actors._common.errors import UsageError
from actors._common.text import one_line
from actors._journal.core import details
from actors._journal.core.events import Event

_KINDS = {
    "string": 'a string, such as "sent"',
    "integer": "a whole number",
    "number": "a number",
    "boolean": "true or false",
    "null": "null",
    "array": "a list",
    "object": "an object",
}


def kind(schema: schemas.Schema) -> str:
    """What a schema asks for, in a few words."""
    if not schema:
        return 'any value, such as "sent" or null'
    if "anyOf" in schema:
        return " or ".join(map(kind, schema["anyOf"]))
    if "$ref" in schema:
        return f"a value of the type {schema['$ref'].rpartition('/')[2]}"
    if "enum" in schema:
        return one_line(f"one of {json.dumps(schema['enum'])}", 200)
    if required := schema.get("required"):
        return one_line(f"an object with {', '.join(required)}", 200)
    return _KINDS.get(str(schema.get("type"))) or one_line(f"one that fits {json.dumps(schema)}")


def parse(text: str, doubt: Event) -> object:
    schema = details.InDoubt.of(doubt).returns
    expected = f"{doubt.name} returns {kind(schema)}"
    if not text.strip():
        raise UsageError(f"give the call's result as JSON; {expected}")
    try:
        value = json.loads(text)
    except (ValueError, RecursionError) as error:
        hint = f"a string needs quotes, and {expected}"
        raise UsageError(f"the result is not valid JSON: {error}; {hint}") from None
    if found := schemas.problem("result", value, schema):
        raise UsageError(f"the {found[0]} does not fit: {found[1]}; {expected}")
    return value
