"""Runs the docs' examples, and checks what the docs point at. docs/contributing.md has the rules."""

import os
import re
import subprocess
import sys
from pathlib import Path
from typing import get_args

import pytest

from actors._journal.core.events import Kind

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
BLOCK = re.compile(r'^```(\w+)(?: title="(.+?)")?\n(.*?)^```', re.M | re.S)
# A path from the project's root, or from a private folder, which must then be written in full.
SOURCE_PATH = re.compile(
    r"(?<![\w/.-])(?:(?:actors|supervisor|chaos|scripts|tests|docs|examples|bench|\.ci|_\w+)/[\w./-]*"
    r"|_(?!_)\w+\.py)"
)
every_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def shows(expected, printed):
    """Whether `printed` is the lines `expected`, in which "..." stands for what is left out."""
    pattern = "".join(
        r"(?:.*\n)*" if line == "..." else ".*".join(map(re.escape, line.split("..."))) + r"\n"
        for line in expected
    )
    return re.fullmatch(pattern, printed) is not None


def prose(page):
    return BLOCK.sub("", page.read_text())


def anchors(page):
    """Of the page's headings, as GitHub makes them."""
    headings = re.findall(r"^#+ (.+)", prose(page), flags=re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize(
    ("expected", "fits"),
    [
        (["one 1", "two 2"], True),
        (["one ...", "..."], True),
        (["...", "two 2"], True),
        (["two 2", "one 1"], False),
        (["...", "two 2", "...", "one 1", "..."], False),
        (["one 1"], False),
        (["one ..."], False),
        (["one .", "two 2"], False),
    ],
)
def test_shown_output_must_be_whole_and_in_order(expected, fits):
    assert shows(expected, "one 1\ntwo 2\n") == fits


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if any(title for _, title, _ in BLOCK.findall(page.read_text()))],
    ids=lambda page: page.name,
)
def test_the_examples_print_what_the_page_shows(sandbox, page):
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    # Unbuffered, so that stdout and stderr interleave as they do on a terminal.
    env = {**sandbox.env, "PATH": path, "PYTHONUNBUFFERED": "1"}
    env["TMPDIR"] = str(sandbox.folder)  # A crash test that fails keeps its store there.
    commands = 0
    for language, title, body in BLOCK.findall(page.read_text()):
        if title:
            (sandbox.folder / title).write_text(body)
        for entry in re.split(r"^\$ ", body, flags=re.M)[1:] if language == "console" else ():
            command, *expected = entry.splitlines()
            done = subprocess.run(
                command, shell=True, cwd=sandbox.folder, env=env, text=True,
                stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.STDOUT,
            )  # fmt: skip
            said = f"$ {command}\n{done.stdout}"
            code = re.search(r"# exits (\d+)$", command)
            assert done.returncode == (int(code[1]) if code else 0), said
            assert not expected or shows(expected, done.stdout), said
            commands += 1
    assert commands


@every_page
def test_python_blocks_parse(page):
    for language, _, body in BLOCK.findall(page.read_text()):
        if language == "python":
            compile(body, page.name, "exec", flags=0x2000)  # Allows a bare `await`.


@every_page
def test_links_lead_to_a_file_and_a_heading_that_exist(page):
    def leads_somewhere(link):
        file, _, anchor = link.partition("#")
        target = page.parent / file if file else page
        return target.exists() and (not anchor or anchor in anchors(target))

    links = re.findall(r"\]\((?!http)([^)]+)\)", prose(page))
    assert [link for link in links if not leads_somewhere(link)] == []


@every_page
def test_the_source_paths_that_a_page_names_exist(page):
    paths = [path.rstrip(".") for path in SOURCE_PATH.findall(page.read_text())]
    assert [path for path in paths if not (ROOT / path).exists()] == []


def test_the_readme_links_to_every_page():
    readme = prose(ROOT / "README.md")
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in readme] == []


def test_the_architecture_page_lists_every_kind_of_event():
    page = prose(ROOT / "docs/architecture.md")
    assert [kind for kind in get_args(Kind) if f"`{kind}`" not in page] == []
