"""Markdown as an outline."""

import re
from collections.abc import Iterator

from markdown_it import MarkdownIt
from markdown_it.token import Token

from actors.research import _html
from actors.research._outline import TextBlock
from actors.research._text import inert, one_line

_FRONT_MATTER = re.compile(r"\A---\n(\w[\w-]*:.{0,4000}?)\n---\n", re.S)
_TITLE = re.compile(r"^title:[ \"']*(.*[^ \"'\n])", re.M)


def from_markdown(text: str) -> list[TextBlock]:
    """Read CommonMark with tables. Of the front matter, only the title is kept, as a heading."""
    text, blocks = inert(text), []
    if front := _FRONT_MATTER.match(text):
        text = text[front.end() :]
        if title := _TITLE.search(front[1]):
            blocks.append(TextBlock("heading", one_line(title[1])))
    return [*blocks, *(block for block in _blocks(text) if block.text)]


def _blocks(text: str) -> Iterator[TextBlock]:
    tokens, lines = MarkdownIt("commonmark").enable("table").parse(text), text.split("\n")
    for place, token in enumerate(tokens):
        if token.type == "heading_open":
            yield TextBlock("heading", _words(tokens[place + 1]))
        elif token.type == "paragraph_open" and (words := _words(tokens[place + 1])):
            is_item = place > 0 and tokens[place - 1].type == "list_item_open"
            yield TextBlock("prose", f"- {words}" if is_item else words)
        elif token.type in ("fence", "code_block"):
            yield TextBlock("code", token.content.strip("\n"))
        elif token.type == "table_open" and token.map:
            yield TextBlock("code", "\n".join(lines[slice(*token.map)]))
        elif token.type == "html_block":
            yield from _html.parse(token.content).blocks


def _words(inline: Token) -> str:
    """A heading's or a paragraph's text, without emphasis, images and the targets of links."""
    parts = []
    for token in inline.children or ():
        if token.type in ("text", "html_inline"):  # What looks like a tag is often List<String>.
            parts.append(token.content)
        elif token.type == "code_inline":
            parts.append(f"`{token.content}`")
        elif token.type in ("softbreak", "hardbreak"):
            parts.append(" ")
    return one_line("".join(parts))
