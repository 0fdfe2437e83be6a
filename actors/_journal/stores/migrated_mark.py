"""The mark on a store that has been migrated. Were it served again, its runs would run twice.

The source is marked just before the destination commits, and again just after. A kill between the
two may leave the runs in either place, but never lets both be served, and the same migration can
then be run again.
"""

from __future__ import annotations

import os

import msgspec

from actors._common.errors import StoreError
from actors._journal.stores.store import Store

OVERRIDE = "PERDURE_USE_MIGRATED"
KEY = "migrated"  # In the table of marks.


class _Mark(msgspec.Struct):
    destination: str
    finished: bool


def overridden() -> bool:
    return os.environ.get(OVERRIDE) == "1"


def retire(store: Store, destination: str, *, finished: bool) -> None:
    store.set_mark(KEY, msgspec.json.encode(_Mark(_printable(destination), finished)).decode())


def clear(store: Store) -> None:
    store.execute("DELETE FROM marks WHERE key = ?", (KEY,))


def check(store: Store, name: str, *, moving_to: str = "", overridable: bool = True) -> bool:
    """Whether the store is marked. Unless that is overridden, only the migration that was cut off
    on its way to ``moving_to`` may use one that is."""
    if not (text := store.mark(KEY)):
        return False
    mark = msgspec.json.decode(text, type=_Mark)
    resuming = not mark.finished and mark.destination == _printable(moving_to)
    if resuming or (overridable and overridden()):
        return True
    if mark.finished:
        what = f"was migrated to {mark.destination}, and its runs would run twice; use that store"
    else:
        what = (
            f"was being migrated to {mark.destination}; if that store holds the runs, use it, "
            "and if not, run the same 'perdure migrate' again"
        )
    raise StoreError(f"{name} {what}. To use this one all the same, set {OVERRIDE}=1")


def _printable(path: str) -> str:
    return path.encode(errors="backslashreplace").decode()
