"""Users' values as text of bounded length. JavaScript would round their large integers."""

from __future__ import annotations

import json

from supervisor._views import shapes

BRIEF = 4000
FULL = 100_000


def clip(text: str, limit: int) -> str:
    if len(text) <= limit:
        return text
    cut = f"[{len(text) - limit:,} characters cut; 'perdure log --json' has all]"
    return f"{text[: limit // 2]}\n{cut}\n{text[-(limit // 2) :]}"


def spell(value: object, limit: int) -> str:
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, indent=2)
    return clip(text, limit)


def stored(data: bytes | None, limit: int) -> str:
    if data and len(data) > 10 * FULL:
        return f"[a value of {len(data):,} bytes; 'perdure log --json' has it]"
    return "" if data is None else spell(shapes.value(data), limit)
