"""Put each phase's outcome into words, and lay the findings out for reading."""

import itertools
import textwrap
from collections.abc import Iterator, Sequence

from actors.research._sources import Source
from actors.research._text import one_line
from actors.research._values import Finding, Hit, Page, Search, Synthesis

_WIDTH = 96


def searched(found: Search) -> Finding:
    summary = f"The search returned {_count(len(found.hits), 'result')}."
    return Finding("search", " ".join([summary, *found.notes]), [hit.url for hit in found.hits])


def no_result(phase: str, place: int) -> Finding:
    return Finding(phase, f"There was no {('first', 'second')[place]} result to read.", [])


def not_read(phase: str, hit: Hit, reason: str) -> Finding:
    snippet = f" The search gave this excerpt: {hit.snippet}" if hit.snippet else ""
    return Finding(phase, f"Not read: {one_line(reason, 600)}.{snippet}", [hit.url])


def read(phase: str, page: Page) -> Finding:
    size = _count(len(page.text.split()), "word") + (", abridged" if page.abridged else "")
    return Finding(phase, f"Read \u201c{page.title}\u201d ({size}).", [page.url])


def quoted(synthesis: Synthesis) -> list[Finding]:
    findings = [
        Finding("synthesize", quote.text, [quote.url], quote.section) for quote in synthesis.quotes
    ]
    return findings or [Finding("synthesize", "No passage on the topic was found.", [])]


def concluded(source: Source, hits: list[Hit], pages: list[Page], synthesis: Synthesis) -> Finding:
    cited = list(dict.fromkeys(quote.url for quote in synthesis.quotes))
    quotes = _count(len(synthesis.quotes), "passage")
    sentences = [f"Quoted {quotes} from {_count(len(cited), 'page')}."]
    if hits and not pages:
        sentences = ["No result could be read, so there is nothing to quote."]
    elif not cited:
        sentences = [f"Nothing on this topic was found in {source.title}."]
    if pages and synthesis.missing:
        sentences.append(f"Not found in the pages read: {', '.join(synthesis.missing)}.")
    if len(pages) < 2 or len(synthesis.quotes) < 3 or synthesis.missing:
        sentences.append(f"For more, try other words or another --source: {source.others}.")
    return Finding("done", " ".join(sentences), cited)


def render(topic: str, source: Source, findings: list[Finding], known: Sequence[Page | Hit]) -> str:
    urls = dict.fromkeys(url for finding in findings for url in finding.sources)
    numbers = {url: number for number, url in enumerate(urls, 1)}
    titles = {item.url: item.title for item in reversed(known)}
    lines = [
        f"Research: {one_line(topic)}",
        f"Source: {source.title}",
        "This report is extractive: its passages are quoted from the pages, and no model wrote it.",
    ]
    by_phase = itertools.groupby(findings, key=lambda finding: finding.phase)
    for number, (phase, group) in enumerate(by_phase, 1):
        lines += ["", f"{number}. {phase}", "\n\n".join(_paragraphs(list(group), numbers))]
    if numbers:
        lines += ["", "Sources"]
        lines += [f"   [{n}] {titles[url]}\n       {one_line(url)}" for url, n in numbers.items()]
    return "\n".join(lines)


def _paragraphs(findings: list[Finding], numbers: dict[str, int]) -> Iterator[str]:
    for finding in findings:
        cited = ", ".join(str(numbers[url]) for url in finding.sources)
        text = one_line(finding.text) + (f" [{cited}]" if cited else "")
        if finding.section:
            text = f"{one_line(finding.text)}\n[{cited}] under \u201c{finding.section}\u201d"
        yield "\n".join(_fill(line) for line in text.split("\n"))


def _fill(text: str) -> str:
    lines = textwrap.wrap(text, _WIDTH - 3, break_long_words=False, break_on_hyphens=False)
    return "\n".join(f"   {line}" for line in lines)


def _count(number: int, noun: str) -> str:
    return {0: f"no {noun}s", 1: f"1 {noun}"}.get(number, f"{number:,} {noun}s")
