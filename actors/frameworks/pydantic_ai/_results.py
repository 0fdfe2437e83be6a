"""A tool's outcome as a record, from which the model gets what it would get without one."""

from __future__ import annotations

import copy
from typing import Any

from pydantic_ai import ToolReturn
from pydantic_ai.durable_exec import DurableOperation
from pydantic_ai.messages import is_multi_modal_content, tool_return_ta
from pydantic_core import from_json

# An ordinary result is recorded as it is. These are the only keys of the other records.
_OUTCOME, _TUPLE, REFUSED = "pydantic_ai:outcome", "pydantic_ai:tuple", "pydantic_ai:refused"


def dump(operation: DurableOperation[Any, Any, Any], outcome: Any) -> Any:
    """A list goes to the model item by item, so any other array is marked to come back as a tuple."""
    if not hasattr(outcome, "result"):  # The tool raised, say, ModelRetry.
        return _record(operation.result_codec.dump(outcome))
    outcome.result = copy.copy(outcome.result) if _is_wrapped(outcome) else outcome.result
    place = _place_of_value(outcome)
    value = getattr(*place)
    data = _as_sent(value)
    # Infinity and NaN are sent as "null", and None as nothing.
    setattr(*place, "null" if data is None and value is not None else data)
    record = _record(operation.result_codec.dump(outcome))
    return {_TUPLE: record} if isinstance(data, list) and not isinstance(value, list) else record


def load(operation: DurableOperation[Any, Any, Any], record: Any) -> Any:
    if is_only(record, _TUPLE):
        place = _place_of_value(outcome := load(operation, record[_TUPLE]))
        setattr(*place, tuple(getattr(*place)))
        return outcome
    if is_only(record, _OUTCOME):
        return operation.result_codec.load(record[_OUTCOME])
    return operation.result_codec.load({"kind": "tool_return", "result": record})


def is_only(record: Any, key: str) -> bool:
    return isinstance(record, dict) and record.keys() == {key}


def _is_wrapped(outcome: Any) -> bool:
    return isinstance(outcome.result, ToolReturn) or outcome.kind == "tool_return_with_raw_content"


def _place_of_value(outcome: Any) -> tuple[object, str]:
    return (outcome.result, "return_value") if _is_wrapped(outcome) else (outcome, "result")


def _as_sent(value: Any) -> Any:
    """The data that a model is sent, with aliases and bytes in base64. Files stay as they are."""
    if not _holds_file(value):
        return from_json(tool_return_ta.dump_json(value, by_alias=True))
    if isinstance(value, dict):
        return {key: _as_sent(item) for key, item in value.items()}
    return [_as_sent(item) for item in value] if isinstance(value, list | tuple) else value


def _holds_file(value: Any) -> bool:
    if isinstance(value, dict | list | tuple):
        return any(map(_holds_file, value.values() if isinstance(value, dict) else value))
    return is_multi_modal_content(value)


def _record(outcome: Any) -> Any:
    result = outcome.get("result")
    is_ordinary = outcome == {"kind": "tool_return", "result": result}
    is_ambiguous = any(is_only(result, key) for key in (_OUTCOME, _TUPLE, REFUSED))
    return result if is_ordinary and not is_ambiguous else {_OUTCOME: outcome}
