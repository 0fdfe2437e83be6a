"""Check a model's report against the pages that it read. No I/O."""

import re
from collections.abc import Iterator, Mapping
from urllib.parse import unquote

from actors.research._text import one_line

_CODE = re.compile(r"^ *```.*?^ *```|`[^`\n]*`", re.M | re.S)
_HEADING = re.compile(r"^[#*_ ]*(?:Sources|References)[*_: ]*$", re.M | re.I)
_ENTRY = re.compile(r"^[-*| ]*(?:\[\^?(\d{1,3})\]|(\d{1,3})[.)|] )", re.M)
_NUMBERS = r"\[\^?(\d{1,3}(?: *[,\u2013-] *\d{1,3})*)\]"
_QUOTATION = re.compile(rf'["\u201c]([^"\u201c\u201d\n]*)["\u201d][.,;: ]*((?:{_NUMBERS}[, ]*)*)')
_URL = re.compile(r"(?:https?://|file://|pydoc:)[^\s<>\"`|\]]+")
_QUOTED_WORDS_MIN = 4  # Anything shorter is more likely a term than a quotation.
_FAULTS_MAX = 20


def annotate(report: str, pages: Mapping[str, str]) -> str:
    """The report, with a last section on its faults if it has any. ``pages`` maps URLs to text."""
    faults = list(dict.fromkeys(_faults(report, pages)))
    if not faults:
        return report
    lines = [f"- {fault}" for fault in faults[:_FAULTS_MAX]]
    if len(faults) > _FAULTS_MAX:
        lines.append(f"- There are {len(faults) - _FAULTS_MAX} more.")
    return "\n".join([report, "", "## Citations that failed the check", "", *lines])


def _faults(report: str, pages: Mapping[str, str]) -> Iterator[str]:
    texts: dict[str, str] = {}
    for url, text in pages.items():
        texts[_plain_url(url)] = texts.get(_plain_url(url), "") + _words(text)
    headings = list(_HEADING.finditer(report))
    end = headings[-1].start() if headings else len(report)
    body, sources = report[:end], _sources(report[end:])
    prose = _CODE.sub("", body)
    cited = _numbers(prose)
    if not cited and not sources:
        yield "The report cites no source."
    for number in cited:
        if number not in sources:
            yield f"[{number}] is not listed under Sources."
    for number, url in sources.items():
        if not url:
            yield f"[{number}] has no URL."
        elif _plain_url(url) not in texts:
            yield f"[{number}] cites a page that was not read: {one_line(url, 300)}"
    for words, marks, _ in _QUOTATION.findall(body):
        read = [texts[u] for n in _numbers(marks) if (u := _plain_url(sources.get(n, ""))) in texts]
        if read and len(words.split()) >= _QUOTED_WORDS_MIN and not _is_quoted(words, read):
            yield f"{marks.strip(', ')} does not hold the words \u201c{one_line(words, 200)}\u201d."


def _sources(section: str) -> dict[int, str]:
    """The URL of each numbered entry, or "" if it has none."""
    entries = list(_ENTRY.finditer(section))
    found = {}
    for entry, end in zip(entries, [*(e.start() for e in entries[1:]), None], strict=False):
        urls = _URL.findall(section[entry.end() : end])
        found[int(entry[1] or entry[2])] = _trimmed(urls[-1]) if urls else ""
    return found


def _trimmed(url: str) -> str:
    """Without the punctuation and the Markdown around it."""
    url = url.rstrip(".,;:*")
    while url.endswith(")") and url.count(")") > url.count("("):
        url = url[:-1].rstrip(".,;:*")
    return url


def _numbers(text: str) -> list[int]:
    found: list[int] = []
    for group in re.findall(_NUMBERS, text):
        for part in group.split(","):
            ends = [int(digits) for digits in re.findall(r"\d+", part)]
            found += range(min(ends), max(ends) + 1)
    return found


def _plain_url(url: str) -> str:
    return unquote(url.partition("#")[0]).rstrip("/.")


def _is_quoted(quotation: str, texts: list[str]) -> bool:
    """An ellipsis or a remark in brackets may stand for any words."""
    parts = [_words(part) for part in re.split(r"\.\.\.|\u2026|\[[^\]]*\]", quotation)]
    return any(all(part in text for part in parts if part.strip()) for text in texts)


def _words(text: str) -> str:
    """Letter case, punctuation and markup do not make a quotation false."""
    return " ".join(["", *re.findall(r"[^\W_]+", text.casefold()), ""])
