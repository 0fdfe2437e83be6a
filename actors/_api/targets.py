"""Where an actor's code lives: finding that out in a client, and loading it in a spawner."""

from __future__ import annotations

import ast
import importlib
import importlib.machinery
import importlib.util
import os
import re
import sys
from collections.abc import Callable
from contextvars import ContextVar
from types import ModuleType
from typing import TYPE_CHECKING, Any

from actors._common.errors import UsageError
from actors._common.text import check_name, suggest
from actors._journal.core.events import App, Code

if TYPE_CHECKING:
    from actors._api.actor import Actor

loading = False
"""True while a spawner imports an app, which must not start runs then."""

_loaded: tuple[App, ModuleType] | None = None

home_of: ContextVar[Callable[[Actor[Any]], ModuleType]] = ContextVar("home_of")
"""In a simulation: a loaded module that holds the actor, which then need not be importable."""

warm_ups: list[Callable[[], object]] = []
"""What a spawner calls after the import, so that its children share the work."""


def parse_target(target: str, cwd: str | None = None) -> Code:
    """One with no colon is a name that a daemon serves."""
    place, colon, attribute = target.rpartition(":")
    if not colon and target and not _is_file(target):
        return Code.named(check_name("an actor's name", target))
    if not place or not attribute.isidentifier():
        raise UsageError(
            f"a target is file.py:name, package.module:name or a served actor's name, not {target!r}"
        )
    return Code(parse_app(place, cwd), attribute)


def parse_app(place: str, cwd: str | None = None) -> App:
    cwd = cwd or os.getcwd()
    if not _is_file(place):
        if ":" in place or not place:
            raise UsageError(f"an app is file.py or package.module, not {place!r}")
        return _app(cwd, module=place, first=cwd)
    file = os.path.normpath(os.path.join(cwd, os.path.expanduser(place)))
    if not os.path.isfile(file):
        raise UsageError(f"no such file: {place}")
    return _app(cwd, file=file, first=os.path.dirname(file))


def _is_file(place: str) -> bool:
    return place.endswith(".py") or os.sep in place


def file_of(app: App) -> str:
    """Where an app's module is, as far as that can be told with no import; or else ""."""
    if app.file:
        return app.file
    places = (os.path.join(entry, *app.module.split(".")) for entry in app.path)
    files = (place + end for place in places for end in (f"{os.sep}__init__.py", ".py"))
    return next(filter(os.path.isfile, files), "")


def same_module(one: App, other: App) -> bool:
    """Whether two apps' modules have one name. That of a file is only its last part."""
    if one.module and other.module:
        return one.module == other.module
    return _last_part(one) == _last_part(other)


def _last_part(app: App) -> str:
    stem = os.path.splitext(app.file)[0].removesuffix(f"{os.sep}__init__")
    return app.module.rpartition(".")[2] or os.path.basename(stem)


def beside(parent: Code, name: str, child: Code) -> Code:
    """A child's code as it is stored. If its parent is served, that holds no path either."""
    if not parent.name or child.name:
        return child
    if child.app == parent.app:
        return Code.named(name)
    module = child.app.module or _last_part(child.app)
    return Code.named(parent.name, f"{module}:{child.attribute}")


def locate(actor: Actor[Any]) -> tuple[str, Code]:
    """An actor's identity, and what another process needs to import it."""
    if find_home := home_of.get(None):
        home = find_home(actor)
        name = attribute_of(actor, home) or ""
        return actor._name or name, Code(App("", (), "", home.__name__), name)
    if _loaded and (attribute := attribute_of(actor, _loaded[1])):
        return actor._name or attribute, Code(_loaded[0], attribute)  # So it shares the spawner.
    module = sys.modules.get(actor.__module__)
    attribute = attribute_of(actor, module)
    if attribute is None and (attribute := attribute_of(actor, sys.modules["__main__"])):
        module = sys.modules["__main__"]
    file = getattr(module, "__file__", None)
    if module is None or attribute is None or not file or not os.path.isfile(file):
        raise UsageError(
            f"actor {getattr(actor, '__name__', '')} runs in its own process, which must be able "
            "to import it: bind it to a name at the top level of a .py file"
        )
    name = module.__spec__.name if module.__spec__ else ""
    app = _app(
        _loaded[0].cwd if _loaded else os.getcwd(),
        module="" if name == "__main__" else name,
        file=os.path.abspath(file),
    )
    return actor._name or attribute, Code(app, attribute)


