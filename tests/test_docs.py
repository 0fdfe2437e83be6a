"""Runs the docs. A block with a title is saved under that name; a console block is typed in.

A command must exit 0, or N if it ends in "# exits N", and print each line that stands below it.
"""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
BLOCK = re.compile(r'^```(\w+)(?: title="(.+?)")?\n(.*?)^```', re.M | re.S)


@pytest.mark.parametrize(
    "page", [page for page in PAGES if ' title="' in page.read_text()], ids=lambda page: page.name
)
def test_the_examples_print_what_the_page_shows(sandbox, page):
    env = {**sandbox.env, "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    commands = 0
    for language, title, body in BLOCK.findall(page.read_text()):
        if title:
            (sandbox.folder / title).write_text(body)
        for entry in re.split(r"^\$ ", body, flags=re.M)[1:] if language == "console" else ():
            command, *expected = entry.splitlines()
            done = subprocess.run(
                command, shell=True, cwd=sandbox.folder, env=env, text=True, capture_output=True,
                stdin=subprocess.DEVNULL,
            )  # fmt: skip
            code = re.search(r"# exits (\d+)$", command)
            assert done.returncode == (int(code[1]) if code else 0), (command, done.stderr)
            printed = (done.stdout + done.stderr).splitlines()
            assert [line for line in expected if line not in printed] == [], (command, printed)
            commands += 1
    assert commands


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere_and_python_blocks_parse(page):
    text = page.read_text()
    for language, _, body in BLOCK.findall(text):
        if language == "python":
            compile(body, page.name, "exec", flags=0x2000)  # Allows a bare `await`.
    links = re.findall(r"\]\((?!http|#)([^)#]+)", BLOCK.sub("", text))
    assert [link for link in links if not (page.parent / link).exists()] == []
