"""Text from users, tools and models, made safe to store and to print."""

from __future__ import annotations

import re

from actors._common import limits
from actors._common.errors import UsageError

# C0 and C1 controls but tab and newline, the bidirectional overrides, and lone surrogates.
_ACTIVE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def inert(text: str) -> str:
    """Spell out every character that a terminal would act on."""
    return _ACTIVE.sub(lambda found: ascii(found[0])[1:-1], text.replace("\r\n", "\n"))


def one_line(text: str, width: int = 100) -> str:
    line = " ".join(inert(text[: width * 4]).split())
    return line if len(line) <= width else line[: width - 3] + "..."


def storable(text: str) -> str:
    """Valid UTF-8 of bounded length. A cut keeps both ends, since tracebacks end in the cause."""
    if len(text) > limits.TEXT_CHARS:
        half = limits.TEXT_CHARS // 2
        text = f"{text[:half]}\n[{len(text) - 2 * half} characters cut]\n{text[-half:]}"
    return well_formed(text)


def well_formed(text: str) -> str:
    """With lone surrogates spelled out, so that it can be written as UTF-8."""
    return text.encode(errors="backslashreplace").decode()


def check_name(what: str, name: object) -> str:
    if not isinstance(name, str) or not name:
        raise UsageError(f"{what} must be a non-empty string, not {name!r}")
    if len(name) > limits.NAME_CHARS:
        raise UsageError(f"{what} has {len(name)} characters; the limit is {limits.NAME_CHARS}")
    if _ACTIVE.search(name) or "\n" in name or "\t" in name:
        raise UsageError(f"{what} must not hold control characters: {name!a}")
    return name


def suggest(word: str, choices: list[str]) -> str:
    """A hint to append to an error about a misspelt word; empty if nothing is close."""
    import difflib

    close = difflib.get_close_matches(word, choices, n=1)
    return f" (did you mean {close[0]!r}?)" if close else ""
