"""Choose what to keep of pages that have been read."""

from collections.abc import Sequence

from actors.research._outline import Document, TextBlock, from_text, to_markdown
from actors.research._passages import Passage, Scored, readability, score
from actors.research._topic import Topic, open_index, phrase, words_of
from actors.research._values import Page, Quote, Synthesis

PAGE_CHARACTERS_MAX = 100_000
_QUOTES_MAX = 6


def to_page(document: Document, about: str) -> Page:
    """Fit a document into a page: all of it, else what bears on `about`, then its start."""
    text = to_markdown(document.blocks)
    if len(text) <= PAGE_CHARACTERS_MAX:
        return Page(document.url, document.title, text)
    text = to_markdown(_abridge(document, Topic(about)))[:PAGE_CHARACTERS_MAX]
    return Page(document.url, document.title, text, abridged=True)


def _abridge(document: Document, topic: Topic) -> list[TextBlock]:
    blocks = document.blocks
    headings: list[int] = []  # For each block, the place of the heading above it.
    for place, block in enumerate(blocks):
        headings.append(place if block.kind == "heading" or not headings else headings[-1])
    kept: dict[int, list[str]] = {}
    room = PAGE_CHARACTERS_MAX

    def keep(place: int, text: str) -> None:
        nonlocal room
        kept.setdefault(place, []).append(text[:room])
        room = max(0, room - len(text) - 12)  # Markdown adds up to 12 characters to a block.

    best = [(item.passage.block, item.passage.text) for item in score(topic, [document])]
    for place, text in best:
        if room < 2000:
            break
        if headings[place] not in kept and blocks[headings[place]].kind == "heading":
            keep(headings[place], blocks[headings[place]].text[:200])
        if len(blocks[place].text) > 1500:  # Too long to keep whole for the sake of one passage.
            keep(place, text)
        elif place not in kept:
            keep(place, blocks[place].text)
    for place, block in enumerate(blocks):
        if room and place not in kept:
            keep(place, block.text)
    return [TextBlock(blocks[n].kind, text) for n in sorted(kept) for text in kept[n]]


def synthesize(text: str, pages: Sequence[Page]) -> Synthesis:
    """The best passages that do not repeat each other, in the order of reading."""
    topic = Topic(text)
    documents = [Document(page.url, page.title, from_text(page.text)) for page in pages]
    with open_index((page.title, page.text) for page in pages) as index:
        missing = [term for term in topic.terms if not index.rows(phrase(term))]
    scored = score(topic, documents)
    # Code, tables and fragments are quoted only if there is nothing else.
    candidates = [item for item in scored if readability(item.passage) >= 0.15] or scored
    chosen = sorted(_choose(candidates[:200]), key=lambda p: (p.document, p.block, p.order))
    return Synthesis([Quote(p.text, pages[p.document].url, p.section) for p in chosen], missing)


def _choose(candidates: list[Scored]) -> list[Passage]:
    """Take the best again and again, each time marking down what resembles the last."""
    words = {item.passage: set(words_of(item.passage.text)) for item in candidates}
    worth = {i.passage: i.score for i in candidates if i.score >= 0.12 * candidates[0].score > 0}
    chosen: list[Passage] = []
    while worth and len(chosen) < _QUOTES_MAX:
        best = max(worth, key=worth.__getitem__)
        chosen.append(best)
        del worth[best]
        for other in list(worth):
            shared = len(words[best] & words[other]) / max(1, len(words[best] | words[other]))
            if shared > 0.6:
                del worth[other]
            elif other.document == best.document:
                worth[other] *= (1 - shared) * (0.85 if other.section == best.section else 0.95)
            else:
                worth[other] *= 1 - shared
    return chosen
