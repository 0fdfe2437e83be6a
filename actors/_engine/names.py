"""Names that users give to steps and scopes, as parts of a key. No I/O."""

from __future__ import annotations

import re
from hashlib import sha256

_LONGEST = 120  # Of a part. Keys end up in ids, in commands and in every event of their step.
_RESERVED = re.compile(r"[^\w:=,-]", re.A)


def spell(name: str, use: int = 1) -> str:
    """With none of the characters that structure a key. ``use`` counts the name's uses from 1."""
    text = _RESERVED.sub(lambda found: "".join(f"%{x:02X}" for x in found[0].encode()), name)
    return text if use == 1 else f"{text}~{use}"


def shortened(part: str) -> str:
    """A long part keeps its end, which says the most."""
    return part if len(part) <= _LONGEST else f"{_hash(part)}~{part[-_LONGEST // 2 :]}"


def shortened_prefix(base: str, prefix: str) -> str:
    """Tasks may start tasks without end, and their prefix must still start with ``base``."""
    return prefix if len(prefix) - len(base) <= _LONGEST else f"{base}0.+~{_hash(prefix)}."


def _hash(text: str) -> str:
    return sha256(text.encode()).hexdigest()[:16]
