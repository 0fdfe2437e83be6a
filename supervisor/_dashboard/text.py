"""Users' values as text of bounded length. JavaScript would round their large integers."""

from __future__ import annotations

import json
import re

from supervisor._views import shapes

BRIEF = 4000
FULL = 100_000
_ESCAPE = re.compile(r"\\r\\n|\\.")


def clip(text: str, limit: int) -> str:
    if len(text) <= limit:
        return text
    cut = f"[{len(text) - limit:,} characters cut; 'perdure log --json' has all]"
    return f"{text[: limit // 2]}\n{cut}\n{text[-(limit // 2) :]}"


def spell(value: object, limit: int) -> str:
    if isinstance(value, str):
        return clip(value, limit)
    return clip(_with_line_breaks(json.dumps(value, ensure_ascii=False, indent=2)), limit)


def readable(text: str, limit: int) -> str:
    """Text that may be JSON, such as a tool's result as a model was given it."""
    try:
        json.loads(text)
    except (ValueError, RecursionError):
        return clip(text, limit)
    return clip(_with_line_breaks(text), limit)


def _with_line_breaks(spelled: str) -> str:
    """The later lines of a string are indented, and its quotes stay escaped.

    So no string can pass itself off as further arguments.
    """

    def broken(line: str) -> str:
        indent = "\n" + " " * (len(line) - len(line.lstrip(" ")) + 4)
        return _ESCAPE.sub(lambda found: indent if found[0][-1] == "n" else found[0], line)

    return "\n".join(map(broken, spelled.split("\n"))) if "\\n" in spelled else spelled


def stored(data: bytes | None, limit: int) -> str:
    if data and len(data) > 10 * FULL:
        return f"[a value of {len(data):,} bytes; 'perdure log --json' has it]"
    return "" if data is None else spell(shapes.value(data), limit)
