"""Which runs a list is of, and that as SQL."""

from __future__ import annotations

import re
from typing import NamedTuple

from actors._journal.core.events import Run

_LETTERS = 12  # Beyond ASCII, a search ignores the case of so many. SQLite bounds how calls nest.


class Filter(NamedTuple):
    statuses: tuple[str, ...] = ()
    actors: tuple[str, ...] = ()
    created_after: float | None = None
    created_before: float | None = None
    parent: str = ""  # An id, which a reader turns into ``children_of``.
    children_of: tuple[Run, int] | None = None  # With a number that none of them is above.
    search: str = ""  # A part of the id, in any case.

    def as_sql(self, user: str | None) -> tuple[str, list[object]]:
        """All but the statuses."""
        terms: list[tuple[str, list[object]]] = [
            (
                "tenant || '' = ?",
                [user],
            ),  # Spelled so that its index is not used, which would sort.
            ("created >= ?", [self.created_after]),
            ("created < ?", [self.created_before]),
            (f"actor IN ({', '.join('?' * len(self.actors))})", [*self.actors] or [None]),
        ]
        if self.children_of:
            parent, last = self.children_of
            lineage = ",".join(map(str, (*parent.ancestors, parent.number)))
            pattern = f'%"ancestors":[{lineage}],"parent":%'
            terms.append(
                ("number > ? AND number <= ? AND state LIKE ?", [parent.number, last, pattern])
            )
        if self.search:
            terms.append(_containing(self.search.lower()))
        given = [(sql, values) for sql, values in terms if None not in values]
        where = " AND ".join(sql for sql, _ in given) or "1 = 1"
        return where, [value for _, values in given for value in values]


ANY = Filter()


def _containing(text: str) -> tuple[str, list[object]]:
    """Both engines lower only ASCII letters."""
    letters = [x for x in dict.fromkeys(text) if not x.isascii() and x.upper() != x][:_LETTERS]
    lowered = "replace(" * len(letters) + "lower(id)" + ", ?, ?)" * len(letters)
    pattern = "%" + re.sub("[%_!]", r"!\g<0>", text) + "%"
    return f"{lowered} LIKE ? ESCAPE '!'", [*(y for x in letters for y in (x.upper(), x)), pattern]
