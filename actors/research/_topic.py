"""A topic as words, and full-text indexes that can be asked about them."""

import contextlib
import itertools
import math
import re
import sqlite3
import unicodedata
from collections.abc import Iterable, Iterator

from actors.research._text import inert
from actors.research._values import SourceError

WORDS_MAX = 32
_FILLER = """
a about an and are as at be been between but by can could did do does explain for from had has have
how i if in into is it its me my not of on or should tell than that the their them then there these
they this to versus vs was we were what when where which who why while will with would you your s t
"""
_QUESTION_VERBS = "work works mean means use using happen happens"
_COMMON = frozenset(_FILLER.split())
_ARTICLES = {"a", "an", "the"}
# In a topic of two words these are names: "the with statement" is not just any statement.
_KEYWORDS = {"with", "for", "while", "if", "in", "is", "not", "and", "or"}
# These scripts put no spaces between words, so each character counts as one.
_UNSPACED = re.compile("[\u3040-\u30ff\u3400-\u9fff]")
_CAMEL_CASE = re.compile(r"[A-Z](?<!\w.)[a-z]+(?:[A-Z][a-z]+)+\b")
_ENDING = re.compile(r"(?<=\w{3})(?:ing|ed|ies|es|s|e|y)$")
_CAPITAL = re.compile("[A-Z]")


def _spaced(text: str) -> str:
    return (
        text if text.isascii() else _UNSPACED.sub(r" \g<0> ", unicodedata.normalize("NFKC", text))
    )


def _indexed(text: str) -> str:
    """A name such as ThreadPool is indexed whole and by its parts."""
    return _CAMEL_CASE.sub(lambda name: name[0] + _CAPITAL.sub(r" \g<0>", name[0]), _spaced(text))


def words_of(text: str) -> list[str]:
    kept = (c if unicodedata.category(c)[0] in "LNM" else " " for c in _spaced(inert(text)))
    return "".join(kept).lower().split()


class Topic:
    """The words that carry a topic's meaning, and the pairs that they stand in."""

    def __init__(self, text: str) -> None:
        words = words_of(text)[:WORDS_MAX]
        asked = words[:1] in (["how"], ["what"], ["why"], ["when"])
        common = _COMMON | set(_QUESTION_VERBS.split() if asked else ())
        self.terms = list(dict.fromkeys([word for word in words if word not in common] or words))
        if len(self.terms) == 1 and len(words) > 1 and words[-2] in _KEYWORDS:
            self.terms = [" ".join(words[-2:])] if set(words[:-2]) <= _ARTICLES else self.terms
        pairs = (pair for pair in itertools.pairwise(words) if set(pair) <= set(self.terms))
        self.pairs = list(dict.fromkeys(pairs))

    def literal_terms(self, text: str) -> set[str]:
        """The terms that `text` has as typed, endings aside; the stem of "generator" also
        matches "generic"."""
        folded = text.lower()
        return {term for term in self.terms if _ENDING.sub("", term) in folded}

    def acronyms(self, text: str) -> dict[str, list[str]]:
        """The initials that `text` uses for runs of these words, as WAL for write-ahead log."""
        found = {}
        for size in (3, 4, 5):
            for start in range(len(self.terms) - size + 1):
                run = self.terms[start : start + size]
                initials = "".join(word[0] for word in run).upper()
                spelled = r"\w{0,4}[\s-]".join(map(re.escape, run))
                if re.search(rf"\b{re.escape(initials)}\b", text) and re.search(
                    spelled, text, re.I
                ):
                    found[initials] = run
        return found


def phrase(*words: str) -> str:
    """Quote words for FTS5, so that none is ever read as an operator."""
    return '"' + " ".join(words).replace('"', '""') + '"'


class Index:
    """Rows of a heading and a body, numbered from 0, matched by stem and without accents."""

    def __init__(self, database: sqlite3.Connection, size: int) -> None:
        self._database = database
        self.size = size

    def rows(self, query: str) -> set[int]:
        found = self._database.execute("SELECT rowid FROM t WHERE t MATCH ?", (query,))
        return {row for (row,) in found}

    def bm25(self, query: str) -> dict[int, float]:
        sql = "SELECT rowid, -bm25(t, 8, 1) FROM t WHERE t MATCH ?"
        return dict(self._database.execute(sql, (query,)))

    def rarity(self, term: str) -> float:
        """A weight from 1 up: the fewer rows hold a term, the more a match on it tells."""
        return 1 + math.log((self.size + 1) / (len(self.rows(phrase(term))) + 1))


@contextlib.contextmanager
def open_index(rows: Iterable[tuple[str, str]]) -> Iterator[Index]:
    # The empty name gives a private database that spills to a temporary file as it grows.
    with contextlib.closing(sqlite3.connect("")) as database:
        try:
            database.execute(
                "CREATE VIRTUAL TABLE t USING fts5(heading, body, content='',"
                " tokenize='porter unicode61 remove_diacritics 2')"
            )
        except sqlite3.OperationalError as error:
            raise SourceError(f"research needs a Python whose SQLite has FTS5: {error}") from None
        added = database.executemany(
            "INSERT INTO t (rowid, heading, body) VALUES (?, ?, ?)",
            ((n, _indexed(heading), _indexed(body)) for n, (heading, body) in enumerate(rows)),
        )
        yield Index(database, max(0, added.rowcount))
