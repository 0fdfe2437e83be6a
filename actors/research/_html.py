"""HTML as a title and an outline."""

import re
from collections.abc import Mapping
from typing import NamedTuple

from actors.research._outline import TextBlock
from actors.research._text import inert, one_line

_HIDDEN = frozenset(
    {"script", "style", "svg", "nav", "footer", "template", "noscript", "select", "button"}
)
_HEADINGS = frozenset({"h1", "h2", "h3", "h4", "h5", "h6"})
_BLOCKS = _HEADINGS | {
    *("p", "div", "pre", "blockquote", "ul", "ol", "li", "dl", "dt", "dd", "table", "tr", "hr"),
    *("body", "main", "section", "article", "aside", "header", "figure", "title"),
}
_FOOTNOTE = re.compile(r"(?<=[.,;:!?])(?:\[(?:\d{1,3}|[a-z]|citation needed)\])+|\[edit\]|\xb6")
_OPENING = re.compile(r"\s*(?:<\?xml[^<>]*>\s*)?<(?:!doctype html|html|head|body)\b", re.I)


def looks_like_html(text: str) -> bool:
    return bool(_OPENING.match(text[:1024]))


class Parsed(NamedTuple):
    """A page's title, which may be empty, and all its text that is not plainly navigation."""

    title: str
    blocks: list[TextBlock]

    @property
    def text(self) -> str:
        """The words with no structure, for an index or a snippet."""
        return " ".join(block.text for block in self.blocks)


def parse(page: str) -> Parsed:
    """Read a page or a fragment of one, however broken."""
    # The standard library's parser takes quadratic time on some broken pages.
    from lxml import etree  # type: ignore[import-untyped]

    reader = _Reader()
    parser = etree.HTMLParser(target=reader, encoding="utf-8", huge_tree=True)
    parser.feed(inert(page).encode() or b" ")
    parser.close()
    return Parsed(reader.title, reader.blocks)


def parse_article(page: str) -> Parsed:
    """Like `parse`, without what surrounds the article, unless that would lose too much.

    trafilatura only says which paragraphs belong, since its own output often lacks the headings.
    """
    from actors.research._trafilatura import extract

    title, whole = parse(page)
    kept = _shingles(extract(inert(page), include_comments=False, fast=True) or "")

    def belongs(block: TextBlock) -> bool:
        own = _shingles(block.text)
        return block.kind != "prose" or len(own & kept) >= len(own) / 2

    article = list(filter(belongs, whole))
    return Parsed(title, article if _sentences(article) >= 0.5 * _sentences(whole) > 0 else whole)


def _shingles(text: str) -> set[int]:
    """Every run of three words, hashed."""
    words = re.findall(r"\w+", text)
    return set(map(hash, zip(words, words[1:], words[2:], strict=False)))


def _sentences(blocks: list[TextBlock]) -> int:
    return sum(len(b.text) for b in blocks if b.kind == "prose" and b.text.endswith("."))


class _Reader:
    """Receives the events of lxml's parser."""

    def __init__(self) -> None:
        self.title = ""
        self.blocks: list[TextBlock] = []
        self._tag = ""
        self._hidden = 0
        self._parts: list[str] = []
        self._in_link = False
        self._linked = 0

    def start(self, tag: str, attributes: Mapping[str, str]) -> None:
        if tag in _HIDDEN:
            self._hidden += 1
        elif tag == "a":
            self._in_link = "href" in attributes
        elif tag in ("br", "td", "th"):
            self._parts.append("\n")
        elif tag in _BLOCKS:
            self._end_block()
            self._tag = tag

    def end(self, tag: str) -> None:
        if tag in _HIDDEN:
            self._hidden = max(0, self._hidden - 1)
        elif tag == "a":
            self._in_link = False
        elif tag in _BLOCKS:
            self._end_block()
            self._tag = ""

    def data(self, data: str) -> None:
        if not self._hidden:
            self._parts.append(data)
            self._linked += len(data.strip()) if self._in_link else 0

    def close(self) -> None:
        self._end_block()

    def _end_block(self) -> None:
        raw, linked = "".join(self._parts), self._linked
        self._parts, self._linked = [], 0
        if not raw.strip() or not (text := _FOOTNOTE.sub("", one_line(raw)).strip()):
            return
        if self._tag == "title":
            self.title = self.title or one_line(raw, 200)
        elif self._tag == "pre":
            self.blocks.append(TextBlock("code", inert(raw).strip("\n")))
        elif self._tag in _HEADINGS:
            self.blocks.append(TextBlock("heading", text))
        elif linked < 0.7 * len(text):  # What is mostly links is a menu or an index.
            self.blocks.append(TextBlock("prose", f"- {text}" if self._tag == "li" else text))
