"""The programs of ``--simulate``, as files that real processes can run."""

from __future__ import annotations

import os
from pathlib import Path

from chaos._common.history import Note
from chaos._common.witness import scratch_path, write_note
from chaos._programs.ledger import Fact, Ledger
from chaos._programs.nodes import Node
from chaos._programs.render import render


class WitnessedLedger(Ledger):
    """The ledger of one job. Each fact also adds to the witness, whose growth paces the faults."""

    def __init__(self, witness: str, id: str) -> None:
        super().__init__(str(scratch_path(witness, f"{id}.ledger.jsonl")))
        self._witness, self._id = witness, id

    def copy(self, fact: Fact) -> None:
        super().copy(fact)
        write_note(self._witness, Note("alive", self._id, fact.tag, os.getpid(), fact.kind))


def write(program: Node, witness: str, id: str) -> Path:
    """Save the program's source beside the witness. Its actor is ``main``."""
    path = scratch_path(witness, f"{id.replace('-', '_')}.py")
    path.write_text(
        "from chaos._programs import kit\n"
        f"from {__name__} import WitnessedLedger\n"
        f"{render(program)}\n\n"
        f"kit.ledger = WitnessedLedger({witness!r}, {id!r})\n"
    )
    return path
