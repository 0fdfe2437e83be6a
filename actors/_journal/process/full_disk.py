"""What to say of a prune that cannot write."""

from __future__ import annotations

from actors._journal.core.rules import Refused


def cannot_prune(trouble: str, *, disk_full: bool) -> Refused:
    advice = (
        "A prune must record what it removes before it can free anything. Free some room on the "
        "store's disk (start with 20 MiB) and prune again. Do not delete any "
        "of the store's own files: its write-ahead log holds acknowledged work."
        if disk_full
        else "Prune again when the store can be written."
    )
    return Refused("stalled", f"cannot prune: {trouble}\n{advice}")
