"""``perdure fork`` and ``perdure retry``: start a new run from an old one's past."""

from __future__ import annotations

from argparse import Namespace

from supervisor._cli import io
from supervisor._cli.operator import say_if_only_recorded
from supervisor._client.fork import sharing_warning
from supervisor._client.internal import InternalClient
from supervisor._client.retry import if_changed, place_of
from supervisor._views.repeats import MOST_REPEATS
from supervisor._views.results import RepeatedEffect

_SHOWN = 20


def fork(arguments: Namespace) -> None:
    with InternalClient.of(arguments) as client:
        made = client.fork_quietly(arguments.id, arguments.at, arguments.new_id, arguments.target)
        warn("the fork", made["repeats"])
        if warning := sharing_warning(made):
            io.say(f"warning: {warning}")
        say_if_only_recorded(client, made["id"], "forked")
    io.print_result(made if arguments.json else made["id"], arguments.json)


def retry(arguments: Namespace) -> None:
    with InternalClient.of(arguments) as client:
        made = client.retry_quietly(arguments.id)
        warn(f"run {made['id']!r}", made["repeats"])
        say_if_only_recorded(client, made["id"], "retried")
    io.print_result(made if arguments.json else made["id"], arguments.json)


def warn(who: str, repeats: list[RepeatedEffect]) -> None:
    if text := if_changed(repeats):
        io.say(f"warning: {text}")
    if repeats := [call for call in repeats if "if_changed" not in call]:
        io.say(f"warning: if it takes the same path, {who} will repeat these at-most-once effects:")
    for call in repeats[:_SHOWN]:
        io.say(f"  {call['name']} ({place_of(call)}) with {io.brief(call['arguments'], 200)}")
    if len(repeats) > _SHOWN:
        at_least = "at least " * (len(repeats) == MOST_REPEATS)
        io.say(f"  and {at_least}{len(repeats) - _SHOWN} more, which --json lists")
