import codecs
import os
from pathlib import Path

import pytest

from actors import UsageError
from actors.research import _folder, fetch_page, synthesize_findings, web_search
from actors.research._values import PAGE_BYTES_MAX, SourceError

NOTE = "# Le café\n\nThe “crème” costs 3 € at the\nharbour café.\n"


async def names(topic, folder):
    return [
        hit.url.rpartition("/")[2] for hit in (await web_search(topic, source=str(folder))).hits
    ]


@pytest.mark.parametrize(
    "data",
    [
        NOTE.encode("utf-8-sig"),
        NOTE.encode("utf-16"),
        codecs.BOM_UTF16_BE + NOTE.encode("utf-16-be"),
        NOTE.encode("utf-16-le"),
        NOTE.encode("utf-32"),
        NOTE.encode("cp1252"),
        NOTE[:12].encode("cp1252") + NOTE[12:].encode(),
        NOTE.replace("\n", "\r\n").encode() + b"\x1a",
        NOTE.replace("\n", "\r").encode(),
    ],
    ids="bom utf16 utf16be utf16-unmarked utf32 cp1252 mixed dos mac".split(),  # noqa: SIM905
)
async def test_file_reads_the_same_however_it_was_saved(tmp_path, data):
    (tmp_path / "note.md").write_bytes(data)
    (hit,) = (await web_search("creme", source=str(tmp_path))).hits
    page = await fetch_page(hit.url, source=str(tmp_path))
    assert page.title == "Le café"
    assert page.text == "## Le café\n\nThe “crème” costs 3 € at the harbour café."


@pytest.mark.parametrize(
    "data",
    [b"ID3 tags at the harbour", b"harbour\x07"],
    ids=["begins like an MP3", "a control character"],
)
async def test_odd_text_file_still_opens(tmp_path, data):
    (tmp_path / "note.txt").write_bytes(data)
    assert await names("harbour", tmp_path) == ["note.txt"]


@pytest.mark.parametrize(
    "line", ["Add ½ cup of crème.", "El niño pagó 3 €.", "Ærø på øen", "£5 ± 1°"]
)
async def test_one_line_saved_on_windows_is_not_taken_for_another_script(tmp_path, line):
    (tmp_path / "note.txt").write_bytes(line.encode("cp1252"))
    assert (await fetch_page("note.txt", source=str(tmp_path))).text == line


@pytest.mark.parametrize("name", ["note.md", "note.txt"])
@pytest.mark.parametrize("heading", ["# Generics in C#", "## Generics in C# ##"])
async def test_heading_keeps_a_hash_that_ends_its_last_word(tmp_path, name, heading):
    (tmp_path / name).write_text(f"{heading}\n\nGenerics let one class serve many types.\n")
    page = await fetch_page(name, source=str(tmp_path))
    assert page.title == "Generics in C#"
    quotes = (await synthesize_findings("generics", [page])).quotes
    assert [quote.section for quote in quotes] == ["Generics in C#"]


@pytest.mark.parametrize(
    ("markdown", "text"),
    [
        ("---\ntitle: 'Tides'\ntags: sea\n---\nHigh.", "## Tides\n\nHigh."),
        ("A [tide](a_(b)) and *the* [moon][m]![x](y).\n\n[m]: moon.md", "A tide and the moon."),
        ("1. `a*b*c`\n2. List<String> &amp; co", "- `a*b*c`\n\n- List<String> & co"),
        ("~~~\n# a comment\n~~~", "````\n# a comment\n````"),
        ("a | b\n--|--\n1 | 2", "````\na | b\n--|--\n1 | 2\n````"),
        ("<h1>Tides</h1>\n\n<!-- a draft -->\n\n> High.", "## Tides\n\nHigh."),
    ],
    ids=["front matter", "links", "list", "fence", "table", "html"],
)
async def test_markdown_is_read_without_its_markup(tmp_path, markdown, text):
    (tmp_path / "note.md").write_text(markdown)
    assert (await fetch_page("note.md", source=str(tmp_path))).text == text


@pytest.mark.parametrize(
    ("text", "encoding", "topic"),
    [
        ("Высокий прилив бывает дважды в месяц, когда луна полная. " * 4, "cp1251", "ПРИЛИВ"),
        ("大潮は月に二回起こる。満月と新月の頃である。", "utf-8", "満月"),
        ("ज्वार महीने में दो बार आता है।", "utf-8", "ज्वार"),
    ],
)
async def test_other_scripts_are_searchable(notes, text, encoding, topic):
    (notes / "other.txt").write_bytes(text.encode(encoding))
    assert await names(topic, notes) == ["other.txt"]


