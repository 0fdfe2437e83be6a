"""HTML as an outline: quickly for ranking, or through trafilatura for reading."""

import html
import re
from collections.abc import Mapping

from actors.research._outline import Block
from actors.research._text import inert, one_line

_HIDDEN = frozenset(
    {"script", "style", "svg", "nav", "footer", "template", "noscript", "select", "button"}
)
_HEADINGS = frozenset({"h1", "h2", "h3", "h4", "h5", "h6"})
_BLOCKS = _HEADINGS | {
    *("p", "div", "pre", "blockquote", "ul", "ol", "li", "dl", "dt", "dd", "table", "tr", "hr"),
    *("body", "main", "section", "article", "aside", "header", "figure", "title"),
}
_TITLE = re.compile(r"<title[^<>]*>([^<]*)", re.I)
_MARKUP = re.compile(r"<(script|style|svg)\b.*?(?:</\1>|\Z)|<[^<>]*>", re.I | re.S)
_FOOTNOTE = re.compile(r"(?<=[.,;:!?])(?:\[(?:\d{1,3}|[a-z]|citation needed)\])+|\[edit\]|\xb6")
_OPENING = re.compile(r"\s*(?:<\?xml[^<>]*>\s*)?<(?:!doctype html|html|head|body)\b", re.I)


def looks_like_html(text: str) -> bool:
    return bool(_OPENING.match(text[:1024]))


def unescape(text: str) -> str:
    # Python refuses to read a number of thousands of digits.
    return html.unescape(re.sub(r"&#\d{10,};?", "", text))


def title(page: str) -> str:
    found = _TITLE.search(page)
    return one_line(unescape(found[1]), 200) if found else ""


def strip_tags(page: str) -> str:
    """The words of a page, with no structure: good enough for an index or a snippet."""
    return unescape(_MARKUP.sub(" ", page))


def outline(page: str) -> list[Block]:
    """All the text that is not plainly navigation."""
    # The standard library's parser takes quadratic time on some broken pages.
    from lxml import etree  # type: ignore[import-untyped]

    reader = _Reader()
    parser = etree.HTMLParser(target=reader, encoding="utf-8", huge_tree=True)
    parser.feed(inert(page).encode() or b" ")
    parser.close()
    return reader.blocks


def main_text(page: str) -> list[Block]:
    """The article without its surroundings, or all the text if trafilatura loses too much.

    trafilatura only says which paragraphs belong, since its own output often lacks the headings.
    """
    from actors.research._trafilatura import extract

    whole = outline(page)
    kept = _shingles(extract(inert(page), include_comments=False, fast=True) or "")

    def belongs(block: Block) -> bool:
        own = _shingles(block.text)
        return block.kind != "prose" or len(own & kept) >= len(own) / 2

    article = list(filter(belongs, whole))
    return article if _sentences(article) >= 0.5 * _sentences(whole) > 0 else whole


def _shingles(text: str) -> set[int]:
    """Every run of three words, hashed."""
    words = re.findall(r"\w+", text)
    return set(map(hash, zip(words, words[1:], words[2:], strict=False)))


def _sentences(blocks: list[Block]) -> int:
    return sum(len(b.text) for b in blocks if b.kind == "prose" and b.text.endswith("."))


class _Reader:
    """Receives the events of lxml's parser."""

    def __init__(self) -> None:
        self.blocks: list[Block] = []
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
        text = _FOOTNOTE.sub("", one_line(raw)).strip()
        if not text or self._tag == "title":
            return
        if self._tag == "pre":
            self.blocks.append(Block("code", inert(raw).strip("\n")))
        elif self._tag in _HEADINGS:
            self.blocks.append(Block("heading", text))
        elif linked < 0.7 * len(text):  # What is mostly links is a menu or an index.
            self.blocks.append(Block("prose", f"- {text}" if self._tag == "li" else text))
