"""One table of a configuration, read key by key. Every error names its key.

This checker is written by hand, and not as a msgspec or pydantic model, because its messages are
its product. Each gives the key's whole path, what was expected and what was found, and suggests a
spelling, in the same words for TOML and for Python. A model would also need custom code for most
keys: a child's kind depends on which keys it has, paths depend on the file's folder, and names and
queues are checked against one another.
"""

from __future__ import annotations

import contextlib
import datetime as dt
import os
import reprlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from actors._common.errors import UsageError
from actors._common.text import check_name, inert, suggest
from actors._common.units import parse_duration

_MOST = 10**9


class ConfigTable:
    def __init__(self, values: object, where: str, folder: str) -> None:
        if not isinstance(values, Mapping):
            raise UsageError(f"{where}: expected a table, and found {reprlib.repr(values)}")
        self.where = where
        self.folder = folder
        self.values = {key: value for key, value in values.items() if value is not None}

    def name_of(self, key: object) -> str:
        return inert(f"{self.where}.{key}" if self.where else str(key))

    def allow(self, keys: Sequence[str]) -> None:
        for key in self.values:
            if key not in keys:
                hint = suggest(str(key).lower(), list(keys)) or f"; it takes {', '.join(keys)}"
                raise UsageError(f"{self.name_of(key)}: unknown key{hint}")

    @contextlib.contextmanager
    def blame(self, key: str) -> Iterator[None]:
        try:
            yield
        except UsageError as error:
            raise UsageError(f"{self.name_of(key)}: {error}") from None

    def wrong(self, key: str, expected: str, hint: str = "") -> UsageError:
        found = reprlib.repr(self.values[key]) if key in self.values else "nothing"
        return UsageError(f"{self.name_of(key)}: expected {expected}, and found {found}{hint}")

    def table(self, key: str) -> ConfigTable:
        return ConfigTable(self.values.get(key, {}), self.name_of(key), self.folder)

    def text(self, key: str, default: str | None = None) -> str:
        value = self.values.get(key, default)
        if not isinstance(value, str) or "\0" in value:
            raise self.wrong(key, "a string")
        return value

    def texts(self, key: str) -> tuple[str, ...]:
        values = self.values.get(key, [])
        if not isinstance(values, list) or not all(
            isinstance(x, str) and "\0" not in x for x in values
        ):
            raise self.wrong(key, "a list of strings")
        return tuple(values)

    def flag(self, key: str) -> bool:
        if not isinstance(value := self.values.get(key, False), bool):
            raise self.wrong(key, "true or false")
        return value

    def name(self, key: str, default: str | None = None) -> str:
        value = self.text(key, default)
        with self.blame(key):
            return check_name("it", value) if key in self.values else value

    def path(self, key: str, default: str | None = None) -> str:
        return os.path.abspath(
            os.path.join(self.folder, os.path.expanduser(self.text(key, default)))
        )

    def choice(self, key: str, choices: Sequence[str]) -> Any:
        """The first choice is the default."""
        if (value := self.values.get(key, choices[0])) not in choices:
            hint = suggest(str(value).lower(), list(choices))
            raise self.wrong(key, f"one of {', '.join(choices)}", hint)
        return value

    def count(self, key: str, default: int = 0, *, least: int = 1, most: int = _MOST) -> int:
        value = self.values.get(key, default)
        if key in self.values and (type(value) is not int or not least <= value <= most):
            raise self.wrong(key, f"a whole number from {least} to {most:,}")
        return int(value)

    def seconds(self, key: str, default: object = None, *, zero: bool = True) -> float:
        if (value := self.values.get(key, default)) is None:
            return 0.0
        if isinstance(value, dt.timedelta):
            value = value.total_seconds()
        elif isinstance(value, str):
            with self.blame(key):
                value = parse_duration(value)
        if type(value) not in (int, float) or not 0 <= value <= _MOST or not (value or zero):
            raise self.wrong(key, f'a time{"" if zero else " above zero"}, such as 30 or "15m"')
        return float(value)
