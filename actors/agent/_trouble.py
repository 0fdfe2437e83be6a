"""How a model call failed, and what to do about it, in terms that do not depend on the provider."""

from __future__ import annotations

import contextlib
import email.utils
import math
import os
import re
import time
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Literal

_LONGEST_WAIT_S = 86_400.0
_LONGEST_MESSAGE = 2000
_SECRET_VARIABLES = (
    "ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN", "OPENAI_API_KEY", "AWS_ACCESS_KEY_ID",
    "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN", "AWS_BEARER_TOKEN_BEDROCK",
)  # fmt: skip
# A local server's key is often a word such as "x" or "none", which a message holds by chance.
_SHORTEST_SECRET = 6
_OVERFLOW = re.compile(
    r"(prompt|input) (is )?too long|context[ _](window|limit|length|size)|too many .*tokens"
    r"|maximum (model|prompt) length|maximum number of tokens allowed|max_new_tokens` must be <=",
    re.I,
)
_TOO_LARGE = ("request_body_too_large_after_decoding", "request_json_values_limit_exceeded")
_WINDOW = re.compile(
    r"(?:> |<= |(?:context|model|prompt) (?:window|length|size) (?:is only |is |of only |of |\()"
    r"|tokens allowed \()(\d{1,3}(?:,\d{3})+|\d+)",
    re.I,
)
# Not "billing" alone: the text of an ordinary rate limit may link to a billing page.
_SPENT = re.compile(
    r"spend.limit|usage.limit|credit.balance|insufficient.(quota|credits|balance)"
    r"|(?<!/)billing",
    re.I,
)
_KEY_OR_MODEL = re.compile(
    r"api.?key|(organization|account|workspace) (has been|is) (disabled|suspended|archived)"
    r"|model.not.found|(invalid|unknown|valid) model|model identifier|on-demand throughput"
    r"|model \S+ (does not exist|not found)|\bmodel: "
    r"|cmek_|organization_(on_hold|not_eligible|type)|(geo|attestation|organization)_required",
    re.I,
)


@dataclass(frozen=True)
class Trouble:
    # "person" is for what only a setting can mend, such as a bad key or a spend limit. "rejected" is
    # for a request that the API refuses for what it holds.
    remedy: Literal["wait", "person", "rejected", "compact"]
    message: str
    cut_off: bool = False  # The call may have been billed.
    wait_s: float | None = None
    window: int | None = None


def refusal(
    status: int,
    said: str,
    headers: Mapping[str, str],
    *,
    kind: str | None = None,
    code: str | None = None,
    secrets: Iterable[str | None] = (),
) -> Trouble:
    """What an HTTP error calls for. None of these is billed.

    ``said``, ``kind`` and ``code`` are the message, type and code in the error's body.
    """
    message = redact(f"the API answered {status} {kind or 'error'}: {said}", secrets)
    clues = f"{kind or ''} {code or ''} {said}"
    should_retry = headers.get("x-should-retry")
    if status == 402 or (status < 500 and _SPENT.search(clues)):
        return Trouble("person", message)
    if status in (400, 413, 422) and _OVERFLOW.search(clues):
        return Trouble("compact", message, window=_window_in(said))
    if status == 413 or code in _TOO_LARGE:
        return Trouble("compact", message)
    passing = status in (408, 409, 424, 429) or status >= 500  # 424: a model failed on Bedrock.
    if should_retry == "true" or (passing and should_retry != "false"):
        return Trouble("wait", message, wait_s=retry_after(headers))
    if status in (400, 422) and not _KEY_OR_MODEL.search(clues):
        return Trouble("rejected", message)
    return Trouble("person", message)


def _window_in(said: str) -> int | None:
    found = _WINDOW.search(said)
    return (int(found[1].replace(",", "")) or None) if found else None


def retry_after(headers: Mapping[str, str]) -> float | None:
    """The seconds that a response asks its client to wait, up to a day."""

    def until(date: str) -> float:
        return email.utils.parsedate_to_datetime(date).timestamp() - time.time()

    for name, read in (
        ("retry-after-ms", lambda ms: float(ms) / 1000),
        ("retry-after", float),
        ("retry-after", until),
    ):
        with contextlib.suppress(ValueError, TypeError, OverflowError):
            if math.isfinite(wait_s := read(headers.get(name, ""))):
                return min(max(wait_s, 0), _LONGEST_WAIT_S)
    return None


def redact(text: str, secrets: Iterable[str | None] = ()) -> str:
    """The text, fit to store: short, and without these secrets or any provider's usual ones."""
    known = {(secret or "").strip() for secret in (*secrets, *map(os.getenv, _SECRET_VARIABLES))}
    for secret in sorted(known, key=len, reverse=True):
        if len(secret) >= _SHORTEST_SECRET:
            text = text.replace(secret, "[redacted]")
    return text[:_LONGEST_MESSAGE]
