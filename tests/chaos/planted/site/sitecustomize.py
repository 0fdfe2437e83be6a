"""Edits one module of the runtime as it is imported, in every process that has PLANTED_BUG set."""

import json
import os
import sys
from importlib.machinery import PathFinder, SourceFileLoader

MODULE, RIGHT, WRONG = json.loads(os.environ["PLANTED_BUG"])


class Loader(SourceFileLoader):
    def get_code(self, fullname):
        """Bypasses the bytecode cache both ways, so the bug never reaches the disk."""
        return compile(self.get_source(fullname).replace(RIGHT, WRONG), self.path, "exec")


class Finder:
    @staticmethod
    def find_spec(name, path=None, target=None):
        if name != MODULE:
            return None
        spec = PathFinder.find_spec(name, path)
        spec.loader = Loader(name, spec.origin)
        return spec


sys.meta_path.insert(0, Finder)
