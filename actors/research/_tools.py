"""The three tools. They only read, so repeating one after a crash is harmless."""

import os

import trio

from actors import UsageError, tool
from actors.research import _extract, _sources
from actors.research._topic import Topic
from actors.research._values import Page, Search, Synthesis

SEARCH_TIMEOUT_S = 900
READ_TIMEOUT_S = 300

_HITS_MAX = 20
_TOPIC_CHARACTERS_MAX = 1000


@tool(idempotent=True, timeout=SEARCH_TIMEOUT_S)
async def web_search(
    query: str, limit: int = 5, *, source: str = "python", allow_private: bool = False
) -> Search:
    """Search for pages on a subject. Returns the URL, title and a snippet of each, best first.

    Args:
        query: A few plain words. Quotes and operators have no special meaning.
        limit: How many results to return at most, from 1 to 20.
        source: "python" for Python's own documentation, the path of a folder, "wikipedia",
            or the URL of a SearXNG server.
        allow_private: Whether requests may go to private and loopback addresses.
    """
    check_topic(query)
    if not 1 <= limit <= _HITS_MAX:
        raise UsageError(f"limit must be from 1 to {_HITS_MAX}, not {limit}")
    await trio.sleep(pause_s())
    return await _sources.search(_sources.locate(source), query, limit, allow_private)


@tool(idempotent=True, timeout=READ_TIMEOUT_S)
async def fetch_page(
    url: str, about: str = "", *, source: str = "python", allow_private: bool = False
) -> Page:
    """Read a page. Returns its title and its main text as Markdown, without menus or markup.

    Args:
        url: The URL of a search result, or any http or https address.
        about: What you are looking for. A page of over 100,000 characters is abridged to the
            passages that bear on this, or else to its beginning.
        source: The source that was searched. Local files are read only inside this folder.
        allow_private: Whether requests may go to private and loopback addresses.
    """
    await trio.sleep(pause_s())
    document = await _sources.read(_sources.locate(source), url, allow_private)
    return await trio.to_thread.run_sync(_extract.to_page, document, about)


@tool(idempotent=True, timeout=READ_TIMEOUT_S)
async def synthesize_findings(topic: str, pages: list[Page]) -> Synthesis:
    """Pick the passages that best cover a topic, word for word, each with its page and section.

    Args:
        topic: A few plain words.
        pages: What `fetch_page` returned.
    """
    await trio.sleep(pause_s())
    return await trio.to_thread.run_sync(_extract.synthesize, topic, pages)


def check_topic(topic: str) -> None:
    if len(topic) > _TOPIC_CHARACTERS_MAX:
        raise UsageError(
            f"the topic has {len(topic):,} characters, over the limit of"
            f" {_TOPIC_CHARACTERS_MAX:,}; give a few words"
        )
    if not Topic(topic).terms:
        raise UsageError(f"the topic {topic!r} has no word to search for; give a few words")


def pause_s() -> float:
    """The pause before each tool call, which leaves time to kill a run by hand."""
    text = os.environ.get("RESEARCH_TOOL_SLEEP_MS", "").strip() or "0"
    if not text.replace(".", "", 1).isdecimal():
        raise UsageError(f"RESEARCH_TOOL_SLEEP_MS must be a number of milliseconds, not {text!r}")
    return float(text) / 1000
