"""Edits modules of the runtime as they are imported, in every process that has PLANTED_BUG set."""

import json
import os
import sys
from importlib.machinery import PathFinder, SourceFileLoader

BUGS = json.loads(os.environ["PLANTED_BUG"])


class Loader(SourceFileLoader):
    def get_code(self, fullname):
        """Bypasses the bytecode cache both ways, so the bug never reaches the disk."""
        source = self.get_source(fullname)
        for module, right, wrong in BUGS:
            if module == fullname:
                source = source.replace(right, wrong)
        return compile(source, self.path, "exec")


class Finder:
    @staticmethod
    def find_spec(name, path=None, target=None):
        if all(name != module for module, _, _ in BUGS):
            return None
        spec = PathFinder.find_spec(name, path)
        spec.loader = Loader(name, spec.origin)
        return spec


sys.meta_path.insert(0, Finder)
