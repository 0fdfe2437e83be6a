"""What the tools and the agent return. All of it is recorded in the journal."""

from dataclasses import dataclass, field

PAGE_BYTES_MAX = 20 * 1024 * 1024


class SourceError(Exception):
    """A source could not be searched, or a page could not be read."""


@dataclass(frozen=True)
class Hit:
    """One search result."""

    url: str
    title: str
    snippet: str


@dataclass(frozen=True)
class Search:
    """Results, best first, and remarks on what the search could not cover."""

    hits: list[Hit]
    notes: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Page:
    """A page's main text, as simple Markdown. `abridged` says that it is not all there."""

    url: str
    title: str
    text: str
    abridged: bool = False


@dataclass(frozen=True)
class Quote:
    """A passage in its author's words, and where it stands."""

    text: str
    url: str
    section: str


@dataclass(frozen=True)
class Synthesis:
    """The best passages, and the words of the topic that no page contains."""

    quotes: list[Quote]
    missing: list[str]


@dataclass(frozen=True)
class Finding:
    """What one phase learned, and the URLs that it rests on. A quotation has a `section`."""

    phase: str
    text: str
    sources: list[str]
    section: str = ""


@dataclass(frozen=True)
class Report:
    """The agent's result. `report` is the findings laid out for reading."""

    topic: str
    source: str
    findings: list[Finding]
    report: str