def spelling(actor: Actor[Any]) -> str:
    """As module:name, for another attempt of this run to find it by; "" if it has none."""
    find_home = home_of.get(None)
    first = find_home(actor) if find_home else _loaded and _loaded[1]
    for module in (first, sys.modules.get(actor.__module__)):
        if module and (attribute := attribute_of(actor, module)):
            return f"{module.__name__}:{attribute}"
    return ""


def attribute_of(actor: Actor[Any], module: ModuleType | None) -> str | None:
    names = getattr(module, "__dict__", {})
    own = getattr(actor, "__name__", "")
    if names.get(own) is actor:
        return own
    return next((name for name, value in list(names.items()) if value is actor), None)


def _app(cwd: str, module: str = "", file: str = "", first: str = "") -> App:
    path = dict.fromkeys(os.path.abspath(entry) for entry in [first] * bool(first) + sys.path)
    return App(sys.executable, tuple(path), cwd, module, file)


def load(app: App) -> ModuleType:
    global loading, _loaded
    loading = True
    try:
        by_name = app.module and (not app.file or _importable(app.module))
        _loaded = app, importlib.import_module(app.module) if by_name else load_file(app.file)
        return _loaded[1]
    finally:
        loading = False


def _importable(module: str) -> bool:
    try:
        return importlib.util.find_spec(module) is not None
    except ImportError:
        return False


def load_file(file: str) -> ModuleType:
    """As a script is loaded, unless it has a relative import and so must be in its package."""
    root = os.path.dirname(file)
    for _ in range(levels := _relative_levels(file)):
        root = os.path.dirname(root)
    while root != os.path.dirname(root) and os.path.isfile(os.path.join(root, "__init__.py")):
        root = os.path.dirname(root)
    if levels:
        return _load_in_package(file, root)
    if root not in sys.path:
        sys.path.append(root)  # So that it can import its own package by name.
    name = os.path.splitext(os.path.basename(file))[0]
    if name in sys.modules or name in sys.stdlib_module_names or not name.isidentifier():
        name = "_perdure_app"
    loader = importlib.machinery.SourceFileLoader(name, file)
    spec = importlib.util.spec_from_file_location(name, file, loader=loader)
    if spec is None:
        raise ImportError(f"cannot load {file}")
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    loader.exec_module(module)
    return module


def _relative_levels(file: str) -> int:
    """How many dots the deepest relative import in a file has."""
    with open(file, "rb") as stream:
        source = stream.read()
    if not re.search(rb"\bfrom\s*\.", source):
        return 0
    nodes = ast.walk(ast.parse(source, file))
    return max((node.level for node in nodes if isinstance(node, ast.ImportFrom)), default=0)


def _load_in_package(file: str, root: str) -> ModuleType:
    parts = os.path.splitext(os.path.relpath(file, root))[0].split(os.sep)
    name = ".".join(parts).removesuffix(".__init__")
    sys.path.insert(0, root)
    spec = importlib.util.find_spec(parts[0])
    if not spec or os.path.join(root, parts[0]) not in (spec.submodule_search_locations or ()):
        raise ImportError(f"it has a relative import, but {parts[0]!r} does not name its package")
    return importlib.import_module(name)


def find(module: ModuleType, attribute: str) -> tuple[str, Actor[Any]]:
    """The actor that a target names, and its identity."""
    from actors._api.actor import Actor

    elsewhere, _, attribute = attribute.rpartition(":")  # As ``beside`` spells it.
    if elsewhere:
        try:
            module = importlib.import_module(elsewhere)
        except Exception as error:
            raise UsageError(f"{elsewhere} cannot be imported: {error!r}") from None
    found = getattr(module, attribute, None)
    if isinstance(found, Actor):
        return found._name or attribute_of(found, module) or attribute, found
    where = getattr(module, "__file__", module.__name__)
    if found is not None:
        raise UsageError(f"{attribute} in {where} is not an actor; mark it with @actor")
    names = [name for name, value in vars(module).items() if isinstance(value, Actor)]
    hint = suggest(attribute, names) or f"; it has: {', '.join(names) or 'none'}"
    raise UsageError(f"{where} has no actor named {attribute!r}{hint}")


def actors_in(module: ModuleType) -> dict[str, tuple[str, Actor[Any]]]:
    """What ``find`` gives for each attribute that is an actor."""
    from actors._api.actor import Actor

    names = [name for name, value in list(vars(module).items()) if issubclass(type(value), Actor)]
    return {attribute: find(module, attribute) for attribute in names}
