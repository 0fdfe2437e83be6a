"""Search local documents: shortlist them by BM25, then judge each by its best passages."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from actors.research._outline import Document
from actors.research._passages import Scored, score
from actors.research._text import one_line
from actors.research._topic import Index, Topic, open_index, phrase
from actors.research._values import Hit, Search, SourceError

_SHORTLIST = 20
_WORTH_MIN = 0.25  # Past the first two, a page worth less than this share of the best is noise.
_COVERAGE_MIN = 0.45  # A page with less of the topic than this is about something else.


class Skimmed(NamedTuple):
    """A document's words, got cheaply."""

    url: str
    title: str
    text: str
    authority: float = 1.0


def rank(
    text: str, corpus: Iterable[Skimmed], read: Callable[[str], Document], limit: int
) -> Search:
    topic = Topic(text)
    urls: list[str] = []
    priors: list[float] = []

    def rows() -> Iterator[tuple[str, str]]:
        for item in corpus:
            urls.append(item.url)
            literal = len(topic.literal_terms(item.text)) / len(topic.terms)
            priors.append(item.authority**0.5 * (1 + literal))
            yield item.title, item.text

    with open_index(rows()) as index:
        weights = {term: index.rarity(term) for term in topic.terms}
        absent = [term for term in topic.terms if not index.rows(phrase(term))]
        shortlist = _shortlist(index, topic, weights, priors)[: max(_SHORTLIST, limit)]
    notes = [f"Documents searched: {len(urls):,}."]
    if absent and urls:
        notes.append(f"Words found in none of them: {', '.join(absent)}.")
    documents = []
    for row in shortlist:
        try:
            documents.append(read(urls[row]))
        except SourceError as error:
            notes.append(f"Skipped: {error}.")
    return Search(_best(topic, documents, weights, limit), notes)


def _shortlist(
    index: Index, topic: Topic, weights: dict[str, float], priors: list[float]
) -> list[int]:
    coverage: defaultdict[int, float] = defaultdict(float)
    strength: defaultdict[int, float] = defaultdict(float)
    for term, weight in weights.items():
        # FTS5 gives no weight to a word that half the rows hold, so each is scaled by itself.
        found = index.bm25(phrase(term))
        best = max(found.values(), default=1)
        for row, value in found.items():
            coverage[row] += weight / sum(weights.values())
            strength[row] += weight / sum(weights.values()) * value / best
    for pair in topic.pairs:
        for row in index.rows(phrase(*pair)):
            strength[row] += 0.3 / len(topic.pairs)
    rows = [row for row in sorted(coverage) if coverage[row] >= _COVERAGE_MIN]
    return sorted(rows, key=lambda row: -coverage[row] * strength[row] * priors[row])


def _best(
    topic: Topic, documents: list[Document], weights: dict[str, float], limit: int
) -> list[Hit]:
    """Pick pages one by one. A passage counts once, so a copy of a chosen page adds nothing."""
    scored = [item for item in score(topic, documents, weights) if item.coverage >= _COVERAGE_MIN]
    passages: defaultdict[int, list[Scored]] = defaultdict(list)
    for item in scored:
        passages[item.passage.document].append(item)
    appeal = {n: _appeal(topic, documents[n], passages[n]) for n in passages}
    floor = _WORTH_MIN * max((appeal[n] * _depth(passages[n]) for n in passages), default=0)
    hits: list[Hit] = []
    while passages and len(hits) < limit:
        chosen = max(passages, key=lambda n: appeal[n] * _depth(passages[n]))
        taken = passages.pop(chosen)
        if len(hits) >= 2 and appeal[chosen] * _depth(taken) < floor:
            break
        document = documents[chosen]
        hits.append(Hit(document.url, document.title, one_line(taken[0].passage.text, 400)))
        seen = {item.passage.text for item in taken}
        for n in list(passages):
            passages[n] = [item for item in passages[n] if item.passage.text not in seen]
            if not passages[n]:
                del passages[n]
    return hits


def _depth(passages: list[Scored]) -> float:
    return sum(item.score * 0.75**place for place, item in enumerate(passages[:8]))


def _appeal(topic: Topic, document: Document, passages: list[Scored]) -> float:
    """Prefer a page that is about the topic to a compendium that also covers it."""
    length = sum(len(block.text) for block in document.blocks)
    focus = sum(len(item.passage.text) * item.coverage for item in passages) / max(1, length)
    with open_index([(document.title, "")]) as title:
        named = sum(len(title.rows(phrase(term))) for term in topic.terms) / len(topic.terms)
    return document.authority * (1 + 0.5 * named) * float(min(1.0, focus) ** 0.12)
