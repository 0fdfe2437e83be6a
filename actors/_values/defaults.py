"""The value of a field that was added after its object was recorded.

Nothing records that value, so it must be the same in every attempt. Calling a factory twice cannot
show that (``date.today`` would pass), so a factory is trusted only if it can reach nothing that varies.
"""

from __future__ import annotations

import builtins
import collections
import datetime as dt
import dis
import types
from decimal import Decimal
from pathlib import PurePath
from typing import Any

from actors._common import codec
from actors._values import classes

_CONTAINERS = (list, tuple, set, frozenset, dict, collections.deque, collections.Counter,
               collections.OrderedDict, collections.defaultdict)  # fmt: skip
_PURE = (*_CONTAINERS, *codec.SCALARS, bytearray, Decimal, dt.timedelta, len, min, max, sum, sorted)
_DEPTH = 8


def is_steady(part: Any, depth: int = 0) -> bool:
    """Whether a factory, or something that it names, is the same in every attempt."""
    if depth > _DEPTH:
        return False
    if any(part is pure for pure in _PURE):
        return True
    if isinstance(part, types.FunctionType):
        named = [cell.cell_contents for cell in part.__closure__ or ()]
        named += [*(part.__defaults__ or ()), *_globals(part.__code__, part.__globals__)]
        return all(is_steady(each, depth + 1) for each in named)
    if isinstance(part, type):
        if classes.kind_of(part) not in classes.RECORDS:
            return classes.kind_of(part) == "enum"
        return all(is_steady(f.factory, depth + 1) for f in classes.fields_of(part).values())
    return (
        type(part) in _PURE or isinstance(part, PurePath) or classes.kind_of(type(part)) == "enum"
    )


def _globals(code: types.CodeType, scope: dict[str, Any]) -> list[Any]:
    found = []
    for step in dis.get_instructions(code):
        if step.opname == "LOAD_GLOBAL":
            found.append(scope.get(step.argval, getattr(builtins, step.argval, builtins)))
        elif step.opname == "IMPORT_NAME":
            found.append(builtins)  # It stands for any module, and no module is steady.
        elif isinstance(step.argval, types.CodeType):
            found += _globals(step.argval, scope)
    return found


def make(cls: Any, name: str, earlier: dict[str, Any]) -> Any:
    """The default as the class would make it, given the fields that stand before it."""
    field = classes.fields_of(cls)[name]
    assert field.default is not None
    if not (info := getattr(cls, "__pydantic_fields__", {}).get(name)):
        return field.default()
    if getattr(info, "default_factory_takes_validated_data", False):
        value = info.default_factory(dict(earlier))
    else:
        value = field.default()
    config = getattr(cls, "model_config", None) or getattr(cls, "__pydantic_config__", {})
    wanted = info.validate_default
    if config.get("validate_default") if wanted is None else wanted:
        return _field_validator(cls, name).validate_python(value)
    return value


def _field_validator(cls: Any, name: str) -> Any:
    """Of one field, so that the validators of the others and of the model do not run again."""
    from pydantic_core import SchemaValidator, core_schema

    schema = cls.__pydantic_core_schema__
    definitions, config = schema.get("definitions", []), None
    while "fields" not in schema or "schema" in schema:
        config = schema.get("config", config)
        reference = schema.get("schema_ref")
        schema = next((d for d in definitions if d["ref"] == reference), None) or schema["schema"]
    fields = schema["fields"]
    field = fields[name] if isinstance(fields, dict) else {f["name"]: f for f in fields}[name]
    return SchemaValidator(core_schema.definitions_schema(field["schema"], definitions), config)
