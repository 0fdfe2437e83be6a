"""The actors that some apps hold, and the code that each run would get from them."""

from __future__ import annotations

import os
from typing import NamedTuple

from msgspec.structs import replace

from actors._api import targets
from actors._common.errors import UsageError
from actors._journal.core.events import App, Code, Run
from actors._journal.core.served import ServedActor
from actors._protocol.messages import Listed


class Catalog(NamedTuple):
    actors: dict[str, ServedActor]
    versions: dict[str, str]  # By the actor's name.
    files: list[str]

    @classmethod
    def of(cls, listings: dict[App, Listed]) -> Catalog:
        catalog, homes = cls({}, {}, []), dict[str, str]()
        for app, listed in listings.items():
            if not listed.actors:
                raise UsageError(f"{listed.file} has no actor; mark one with @actor")
            catalog.files.extend({listed.file, os.path.realpath(listed.file)})
            for actor in listed.actors:
                name, code = actor.name, Code(app, actor.attribute, actor.name)
                if homes.setdefault(name, actor.home) != actor.home:
                    raise UsageError(
                        f"two served actors have the name {name!r}: {catalog.actors[name].code} "
                        f"and {code}; give one another with @actor(name=...)"
                    )
                catalog.actors.setdefault(name, ServedActor(code, actor.schema))
                catalog.versions.setdefault(name, listed.version)
        return catalog

    def code_named(self, named: Code) -> Code | None:
        if (served := self.actors.get(named.name)) is None:
            return None
        return replace(served.code, attribute=named.attribute or served.code.attribute)

    def code_like(self, run: Run) -> Code | None:
        """For a run that came by path, the served actor of the same name and module."""
        served = self.actors.get(run.actor)
        return (
            served.code if served and targets.same_module(served.code.app, run.code.app) else None
        )
