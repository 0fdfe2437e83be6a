"""How a model call failed, and what to do about it, in terms that do not depend on the provider."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Literal

from actors._common.redaction import redact
from actors._common.retry_after import retry_after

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
