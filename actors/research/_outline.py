"""Documents as a flat list of headings, paragraphs and code, from and to plain text."""

import re
import textwrap
from collections.abc import Iterable, Iterator
from typing import Literal, NamedTuple

from actors.research._text import inert, one_line

_FENCE = re.compile(r"\s*(`{3,})[^`]*$|\s*(~{3,})\s*[\w+-]+\s*$")
_HEADING = re.compile(r"#{1,6}\s+(\S.*)")
_CLOSING_HASHES = re.compile(r" #+$")
_RULE = re.compile(r"\s*([=*~^+_-])\1{2,}\s*$")
_ITEM = re.compile(r"\s*(?:[*+\u2022-]|\d{1,3}[.)])\s+(?=\S)")
_WORD = re.compile(r"""[("'*\u201c]*[^\W\d_][\w'\u2019-]*[)"'*\u201d.,;:!?]*""")
_HYPHEN_AT_LINE_END = re.compile(r"(?<=\w)-\n\s*")
_RUNS_ON = re.compile(r"[a-z]+ [a-z]+ [a-z]")
_BOLD = re.compile(r"(?<![\w*])\*\*(\w[^*]*)\*\*(?![\w*])")


class TextBlock(NamedTuple):
    kind: Literal["heading", "prose", "code"]
    text: str


class Document(NamedTuple):
    url: str
    title: str
    blocks: list[TextBlock]
    authority: float = 1.0  # Scales its rank in a search.


def to_markdown(blocks: Iterable[TextBlock]) -> str:
    """Text that `from_text` reads back as the same outline."""
    forms = {"heading": "## {}", "prose": "{}", "code": "````\n{}\n````"}
    return "\n\n".join(forms[block.kind].format(block.text) for block in blocks)


def from_text(text: str) -> list[TextBlock]:
    """Read text in no known format, such as a README, a docstring or reStructuredText.

    Headings, lists and code are guessed from the marks and the indents that people commonly use.
    """
    parts = list(_split(inert(text).expandtabs(4).split("\n")))
    return [
        part if isinstance(part, TextBlock) else _classify(part, following)
        for part, following in zip(parts, [*parts[1:], None], strict=False)
    ]


def _split(all_lines: list[str]) -> Iterator[TextBlock | list[str]]:
    """Yield the blocks that markup makes plain, and the lines of each other paragraph."""
    lines = iter([*all_lines, ""])
    held: list[str] = []
    for line in lines:
        fence, heading, rule = _FENCE.match(line), _HEADING.match(line), _RULE.match(line)
        marked = fence or heading or rule or not line.strip()
        if rule and len(held) == 1 and len(held[0]) < 120:
            yield TextBlock("heading", one_line(held.pop()))
        elif held and (marked or _ITEM.match(line)):
            yield held
            held = []
        if fence:
            yield TextBlock("code", "\n".join(_until(lines, fence[1] or fence[2])))
        elif heading:
            yield TextBlock("heading", _CLOSING_HASHES.sub("", one_line(heading[1])))
        elif not marked:
            held.append(line)


def _until(lines: Iterator[str], fence: str) -> Iterator[str]:
    for line in lines:
        if line.strip().startswith(fence):
            return
        yield line


def _classify(lines: list[str], following: TextBlock | list[str] | None) -> TextBlock:
    text = one_line(_BOLD.sub(r"\1", _HYPHEN_AT_LINE_END.sub("-", "\n".join(lines))))
    if item := _ITEM.match(text):
        return TextBlock("prose", "- " + text[item.end() :])
    indent = _indent(lines)
    defined = isinstance(following, list) and _indent(following) > indent == 0
    is_sentence = text.endswith((".", ":", ",")) or _RUNS_ON.match(text)
    if defined and len(lines) == 1 and len(text) < 100 and not is_sentence:
        return TextBlock("heading", text)  # A term or a signature above its indented description.
    is_program = indent > 1 and (" # " in text or not is_wordy(text))
    if is_program or text.startswith((">>>", "|", "+--")):
        return TextBlock("code", textwrap.dedent("\n".join(lines)))
    return TextBlock("prose", text)


def _indent(lines: list[str]) -> int:
    return min(len(line) - len(line.lstrip()) for line in lines)


def is_wordy(text: str) -> bool:
    """Tell sentences from code and tables by their share of ordinary words."""
    tokens = text[:2000].split()
    words = sum(1 for token in tokens if _WORD.fullmatch(token))
    return words >= 0.72 * len(tokens) or "\u3002" in text
