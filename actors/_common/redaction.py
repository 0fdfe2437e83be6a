"""Keeping providers' keys out of the errors that are stored."""

from __future__ import annotations

import os
from collections.abc import Iterable

_LONGEST_MESSAGE = 2000
_SECRET_VARIABLES = (
    "ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN", "OPENAI_API_KEY", "AWS_ACCESS_KEY_ID",
    "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN", "AWS_BEARER_TOKEN_BEDROCK",
)  # fmt: skip
# A local server's key is often a word such as "x" or "none", which a message holds by chance.
_SHORTEST_SECRET = 6


def redact(text: str, secrets: Iterable[str | None] = ()) -> str:
    """The text, fit to store: short, and without these secrets or any provider's usual ones."""
    known = {(secret or "").strip() for secret in (*secrets, *map(os.getenv, _SECRET_VARIABLES))}
    for secret in sorted(known, key=len, reverse=True):
        if len(secret) >= _SHORTEST_SECRET:
            text = text.replace(secret, "[redacted]")
    return text[:_LONGEST_MESSAGE]
