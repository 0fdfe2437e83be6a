"""What a `source` names, and which code searches and reads it."""

import os
import re
import sys
from pathlib import Path
from typing import Literal, NamedTuple
from urllib.parse import urlsplit

import trio

from actors import UsageError
from actors.research import _folder, _python
from actors.research._outline import Document
from actors.research._text import one_line
from actors.research._values import Search, SourceError

Kind = Literal["python", "folder", "wikipedia", "searxng"]

_CHOICES: dict[Kind, str] = {
    "python": "python (Python's own documentation)",
    "folder": "a folder of text, Markdown or HTML files",
    "wikipedia": "wikipedia",
    "searxng": "the URL of a SearXNG server",
}
_WIKIPEDIA = re.compile(r"wikipedia(?::[a-z][a-z-]{1,15})?", re.I)
_WEB = re.compile(r"https?://", re.I)


class Source(NamedTuple):
    kind: Kind
    name: str  # Means the same from any working directory.

    @property
    def title(self) -> str:
        titles = {
            "python": f"the documentation of Python {sys.version_info[0]}.{sys.version_info[1]}",
            "folder": f"the folder {self.name}",
            "wikipedia": "W" + self.name[1:],
            "searxng": f"SearXNG at {self.name}",
        }
        return one_line(titles[self.kind])

    @property
    def others(self) -> str:
        *first, last = (choice for kind, choice in _CHOICES.items() if kind != self.kind)
        return f"{', '.join(first)}, or {last}"


def identify(text: str) -> Source:
    """Tell the kind of a source from its spelling alone."""
    if text.lower() == "python":
        return Source("python", "python")
    if _WIKIPEDIA.fullmatch(text):
        return Source("wikipedia", text.lower())
    return Source("searxng" if _WEB.match(text) else "folder", text)


def locate(text: str) -> Source:
    """Check a source, and name it in full."""
    source = identify(text)
    if source.kind == "searxng":
        return Source("searxng", _server(text))
    if source.kind != "folder":
        return source
    path = os.path.expanduser(text)
    if not os.path.isdir(path):
        problem = "is a file; name the folder that holds it" if os.path.exists(path) else None
        raise UsageError(
            f"the source {text!r} {problem or 'is not a folder that exists'}.\n"
            f"  A source is {_CHOICES['folder']}, {source.others}."
        )
    return Source("folder", os.path.realpath(path))


def _server(url: str) -> str:
    try:
        parts = urlsplit(url)
        usable = parts.hostname and parts.port != 0
    except ValueError:
        usable = False
    if not usable:
        raise UsageError("the source is not a valid URL; write it like http://localhost:8888")
    if parts.username is not None:
        raise UsageError("the source's URL holds a login, which the journal would keep; remove it")
    return f"{parts.scheme}://{parts.netloc}{parts.path.rstrip('/').removesuffix('/search')}"


async def search(source: Source, topic: str, limit: int, allow_private: bool) -> Search:
    if source.kind == "python":
        return await trio.to_thread.run_sync(_python.search, topic, limit)
    if source.kind == "folder":
        return await trio.to_thread.run_sync(_folder.search, Path(source.name), topic, limit)
    from actors.research import _web

    try:
        if source.kind == "searxng":
            return await _web.search_searxng(source.name, topic, limit, allow_private)
        language = source.name.partition(":")[2] or "en"
        return await _web.search_wikipedia(language, topic, limit, allow_private)
    except SourceError as error:
        raise SourceError(f"cannot search {source.title}: {error}") from None


async def read(source: Source, url: str, allow_private: bool) -> Document:
    if _WEB.match(url):
        from actors.research import _web

        return await _web.read(url, allow_private)
    if source.kind == "folder":
        return await trio.to_thread.run_sync(_folder.read, Path(source.name), url)
    if source.kind == "python" and url.startswith("pydoc:"):
        return await trio.to_thread.run_sync(_python.read, url)
    raise SourceError(
        f"cannot read {one_line(url, 300)}: it is neither an http or https address"
        f" nor a page of {source.title}"
    )
