"""Wikipedia and SearXNG as sources, and pages from the web."""

import re
from collections.abc import Iterable
from typing import TypeVar
from urllib.parse import quote, urlencode

import msgspec
import trio

from actors.research import _html, _http
from actors.research._markdown import from_markdown
from actors.research._outline import Document, from_text
from actors.research._text import decode, inert, one_line
from actors.research._values import Hit, Search, SourceError

WIKIPEDIA = "https://{language}.wikipedia.org"
_Reply = TypeVar("_Reply")


class _Article(msgspec.Struct):
    title: str
    snippet: str = ""


class _Articles(msgspec.Struct):
    search: list[_Article] = []


class _Complaint(msgspec.Struct):
    info: str = ""


class _WikipediaReply(msgspec.Struct):
    query: _Articles | None = None
    error: _Complaint = msgspec.field(default_factory=_Complaint)


class _Result(msgspec.Struct):
    url: str | None = None
    title: str | None = None
    content: str | None = None


class _SearxngReply(msgspec.Struct):
    results: list[_Result]
    unresponsive_engines: list[list[object]] = []


async def search_wikipedia(language: str, topic: str, limit: int, allow_private: bool) -> Search:
    site = WIKIPEDIA.format(language=language)
    # Its search reads quotes, wildcards, "key:", a leading "-" and upper-case OR as syntax.
    text = one_line(re.sub(r'["*?\\~:!]|(?<!\w)-', " ", topic)).lower()[:300]
    query = {"action": "query", "list": "search", "format": "json", "srlimit": limit}
    url = f"{site}/w/api.php?{urlencode({**query, 'srsearch': text})}"
    reply = _parse(await _http.get(url, allow_private=allow_private), _WikipediaReply)
    if reply.query is None:
        raise SourceError(f"it refused the search: {one_line(reply.error.info, 200)}")
    hits = (
        Hit(
            f"{site}/wiki/{quote(article.title.replace(' ', '_'), safe='/:(),')}",
            article.title,
            _html.parse(article.snippet).text,
        )
        for article in reply.query.search
    )
    return Search(_tidy(hits)[:limit])


async def search_searxng(site: str, topic: str, limit: int, allow_private: bool) -> Search:
    # A word that starts with one of these picks an engine, a language or a timeout.
    text = re.sub(r"(?<!\S)[!:<?]+", "", one_line(topic))
    url = f"{site}/search?{urlencode({'q': text, 'format': 'json'})}"
    try:
        download = await _http.get(url, allow_private=allow_private, trusted=True)
    except _http.StatusError as error:
        if error.status != 403:
            raise
        raise SourceError(f"{error}; add json to search.formats in its settings.yml") from None
    reply = _parse(download, _SearxngReply)
    hits = (Hit(item.url or "", item.title or "", item.content or "") for item in reply.results)
    down = ", ".join(str(engine[0]) for engine in reply.unresponsive_engines if engine)
    notes = [f"Engines that did not answer: {one_line(down, 200)}."] if down else []
    return Search(_tidy(hits)[:limit], notes)


def _parse(download: _http.Download, form: type[_Reply]) -> _Reply:
    try:
        return msgspec.json.decode(download.body, type=form)
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        cause = one_line(str(error), 200)
        raise SourceError(f"its answer is not the JSON of a search ({cause})") from None


def _tidy(hits: Iterable[Hit]) -> list[Hit]:
    """Keep each web page once. A result may not point to a local file."""
    pages: dict[str, Hit] = {}
    for hit in hits:
        url = "%20".join(inert(hit.url).split())
        if url.lower().startswith(("http://", "https://")) and len(url) <= 4096:
            tidied = Hit(url, one_line(hit.title, 200) or url, one_line(hit.snippet, 400))
            pages.setdefault(url.partition("#")[0], tidied)
    return list(pages.values())


async def read(url: str, allow_private: bool) -> Document:
    try:
        download = await _http.get(url, allow_private=allow_private)
        return await trio.to_thread.run_sync(_to_document, download)
    except SourceError as error:
        raise SourceError(f"cannot read {one_line(url, 300)}: {error}") from None


def _to_document(download: _http.Download) -> Document:
    url, media_type, charset, body = download
    text = decode(body, charset)
    if "html" in media_type or _html.looks_like_html(text):
        title, blocks = _html.parse_article(text)
        return Document(url, title or url, blocks)
    return Document(url, url, from_markdown(text) if "markdown" in media_type else from_text(text))
