"""Every public name explains itself in help(), and the two clients stay alike."""

import importlib
import inspect

import pytest

from supervisor.api import AsyncClient, Client

MODULES = [
    "actors",
    "actors.agent",
    "actors.research",
    "supervisor.api",
    "supervisor.tree",
    "chaos",
    "chaos.mock",
]


def members(cls):
    """The public methods and properties that Perdure gives a class, inherited ones included."""
    return {
        name: getattr(cls, name)
        for base in cls.__mro__
        if base.__module__.partition(".")[0] in ("actors", "supervisor", "chaos")
        for name, member in vars(base).items()
        if not name.startswith("_")
        and (
            inspect.isfunction(member) or isinstance(member, property | classmethod | staticmethod)
        )
    }


def is_documented(name, thing):
    """A docstring of its class, or the signature that a dataclass makes up, does not count."""
    text = thing.__doc__
    return bool(text) and text != type(thing).__doc__ and not text.startswith(f"{name}(")


@pytest.mark.parametrize("module_name", MODULES)
def test_every_public_name_has_a_docstring(module_name):
    module = importlib.import_module(module_name)
    things = {name: getattr(module, name) for name in module.__all__}
    for name, thing in list(things.items()):
        if inspect.isclass(thing):
            things |= {f"{name}.{each}": member for each, member in members(thing).items()}
    things[module_name] = module
    assert [name for name, thing in things.items() if not is_documented(name, thing)] == []


def test_the_async_client_has_the_methods_and_signatures_of_the_blocking_one():
    blocking = {name: inspect.signature(method) for name, method in members(Client).items()}
    blocking["aclose"] = blocking.pop("close")
    for name in ("follow", "stream"):
        annotation = f"Async{blocking[name].return_annotation}"
        blocking[name] = blocking[name].replace(return_annotation=annotation)
    awaited = {name: inspect.signature(method) for name, method in members(AsyncClient).items()}
    assert awaited == blocking
    assert inspect.signature(AsyncClient) == inspect.signature(Client)
