"""A research agent, and its tools, written on the public API alone.

`research` is an actor that searches a source and quotes the best passages, with no model. Its tools
can also be given to an agent of your own, or awaited directly under trio:

    found = await web_search("exception handling")
    pages = [await fetch_page(hit.url) for hit in found.hits[:2]]
    for quote in (await synthesize_findings("exception handling", pages)).quotes:
        print(quote.text, quote.url)

A tool raises `UsageError` for a bad argument, and another error if it cannot read the source.
"""

from actors.research._agent import research
from actors.research._tools import fetch_page, synthesize_findings, web_search

__all__ = ["fetch_page", "research", "synthesize_findings", "web_search"]
