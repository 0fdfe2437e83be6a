from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from actors.research import _html, fetch_page, synthesize_findings, web_search
from actors.research._agent import DEFAULT_TOPIC
from actors.research._extract import synthesize
from actors.research._markdown import from_markdown
from actors.research._outline import to_markdown
from actors.research._values import Page

SQLITE_DOCS = Path("/usr/share/doc/sqlite3")


async def look_up(topic, source="python"):
    hits = (await web_search(topic, 2, source=str(source))).hits
    pages = [await fetch_page(hit.url, topic, source=str(source)) for hit in hits]
    return pages, (await synthesize_findings(topic, pages)).quotes


# Python's and SQLite's documentation may be reworded, so these say only which page is found.


async def test_pythons_reference_explains_the_default_topic():
    pages, quotes = await look_up(DEFAULT_TOPIC)
    assert "pydoc:topics/exceptions" in [page.url for page in pages]
    assert {quote.url for quote in quotes} == {page.url for page in pages}


async def test_docstrings_of_the_standard_library_are_searched():
    _, quotes = await look_up("How does asyncio task cancellation work?")
    assert "pydoc:modules/asyncio.tasks" in [quote.url for quote in quotes]


@pytest.mark.skipif(not (SQLITE_DOCS / "wal.html").exists(), reason="needs Debian's sqlite3-doc")
async def test_sqlite_pages_explain_checkpoints():
    pages, quotes = await look_up("write-ahead log checkpoint", SQLITE_DOCS)
    assert pages[0].url == quotes[0].url == (SQLITE_DOCS / "wal.html").as_uri()


async def test_copy_of_the_best_page_does_not_take_second_place(notes):
    (notes / "tides copy.md").write_bytes((notes / "tides.md").read_bytes())
    pages, _ = await look_up("spring tides", notes)
    assert [page.title for page in pages] == ["Spring tides", "The harbour"]


async def test_page_with_one_word_of_a_topic_is_not_a_hit(notes):
    search = await web_search("spring framework annotations", source=str(notes))
    assert search.hits == []
    assert search.notes[-1] == "Words found in none of them: framework, annotations."


def quotes_from(topic, *paragraphs):
    return [q.text for q in synthesize(topic, [Page("u", "", "\n\n".join(paragraphs))]).quotes]


def test_explanation_is_preferred_to_code_pointers_and_repeats():
    good = "A spring tide is the large tide that follows a new or a full moon by about two days."
    others = ["```\nspring_tide = tide(spring)\n```", "See spring tide.", "Spring tide", good]
    assert quotes_from("spring tide", good, *others) == [good]


def test_acronym_stands_for_its_words_only_where_the_pages_spell_it_out():
    short = "The MSL is measured by a gauge over nineteen years, so that the tides cancel out."
    spelled = "Heights on land are given above mean sea level."
    assert short in quotes_from("mean sea level", spelled, short)
    assert quotes_from("mean sea level", short) == []


def test_keyword_in_a_topic_of_two_words_is_part_of_the_name():
    wanted = 'The "with" statement wraps a block.'
    assert quotes_from("the with statement", "A statement is a unit of code.", wanted) == [wanted]


def test_text_without_full_stops_is_cut_into_quotable_lengths():
    (quote,) = quotes_from("puffin", "and so on " * 500 + "puffin " + "and so forth " * 500)
    assert "puffin" in quote and len(quote) < 700


PIECES = [
    *(
        "tide",
        "Moon",
        " ",
        ". ",
        ":",
        "\n",
        "\n\n",
        "    ",
        "# ",
        "- ",
        "```",
        "===",
        "**",
        "---\n",
    ),
    *("<p>", "<h1>", "<pre>", "<![", "<!--", ">", "&#", "\x1b", "\x00", "\udc80", "\u202e", "潮"),
]
soup = st.lists(st.sampled_from(PIECES), max_size=30).map("".join)


@given(soup, soup)
def test_any_page_and_topic_give_printable_quotes(topic, text):
    for blocks in (from_markdown(text), _html.parse(text).blocks):
        for quote in synthesize(topic, [Page("u", "", to_markdown(blocks))]).quotes:
            assert quote.text and (quote.text + quote.section).isprintable()


@pytest.mark.parametrize(
    "wreck", ["<div>" * 5000, "</body></html>", "<![odd[", "&#" + "9" * 5000 + ";"], ids=range(4)
)
async def test_broken_html_is_read_past_the_damage(tmp_path, wreck):
    page = f"<p>First.</p>{wreck}></p><p>Puffins nest in burrows.</p>" + "<a " * 50_000
    (tmp_path / "a.html").write_text(page)
    _, quotes = await look_up("puffin", tmp_path)
    assert [quote.text for quote in quotes] == ["Puffins nest in burrows."]
