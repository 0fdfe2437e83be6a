"""A tool's result as the journal holds it: the plain value, or else an envelope. No I/O.

The model is shown ``str(result)``, so a result must come back as the very thing that it was.
"""

from __future__ import annotations

import contextlib
from typing import Any

from actors import _values as values
from actors._common.errors import UsageError

_MARK = "$perdure"


def pack(result: Any, custom_data: Any = None) -> Any:
    if not custom_data and not _is_envelope(result):
        with contextlib.suppress(UsageError):
            if repr(values.settle(result, Any)[1]) == repr(result):
                return result
    envelope = {_MARK: "result", "text": str(result), "custom_data": custom_data}
    with contextlib.suppress(UsageError):  # Then the text is all that is kept.
        data = values.dump(result)
        if str(values.load_whole(data, Any)) == envelope["text"]:
            envelope["object"] = data
    return envelope


def refusal(error: UsageError) -> Any:
    """It is a result and no failure, so that ``retries`` does not run the tool again."""
    return {_MARK: "refusal", "text": str(error)}


def unpack(recorded: Any) -> tuple[Any, Any]:
    """The result, and the data that an MCP server's extractor made of it."""
    if not _is_envelope(recorded):
        return recorded, None
    if recorded[_MARK] == "refusal":
        raise UsageError(recorded["text"])
    result = (
        values.load_whole(recorded["object"], Any) if "object" in recorded else recorded["text"]
    )
    return result, recorded["custom_data"]


def _is_envelope(value: object) -> bool:
    return isinstance(value, dict) and _MARK in value
