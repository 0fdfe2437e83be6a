"""Telling a full disk from other trouble, and what to say of a prune that cannot write."""

from __future__ import annotations

from actors._journal.core.rules import Refused

_SIGNS = ("disk is full", "disk full", "No space left", "quota exceeded")


def lacks_room(trouble: str) -> bool:
    return any(sign in trouble for sign in _SIGNS)


def cannot_prune(trouble: str) -> Refused:
    advice = (
        "A prune must record what it removes before it can free anything. Free some room on the "
        "store's disk (start with 20 MiB) and prune again. Do not delete any "
        "of the store's own files: its write-ahead log holds acknowledged work."
        if lacks_room(trouble)
        else "Prune again when the store can be written."
    )
    return Refused("stalled", f"cannot prune: {trouble}\n{advice}")
