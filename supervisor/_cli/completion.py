"""Shell completion of commands, flags, statuses and run ids."""

from __future__ import annotations

import contextlib
import typing
from argparse import Action, ArgumentParser, Namespace
from typing import Any

import argcomplete

from actors._common.errors import PerdureError

_IDS = 200


def script(arguments: Namespace) -> None:
    print(argcomplete.shellcode(["perdure"], shell=arguments.shell))


def complete(parser: ArgumentParser) -> None:
    """Answers the shell, and exits."""
    files: Any = argcomplete.completers.FilesCompleter()

    def values(prefix: str, action: Action, parsed_args: Namespace, **_: object) -> list[str]:
        if action.dest == "id" and not action.option_strings:
            return _ids(prefix, parsed_args)
        if action.dest == "status":
            from actors._journal.core.events import Status

            return list(typing.get_args(Status))
        return list(files(prefix=prefix))

    argcomplete.autocomplete(parser, default_completer=typing.cast(Any, values))


def _ids(prefix: str, given: Namespace) -> list[str]:
    from actors._journal.stores import address
    from supervisor._views.reader import Reader

    with contextlib.suppress(PerdureError):
        if (place := address.parse(getattr(given, "store", None))) and place.exists():
            with Reader(place, "").reading() as store:
                return store.ids(getattr(given, "user", None) or "", prefix, _IDS)
    return []