@pytest.mark.parametrize("name", [b"a b#c?%41.TXT", b"caf\xe9.txt", b"-\n\x1b[2J.txt", b"README"])
async def test_file_with_an_odd_name_is_found_and_read(tmp_path, name):
    (tmp_path / os.fsdecode(name)).write_text("Puffins nest in burrows.")
    (hit,) = (await web_search("puffin", source=str(tmp_path))).hits
    assert (hit.url + hit.title).isprintable()
    assert (await fetch_page(hit.url, source=str(tmp_path))).text == "Puffins nest in burrows."


async def test_files_that_cannot_be_read_are_named_and_the_rest_are_searched(notes, monkeypatch):
    (notes / "empty.txt").touch()
    (notes / "binary.txt").write_bytes(bytes(range(256)) * 4)
    (notes / "loop.txt").symlink_to("loop.txt")
    (notes / "locked.txt").write_text("A spring tide.")
    os.mkfifo(notes / "pipe.txt")
    with open(notes / "huge.txt", "wb") as huge:
        huge.truncate(PAGE_BYTES_MAX + 1)

    def refuse(path, *args, real=Path.open):  # Permission bits would not stop root.
        if path.name == "locked.txt":
            raise PermissionError(13, "Permission denied")
        return real(path, *args)

    monkeypatch.setattr(Path, "open", refuse)
    search = await web_search("spring tides", source=str(notes))
    assert [hit.title for hit in search.hits] == ["Spring tides", "The harbour"]
    assert search.notes[-1] == (
        "Skipped: binary.txt (it is not text); huge.txt (it is over the limit of 20 MiB for a"
        " page); locked.txt (Permission denied); loop.txt (it is not a regular file);"
        " pipe.txt (it is not a regular file)."
    )


async def test_search_says_when_a_folder_has_too_many_files(notes, monkeypatch):
    monkeypatch.setattr(_folder, "FILES_MAX", 2)
    search = await web_search("spring tides", source=str(notes))
    assert search.notes == ["Documents searched: 2.", "Skipped: every file after the first 2."]


@pytest.mark.parametrize(
    "topic",
    [
        '"spring tide',
        "spring NOT tide",
        "tide: (spring*",
        "^spring -tide\0",
        "spring\udc80 tide';--",
    ],
)
async def test_topic_is_text_and_never_query_syntax(notes, topic):
    assert await names(topic, notes) == ["tides.md", "harbour.html"]


async def test_nothing_outside_the_folder_or_hidden_in_it_is_read(notes):
    sibling = notes.with_name(notes.name + " too")
    sibling.mkdir()
    for path in (sibling / "secret.txt", notes / ".env", notes / "key.pem"):
        path.write_text("The password is puffin.")
    (notes / "link.txt").symlink_to(sibling / "secret.txt")
    (notes / "linked").symlink_to(sibling)
    assert await names("puffin", notes) == []
    outside = [
        (sibling / "secret.txt").as_uri(),
        str(sibling / "secret.txt"),
        f"../{sibling.name}/secret.txt",
        f"{notes.as_uri()}/%2e%2e/{sibling.name}/secret.txt",
        "link.txt",
        "linked/secret.txt",
    ]
    others = {".env": "hidden", "key.pem": "not a text", "a\0.txt": "null"}
    for url, reason in {**dict.fromkeys(outside, "outside the source folder"), **others}.items():
        with pytest.raises(SourceError, match=reason):
            await fetch_page(url, source=str(notes))


@pytest.mark.parametrize("source", ["python", "wikipedia"])
async def test_no_file_is_read_when_the_source_is_not_a_folder(notes, source):
    for url in ((notes / "bread.txt").as_uri(), f"pydoc:modules/../{notes}/bread.txt"):
        with pytest.raises(SourceError, match=r"neither an http|has no page"):
            await fetch_page(url, source=source)


@pytest.mark.parametrize(
    ("topic", "source", "complaint"),
    [
        (" ?! ", "python", "no word to search for"),
        ("x" * 1001, "python", "over the limit of 1,000"),
        ("tides", "wikipdia", "not a folder that exists"),
        ("tides", "", "not a folder that exists"),
        ("tides", __file__, "is a file"),
        ("tides", "http://", "not a valid URL"),
        ("tides", "http://me:secret@searx.test", "holds a login"),
    ],
    ids=range(7),
)
async def test_bad_topic_or_source_is_explained(dns, topic, source, complaint):
    with pytest.raises(UsageError, match=complaint):
        await web_search(topic, source=source)
