"""`perdure research`: start or resume the built-in research agent, and print its report."""

from __future__ import annotations

import os
from argparse import Namespace
from typing import Any

import msgspec

from actors._errors import UsageError
from actors.research import _agent, _sources, _tools
from supervisor._cli import io
from supervisor._cli.progress import Progress
from supervisor._cli.running import attend
from supervisor._client.client import Client
from supervisor._client.verbs import Verb


def research(arguments: Namespace) -> None:
    _tools.pause_s()  # A bad value is a usage error now, rather than a failed run later.
    store = arguments.store if arguments.store is not None else os.environ.get("PERDURE_STORE")
    store = store or "memory"
    id, result = (_start if arguments.resume is None else _resume)(arguments, store)
    result = msgspec.to_builtins(result)
    ending = (
        f"Completed {len(_agent.PHASES)} iterations with {len(result['findings'])} findings"
        f" (run {id})."
    )
    if arguments.json:
        io.print_json(result)
        io.say(ending)
    else:
        io.print_result(f"{result['report']}\n\n{ending}", as_json=False)


def _start(arguments: Namespace, store: str) -> tuple[str, Any]:
    topic = _agent.DEFAULT_TOPIC if arguments.topic is None else arguments.topic
    _tools.check_topic(topic)
    source = _sources.locate("python" if arguments.source is None else arguments.source)
    input = {"topic": topic, "source": source.name, "allow_private": arguments.allow_private}
    id = f"research-{os.urandom(6).hex()}"
    if store == "memory":
        io.say("using the memory store, which ends with this command; to resume, give --store FILE")

    def verb(progress: Progress) -> Verb[Any]:
        def on_start(id: str) -> None:
            if arguments.idfile:
                io.write_id(arguments.idfile, id)
            progress.say(f"run {id}")

        return client._verbs.run(_agent.research, input, id, on_start)

    with Client(store, arguments.user) as client:
        return id, attend(client, verb)


def _resume(arguments: Namespace, store: str) -> tuple[str, Any]:
    id = arguments.resume
    if store == "memory":
        raise UsageError(
            f"cannot resume {id!r} from the memory store, which ends with its command;"
            " give the --store that the run was started with"
        )
    with Client(store, arguments.user) as client:
        run = client.show(id)
        if run["actor"] != "research" or not set(run["input"]) <= set(_given(arguments)):
            raise UsageError(f"run {id!r} is not a research run; use 'perdure resume {id}'")
        for name, value in _given(arguments).items():
            if value and value != run["input"].get(name):
                flag = "--" + name.replace("_", "-")
                io.say(f"ignoring {flag}: a resumed run keeps what it was started with")
        if arguments.idfile:
            io.write_id(arguments.idfile, id)
        target = _agent.research if _is_portable(run["input"]) else None
        return id, attend(client, lambda _: client._verbs.resume(id, target))


def _is_portable(input: dict[str, Any]) -> bool:
    """A run that this command started can go on from here, even if its first directory is gone."""
    if input.keys() != {"topic", "source", "allow_private"}:
        return False
    return _sources.identify(input["source"]).kind != "folder" or os.path.isabs(input["source"])


def _given(arguments: Namespace) -> dict[str, Any]:
    return {name: getattr(arguments, name) for name in ("topic", "source", "allow_private")}
