"""Cut documents into passages, and score each for how well it speaks to a topic."""

import functools
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from actors.research._outline import Document, TextBlock, is_wordy
from actors.research._text import one_line
from actors.research._topic import Index, Topic, open_index, phrase

_LENGTH_MAX = 640
_SENTENCE_END = re.compile(
    r"(?<!\b[a-z]\.[a-z]\.)(?<!\bvs\.)(?:(?<=[.!?])|(?<=[.!?][)\"\u201d]))\s+(?=[^a-z])|(?<=\u3002)"
)
_WHOLE = re.compile(r"[.!?\u3002][)\"'\u201d]*$")
_LEANS_BACK = re.compile(
    r"[a-z]|(?:This|These|That|Those|It|They|However|But|And|So|Thus|Hence|Also|Otherwise|Then"
    r"|For example|In other words|On the other hand|Another|To avoid this|Instead)\b"
)
_ASIDE = re.compile(
    r"(?:See|For (?:more|further|additional)|Changed in|New in|Added in|Deprecated|PEP \d+"
    r"|(?:From|Prior to|As of) version|Compatibility)\b"
    r"|.{0,80}\b(?:section|document|chapter|article) (?:describes|introduces|explains)\b"
)
_DEFINITION = re.compile(
    r" (?:called an?|known as)((?: \S+){1,2})|^((?:\S+ ){1,3})(?:is an?|are an?|means|refers to) "
)
_LEAD_WORDS = 5


@dataclass(frozen=True)
class Passage:
    document: int
    block: int
    section: str
    text: str
    opens_section: bool
    is_code: bool
    order: int  # How many whole passages come before it.


@dataclass(frozen=True)
class Scored:
    passage: Passage
    score: float
    coverage: float  # The share of the topic, by weight, in the passage and the titles above it.


def score(
    topic: Topic, documents: Sequence[Document], weights: Mapping[str, float] | None = None
) -> list[Scored]:
    """The passages that touch the topic, best first. `weights` say how much each term counts."""
    passages = [p for n, document in enumerate(documents) for p in _cut(n, document.blocks)]
    evidence = _gather(topic, documents, passages, weights)
    rows = sorted({*evidence.body.terms, *evidence.section.terms})
    return sorted(
        (_judge(topic, evidence, row, passages[row]) for row in rows), key=lambda s: -s.score
    )


class _Evidence(NamedTuple):
    """Where the topic's words are. `title` is by document, and the rest are by passage."""

    body: "_Matches"
    section: "_Matches"
    lead: "_Matches"
    defined: "_Matches"
    title: "_Matches"


def _gather(
    topic: Topic,
    documents: Sequence[Document],
    passages: list[Passage],
    given: Mapping[str, float] | None,
) -> _Evidence:
    acronyms = topic.acronyms("\n".join(passage.text for passage in passages))
    with (
        open_index((p.section, p.text) for p in passages) as texts,
        open_index((_defined(p.text), _lead(p.text)) for p in passages) as leads,
        open_index((document.title, "") for document in documents) as titles,
    ):
        weights = dict(given or {term: texts.rarity(term) for term in topic.terms})
        for run in acronyms.values():  # Words that share an acronym are one idea, not several.
            weights.update({term: weights[term] / len(run) for term in run})
        matches = functools.partial(_Matches, topic=topic, weights=weights, acronyms=acronyms)
        return _Evidence(
            body=matches(texts, "body"),
            section=matches(texts, "heading"),
            lead=matches(leads, "body"),
            defined=matches(leads, "heading"),
            title=matches(titles, "heading"),
        )


