"""A folder of text, Markdown and HTML files as a source."""

import os
import stat
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import unquote_to_bytes

from actors.research import _html
from actors.research._markdown import from_markdown
from actors.research._outline import Document, from_text
from actors.research._ranking import Skimmed, rank
from actors.research._text import decode, inert, one_line
from actors.research._values import PAGE_BYTES_MAX, Search, SourceError

FILES_MAX = 50_000
_HTML = (".html", ".htm", ".xhtml")
_MARKDOWN = (".md", ".markdown", ".mdx")
_SUFFIXES = (*_HTML, *_MARKDOWN, ".txt", ".text", ".rst", "")


def search(root: Path, topic: str, limit: int) -> Search:
    skipped: list[str] = []
    corpus = _skim(root, skipped)
    found = rank(topic, corpus, lambda url: read(root, url, thorough=False), limit)
    if not skipped:
        return found
    more = f"; and {len(skipped) - 5:,} more" if len(skipped) > 5 else ""
    return Search(found.hits, [*found.notes, f"Skipped: {'; '.join(skipped[:5])}{more}."])


def read(root: Path, url: str, *, thorough: bool = True) -> Document:
    """Read a file that a `file:` URL, or a path from the root, names."""
    path = root / _path_of(url)
    try:
        text, is_html = _load(root, path)
    except SourceError as error:
        raise SourceError(f"cannot read {one_line(url, 300)}: {error}") from None
    title = ""
    if is_html:
        title, blocks = _html.parse_article(text) if thorough else _html.parse(text)
    else:
        blocks = from_markdown(text) if path.suffix.lower() in _MARKDOWN else from_text(text)
    heading = next((block.text for block in blocks[:3] if block.kind == "heading"), "")
    return Document(path.as_uri(), one_line(title or heading or path.name, 200), blocks)


def _path_of(url: str) -> str:
    if not url.lower().startswith("file:"):
        return url
    return os.fsdecode(unquote_to_bytes(inert(url)[len("file:") :].removeprefix("//")))


def _skim(root: Path, skipped: list[str]) -> Iterator[Skimmed]:
    for count, path in enumerate(_walk(root, skipped)):
        if count == FILES_MAX:
            skipped.insert(0, f"every file after the first {FILES_MAX:,}")
            return
        try:
            text, is_html = _load(root, path)
        except SourceError as error:
            skipped.append(f"{one_line(str(path.relative_to(root)))} ({error})")
            continue
        if is_html:
            page = _html.parse(text)
            title, words = page.title, page.text
        else:
            title, words = text.lstrip()[:120].partition("\n")[0], text
        yield Skimmed(path.as_uri(), one_line(f"{title} {path.stem}"), words)


def _walk(root: Path, skipped: list[str]) -> Iterator[Path]:
    def note(error: OSError) -> None:
        skipped.append(f"{one_line(os.path.relpath(error.filename, root))} ({error.strerror})")

    for folder, folders, names in os.walk(root, onerror=note):
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        paths = (Path(folder, name) for name in sorted(names) if not name.startswith("."))
        yield from (path for path in paths if path.suffix.lower() in _SUFFIXES)


def _load(root: Path, path: Path) -> tuple[str, bool]:
    """A file's text, and whether it is HTML."""
    try:
        data = _bytes(_confine(root, path))
    except (OSError, ValueError) as error:  # A NUL in a path is a ValueError.
        raise SourceError(getattr(error, "strerror", None) or str(error)) from None
    text = decode(data)
    return text, path.suffix.lower() in _HTML or _html.looks_like_html(text)


def _confine(root: Path, path: Path) -> Path:
    """Follow links, and refuse whatever a search of the folder would not have offered."""
    real = Path(os.path.realpath(path))
    if not real.is_relative_to(root):
        raise SourceError("it is outside the source folder")
    if any(part.startswith(".") for part in real.relative_to(root).parts):
        raise SourceError("it is hidden")
    if real.suffix.lower() not in _SUFFIXES:
        raise SourceError("it is not a text, Markdown or HTML file")
    return real


def _bytes(path: Path) -> bytes:
    if not stat.S_ISREG(path.lstat().st_mode):  # Opening a named pipe would wait for ever.
        raise SourceError("it is not a regular file")
    with path.open("rb") as file:
        data = file.read(PAGE_BYTES_MAX + 1)
    if len(data) > PAGE_BYTES_MAX:
        raise SourceError(f"it is over the limit of {PAGE_BYTES_MAX >> 20} MiB for a page")
    return data
