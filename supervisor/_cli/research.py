"""`perdure research`: start or resume the built-in research agent, and print its report."""

from __future__ import annotations

import os
from argparse import Namespace
from typing import TYPE_CHECKING, Any

import msgspec

from actors._common.errors import UsageError
from actors._journal.stores import address
from actors.research import _agent, _sources, _tools
from supervisor._cli import io
from supervisor._cli.run import attend
from supervisor._client.internal import InternalClient
from supervisor._client.progress import ProgressDisplay

if TYPE_CHECKING:
    from actors._api.actor import Actor

_SETTINGS = ("topic", "source", "allow_private")
_BUDGET_FLAGS = ("max_tokens", "max_cost_usd")
_PROVIDER_FLAGS = ("provider", "context_window")  # In the input only if they were given.
_INPUTS = {"research": _SETTINGS, "research_with_model": (*_SETTINGS, "model", *_BUDGET_FLAGS)}


def research(arguments: Namespace) -> None:
    _tools.pause_s()  # A bad value is a usage error now, rather than a failed run later.
    id, result, shown = (_start if arguments.resume is None else _resume)(
        arguments, _store(arguments)
    )
    result = msgspec.to_builtins(result)
    report, summary = _describe(result)
    ending = f"Completed {summary} (run {id})."
    if arguments.json:
        io.print_json(result)
        io.say(ending)
    else:
        io.print_result(f"{report}\n\n{ending}", as_json=False, shown=shown)


def _describe(result: dict[str, Any]) -> tuple[str, str]:
    """The report, and what it took."""
    if "findings" in result:
        count = len(result["findings"])
        return result["report"], f"{len(_agent.PHASES)} iterations with {count} findings"
    usage = result["usage"]
    cost = "" if usage["cost_usd"] is None else f" and ${usage['cost_usd']:.2f}"
    return result["output"], f"with {usage['tokens']:,} tokens{cost}"


def _store(arguments: Namespace) -> str:
    """Work that is paid for goes to a file, and `--resume` looks for it there."""
    named = arguments.store if arguments.store is not None else os.environ.get("PERDURE_STORE")
    if named:
        return named
    if arguments.resume is None:
        return "memory" if arguments.model is None else address.DEFAULT
    return address.DEFAULT if os.path.exists(address.DEFAULT) else "memory"


def _start(arguments: Namespace, store: str) -> tuple[str, Any, str]:
    topic = _agent.DEFAULT_TOPIC if arguments.topic is None else arguments.topic
    _tools.check_topic(topic)
    source = _sources.locate("python" if arguments.source is None else arguments.source)
    input = {"topic": topic, "source": source.name, "allow_private": arguments.allow_private}
    id = f"research-{os.urandom(6).hex()}"
    if arguments.model is not None:
        input |= _model_input(arguments, store)
    elif _given(arguments, _BUDGET_FLAGS):
        raise UsageError("--max-tokens and --max-cost-usd cap a model's usage; give --model too")
    elif _given(arguments, _PROVIDER_FLAGS):
        raise UsageError("--provider and --context-window describe a model; give --model too")
    elif address.parse(store) is None:
        io.say("using the memory store, which ends with this command; to resume, give --store FILE")

    def call(progress: ProgressDisplay) -> Any:
        def on_start(id: str) -> None:
            if arguments.idfile:
                io.write_id(arguments.idfile, id)
            progress.say(f"run {id}")

        return client.run_announced(_actor_for(input), input, id, on_start)

    with InternalClient(store, arguments.user, execute=not arguments.no_execute) as client:
        return id, *attend(client, call)


def _model_input(arguments: Namespace, store: str) -> dict[str, Any]:
    """The budget is part of the input, so that new prices or defaults cannot change an old run."""
    if address.parse(store) is None:
        raise UsageError(
            "with --model, the memory store would lose paid work in a crash;"
            f" give --store FILE, or name no store to use {address.DEFAULT}"
        )
    from actors.research import _claude

    where = _given(arguments, _PROVIDER_FLAGS)
    budget = _claude.choose_budget(arguments.model, **where, **_given(arguments, _BUDGET_FLAGS))
    dollars = budget.max_cost_usd
    cost = "; the model has no known price" if dollars is None else f" and ${dollars:g}"
    io.say(f"budget: {budget.max_tokens:,} tokens{cost}")
    return {
        "model": arguments.model,
        "max_tokens": budget.max_tokens,
        "max_cost_usd": dollars,
        **where,
    }


def _resume(arguments: Namespace, store: str) -> tuple[str, Any, str]:
    id = arguments.resume
    if address.parse(store) is None:
        raise UsageError(
            f"cannot resume {id!r} from the memory store, which ends with its command;"
            " give the --store that the run was started with"
        )
    with InternalClient(store, arguments.user, execute=not arguments.no_execute) as client:
        run = client.show(id)
        input = run["input"]
        if run["actor"] not in _INPUTS or not input.keys() - _PROVIDER_FLAGS <= set(
            _INPUTS[run["actor"]]
        ):
            raise UsageError(f"run {id!r} is not a research run; use 'perdure resume {id}'")
        budget = _given(arguments, _BUDGET_FLAGS) if "model" in input else {}
        for name in (*_SETTINGS, "model", *_PROVIDER_FLAGS, *_BUDGET_FLAGS):
            if name not in budget and getattr(arguments, name) not in (
                None,
                False,
                input.get(name),
            ):
                flag = "--" + name.replace("_", "-")
                io.say(f"ignoring {flag}: a resumed run keeps what it was started with")
        if arguments.idfile:
            io.write_id(arguments.idfile, id)
        target = _actor_for(input) if _is_portable(run["actor"], input) else None
        return id, *attend(client, lambda _: client.resume(id, target=target, **budget))


def _actor_for(input: dict[str, Any]) -> Actor[Any]:
    if "model" not in input:
        return _agent.research
    from actors.research import _claude  # Only a run with a model pays for this import.

    return _claude.research_with_model


def _is_portable(actor: str, input: dict[str, Any]) -> bool:
    """Whether the run can go on from the current directory, even if its first one is gone.

    That holds for a run that this command started, whose input is complete and has no relative path.
    """
    if input.keys() - _PROVIDER_FLAGS != set(_INPUTS[actor]):
        return False
    return _sources.identify(input["source"]).kind != "folder" or os.path.isabs(input["source"])


def _given(arguments: Namespace, flags: tuple[str, ...]) -> dict[str, Any]:
    return {name: value for name in flags if (value := getattr(arguments, name)) is not None}
