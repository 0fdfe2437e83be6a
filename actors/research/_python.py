"""The running Python's own documentation as a source. No module is imported to read it.

`pydoc:topics/NAME` is a part of the language reference, and `pydoc:modules/NAME` holds the
docstrings of a module of the standard library.
"""

import ast
import functools
import os
import re
import sys
import sysconfig
from collections.abc import Iterator
from pathlib import Path

from actors.research._outline import Document, TextBlock, from_text
from actors.research._ranking import Skimmed, rank
from actors.research._text import one_line
from actors.research._values import Search, SourceError

_NOT_DOCUMENTATION = {
    "encodings",
    "idlelib",
    "lib2to3",
    "pydoc_data",
    "test",
    "tests",
    "turtledemo",
}
_TRIPLE_QUOTED = re.compile(r'"""([^"]*(?:"(?!"")[^"]*)*)"""')
_DOCSTRING_AUTHORITY = 0.5  # Docstrings mention in passing what the reference explains.
_DEFINITIONS = (ast.ClassDef, ast.FunctionDef, ast.AsyncFunctionDef)


def search(topic: str, limit: int) -> Search:
    return rank(topic, _skim(), read, limit)


def read(url: str) -> Document:
    kind, _, name = url.removeprefix("pydoc:").partition("/")
    if kind == "topics" and name in _topics():
        blocks = from_text(_topics()[name])
        return Document(url, blocks[0].text if blocks[0].kind == "heading" else name, blocks)
    if kind == "modules" and name in _modules():
        blocks = list(_docstrings(_parse(name), name))
        return Document(url, f"The {name} module", blocks, authority=_DOCSTRING_AUTHORITY)
    raise SourceError(f"Python's documentation has no page {one_line(url, 300)}")


def _skim() -> Iterator[Skimmed]:
    for name, text in _topics().items():
        yield Skimmed(f"pydoc:topics/{name}", text.partition("\n")[0], text)
    for name, path in _modules().items():
        # Parsing the whole library would take seconds; only the shortlist is parsed.
        if docstrings := _TRIPLE_QUOTED.findall(path.read_text("utf-8", "replace")):
            yield Skimmed(
                f"pydoc:modules/{name}", name, "\n".join(docstrings), _DOCSTRING_AUTHORITY
            )


def _topics() -> dict[str, str]:
    try:
        from pydoc_data.topics import topics
    except ImportError:  # Some distributions leave it out; the modules remain.
        return {}
    return topics


@functools.cache
def _modules() -> dict[str, Path]:
    root = Path(sysconfig.get_path("stdlib"))
    found = {}
    for folder, folders, names in os.walk(root):
        package = Path(folder).relative_to(root).parts
        folders[:] = sorted(name for name in folders if _is_public(*package, name))
        for stem in sorted(name[:-3] for name in names if name.endswith(".py")):
            parts = package if stem == "__init__" else (*package, stem)
            if parts and _is_public(*parts):
                found[".".join(parts)] = Path(folder, f"{stem}.py")
    return found


def _is_public(*parts: str) -> bool:
    # Inside a package, private modules such as pathlib._local hold the public classes.
    named = parts[0] in sys.stdlib_module_names and not parts[0].startswith("_")
    return named and not parts[-1].startswith("__") and parts[-1] not in _NOT_DOCUMENTATION


def _parse(name: str) -> ast.Module:
    try:
        return ast.parse(_modules()[name].read_bytes())
    except (OSError, SyntaxError) as error:
        raise SourceError(f"cannot read the module {name}: {error}") from None


def _docstrings(node: ast.AST, name: str) -> Iterator[TextBlock]:
    if isinstance(node, (ast.Module, *_DEFINITIONS)) and (text := ast.get_docstring(node)):
        yield TextBlock("heading", name)
        yield from from_text(text)
    if isinstance(node, (ast.Module, ast.ClassDef)):
        for child in node.body:
            if isinstance(child, _DEFINITIONS) and not child.name.startswith("_"):
                yield from _docstrings(child, f"{name}.{child.name}")
