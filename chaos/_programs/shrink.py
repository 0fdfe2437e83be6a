"""Making a failing case small, and writing it out as a program that fails when it is run."""

from __future__ import annotations

import re
import sys
import time
from collections.abc import Iterator

import msgspec
from msgspec.structs import fields, replace

from chaos._programs.case import play
from chaos._programs.nodes import Node
from chaos._programs.render import render

_SEEDS = 6  # A smaller program meets other faults under one seed, so several are tried.
_MOST_S = 20.0


def shrink(program: Node, seed: int, check: str) -> tuple[Node, int]:
    """A program and a seed that still fail ``check``."""
    deadline = time.monotonic() + _MOST_S

    def failing() -> Iterator[tuple[Node, int]]:
        for candidate in smaller(program):
            for each in range(seed, seed + _SEEDS):
                if time.monotonic() > deadline:
                    return
                if any(failed == check for failed, _ in play(candidate, each).findings):
                    yield candidate, each

    while found := next(failing(), None):
        program, seed = found
    return program, seed


def smaller(node: Node) -> Iterator[Node]:
    """Each valid tree that is one cut away, the deepest cuts first."""

    def with_parts(index: int, *parts: Node) -> Node:
        return replace(node, parts=(*node.parts[:index], *parts, *node.parts[index + 1 :]))

    for index, part in enumerate(node.parts):
        if node.kind == "block" or (node.kind in ("gather", "race") and len(node.parts) > 1):
            yield with_parts(index)
        for block in part.parts if node.kind == "block" else ():
            yield with_parts(index, *block.parts)
    for index, part in enumerate(node.parts):
        yield from (with_parts(index, each) for each in smaller(part))
    for option in fields(Node)[3:]:
        if getattr(node, option.name) != option.default:
            yield replace(node, **{option.name: option.default})


def as_script(program: Node, seed: int) -> str:
    tree = re.findall(".{1,90}", msgspec.json.encode(program).decode())
    quoted = "".join(f"        {line!r}\n" for line in tree)
    return (
        f"{render(program)}\n\n"
        'if __name__ == "__main__":\n'
        "    from chaos._programs.shrink import play_script\n\n"
        f"    tree = (  # The same program, for the oracle.\n{quoted}    )\n"
        f"    raise SystemExit(play_script(tree, seed={seed}))\n"
    )


def play_script(tree: str, seed: int) -> int:
    """Run the actors of ``__main__`` under the same faults, print what fails, and return 1 if any."""
    findings = play(msgspec.json.decode(tree, type=Node), seed, sys.modules["__main__"]).findings
    for check, message in findings:
        print(f"{check}: {message}")
    return int(bool(findings))