def _judge(topic: Topic, evidence: _Evidence, row: int, passage: Passage) -> Scored:
    body, section, lead, defined, title = evidence
    coverage = body.share(body.terms[row] | section.terms[row] | title.terms[passage.document])
    # Squaring makes one passage on the whole topic worth more than two on a half each.
    relevance = (0.6 * body.held(row) + 0.4 * coverage) ** 2
    relevance *= 0.3 + 0.7 * body.share(topic.literal_terms(f"{passage.section} {passage.text}"))
    phrasing = 1 + body.pairs[row] + 0.6 * section.pairs[row]
    placing = 1 + section.held(row) * (0.9 if passage.opens_section else 0.4)
    dwelling = 1 + 0.4 * body.frequency[row]
    # What starts with the topic, or comes early in a page on it, tends to say what it is.
    early = title.held(passage.document) * 0.9**passage.order
    defining = 1 + 2 * defined.held(row) + 0.5 * lead.held(row) + 0.6 * early
    value = relevance * phrasing * placing * dwelling * defining * readability(passage)
    return Scored(passage, value, coverage)


class _Matches:
    """For each row of one column: its terms, its share of the pairs, and its BM25 from 0 to 1."""

    def __init__(
        self,
        index: Index,
        column: str,
        topic: Topic,
        weights: Mapping[str, float],
        acronyms: Mapping[str, list[str]],
    ) -> None:
        def query(*words: str) -> str:
            short = [name for name, run in acronyms.items() if set(words) <= set(run)]
            return f"{column}: ({' OR '.join([phrase(*words), *map(phrase, short)])})"

        self._weights = weights
        self.terms: defaultdict[int, set[str]] = defaultdict(set)
        self.pairs: defaultdict[int, float] = defaultdict(float)
        self.frequency: defaultdict[int, float] = defaultdict(float)
        for term in topic.terms:
            found = index.bm25(query(term))
            best = max(found.values(), default=1)
            for row, value in found.items():
                self.terms[row].add(term)
                self.frequency[row] += value / best * self.share({term})
        for pair in topic.pairs:
            for row in index.rows(query(*pair)):
                self.pairs[row] += self.share({pair[1]})

    def held(self, row: int) -> float:
        return self.share(self.terms[row])

    def share(self, terms: set[str]) -> float:
        held = sum(weight for term, weight in self._weights.items() if term in terms)
        return held / sum(self._weights.values())


def readability(passage: Passage) -> float:
    """Up to 1, for whole sentences that can be understood away from their page."""
    text = passage.text
    if passage.is_code:
        return 0.03
    length = min(1.0, 0.12 + len(text.encode()) / 230)
    whole = 1.0 if _WHOLE.search(text) else 0.45
    alone = 0.35 if _ASIDE.match(text) else 0.75 if _LEANS_BACK.match(text) else 1.0
    return length * whole * alone * (1.0 if is_wordy(text) else 0.5)


def _defined(text: str) -> str:
    """The words that a passage seems to define."""
    return " ".join(after or before for after, before in _DEFINITION.findall(text))


def _lead(text: str) -> str:
    return " ".join(text[:80].split()[:_LEAD_WORDS])


def _cut(document: int, blocks: list[TextBlock]) -> Iterator[Passage]:
    section, opening, order = "", True, 0
    for position, block in enumerate(blocks):
        if block.kind == "heading":
            section, opening = one_line(block.text, 120), True
            continue
        for text in _pieces(one_line(block.text).removeprefix("- ")):
            yield Passage(document, position, section, text, opening, block.kind == "code", order)
            if block.kind == "prose" and _WHOLE.search(text):
                opening, order = False, order + 1


def _pieces(paragraph: str) -> Iterator[str]:
    """Runs of whole sentences of about equal length; a closing lead-in stands apart."""
    length = len(paragraph) / (len(paragraph) // _LENGTH_MAX + 1)
    piece = ""
    for sentence in _SENTENCE_END.split(paragraph):
        full = len(piece) >= length or len(piece) + len(sentence) > _LENGTH_MAX
        if piece and (full or sentence.endswith(":")):
            yield piece
            piece = ""
        piece += sentence if not piece or piece.endswith("\u3002") else f" {sentence}"
        if len(piece) > 2 * _LENGTH_MAX:  # Text with no full stops, such as a transcript.
            yield from re.findall(rf"\S.{{0,{_LENGTH_MAX}}}(?!\S)|\S{{1,{_LENGTH_MAX}}}", piece)
            piece = ""
    if piece:
        yield piece
