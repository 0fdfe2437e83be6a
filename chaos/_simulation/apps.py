"""Where a simulation finds actors: in the modules that this process has loaded."""

from __future__ import annotations

import importlib
import os
import sys
from collections import ChainMap
from types import ModuleType
from typing import Any

from actors._api import targets
from actors._api.actor import Actor
from actors._common.failure import describe
from actors._journal.core.events import App
from supervisor._runs.services import Unloadable


class Apps:
    """An actor is looked up anew for each attempt, so rebinding its name is a deploy."""

    def __init__(self) -> None:
        self._made: dict[Actor[Any], ModuleType] = {}
        self._homes: dict[str, ModuleType] = {}  # The same modules, by name.
        self.modules = ChainMap(self._homes, sys.modules)
        self._files: dict[str, ModuleType] = {}

    def home_of(self, actor: Actor[Any]) -> ModuleType:
        """The module that binds an actor. One that none binds, as in a test, is given its own."""
        module = sys.modules.get(actor.__module__)
        if actor not in self._made and module and targets.attribute_of(actor, module):
            return module
        if actor not in self._made:
            home = self._made[actor] = ModuleType(f"_simulated_{len(self._made) + 1}")
            setattr(home, getattr(actor, "__name__", "actor"), actor)
            self._homes[home.__name__] = home
        return self._made[actor]

    def load(self, app: App) -> ModuleType:
        if app.module in self._homes:
            return self._homes[app.module]
        try:
            return importlib.import_module(app.module) if app.module else self._load_file(app.file)
        except Exception as error:
            failure = describe(error)
            raise Unloadable(
                f"importing {app.module or app.file} raised {failure}\n{failure.traceback}"
            ) from None

    def _load_file(self, file: str) -> ModuleType:
        """The module that the test has imported, if it has, since its tools may have stand-ins."""
        if file not in self._files:
            loaded = (
                m for m in list(sys.modules.values()) if m and vars(m).get("__file__") == file
            )
            if (module := next(loaded, None)) is None:
                sys.path.insert(0, folder := os.path.dirname(file))
                try:
                    module = targets.load_file(file)
                finally:
                    sys.path.remove(folder)
            self._files[file] = module
        return self._files[file]
