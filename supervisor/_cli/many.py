"""``resume``, ``cancel`` and ``retry``, of one run or of all that the filters of ``list`` choose."""

from __future__ import annotations

import contextlib
import itertools
from argparse import Namespace
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any

from actors._common.errors import UsageError
from actors._common.text import inert
from actors._common.units import CAPS
from actors._journal.core.events import Run
from actors._journal.stores.filter import ANY
from supervisor._cli import fork, io, operator
from supervisor._cli import run as waiting
from supervisor._cli.list_runs import chosen_by
from supervisor._client.internal import InternalClient
from supervisor._views import explain, repeats
from supervisor._views.reader import Reader

_UNFINISHED = ("queued", "running", "waiting", "parked")
# By command, the statuses that it can act on, and those that it takes if none is named.
_STATUSES = {
    "resume": (_UNFINISHED, _UNFINISHED),
    "cancel": (_UNFINISHED, _UNFINISHED),
    "retry": (("failed", "cancelled", "completed"), ("failed",)),
}
_EXIT_CODES = {"failed": 1, "parked": 3, "cancelled": 4}
_PAGE = 500

Row = dict[str, Any]


def resume(arguments: Namespace) -> int:
    if _is_of_one(arguments):
        waiting.resume(arguments)
        return 0
    budget = {name: getattr(arguments, name) for name in CAPS}

    def act(client: InternalClient, id: str) -> Row:
        client.resume(id, target=arguments.target, wait=False, **budget)
        return {}

    with _Many(arguments, "resume") as many:
        many.leave_out_those_capped_by_others(budget)
        many.apply(act)
        if arguments.no_wait:
            many.say_if_only_recorded()
        elif not arguments.dry_run:
            many.wait()
        return many.report()


def cancel(arguments: Namespace) -> int:
    if _is_of_one(arguments):
        operator.cancel(arguments)
        return 0

    def act(client: InternalClient, id: str) -> Row:
        client.cancel(id)
        return {}

    with _Many(arguments, "cancel") as many:
        many.apply(act)
        return many.report()


def retry(arguments: Namespace) -> int:
    if _is_of_one(arguments):
        fork.retry(arguments)
        return 0

    def act(client: InternalClient, id: str) -> Row:
        made = client.retry_quietly(id)
        fork.warn(f"run {made['id']!r}", made["repeats"])
        return {"retried_as": made["id"], "repeats": made["repeats"]}

    def rehearse(client: InternalClient, id: str) -> Row:
        fork.warn(f"a retry of {id!r}", repeated := repeats.effects_of_retry(client.reader, id))
        return {"repeats": repeated}

    with _Many(arguments, "retry") as many:
        if not arguments.id:
            many.runs = _worth_retrying(many.runs)
        many.apply(act, rehearse)
        many.say_if_only_recorded()
        return many.report()


def _is_of_one(arguments: Namespace) -> bool:
    has_filters = chosen_by(arguments) != ANY
    if arguments.id is None and not has_filters:
        raise UsageError("give a run's id, or a filter such as --status or --actor")
    if arguments.id is not None and (has_filters or arguments.all_users or arguments.limit):
        raise UsageError("give a run's id or filters, not both")
    return arguments.id is not None and not arguments.dry_run


def _worth_retrying(runs: list[Run]) -> list[Run]:
    """Not those that have been, and not those that the retry of an ancestor sees to."""
    fresh = [run for run in runs if not run.successor]
    fresh = [x for x in fresh if x.status != "completed" or (x.progress and x.progress[1])]
    numbers = {run.number for run in fresh}
    tops = [run for run in fresh if numbers.isdisjoint(run.ancestors)]
    if below := len(fresh) - len(tops):
        io.say(f"{below:,} more belong to these runs, whose retries take up what they need")
    return tops


class _Many(contextlib.ExitStack):
    """The runs are all chosen before any is touched, so a successor is never among them."""

    def __init__(self, arguments: Namespace, command: str) -> None:
        super().__init__()
        self._arguments, self._command = arguments, command
        self._clients: dict[str, InternalClient] = {}
        self._rows: list[Row] = []
        self._code = 0
        reader = self._client(arguments.user or "").reader
        self.runs = [*itertools.islice(self._newest_first(reader), arguments.limit)][::-1]

    def _client(self, user: str) -> InternalClient:
        if user not in self._clients:
            client = InternalClient.of(Namespace(**vars(self._arguments) | {"user": user}))
            self._clients[user] = self.enter_context(client)
        return self._clients[user]

    def _newest_first(self, reader: Reader) -> Iterator[Run]:
        arguments, (able, usual) = self._arguments, _STATUSES[self._command]
        if arguments.id is not None:
            with reader.reading_run(arguments.id) as (_, run):
                pass
            yield from [run] * (run.status in able)
            return
        where = chosen_by(arguments)
        for status in (each for each in where.statuses if each not in able):
            raise UsageError(
                f"{self._command} is for runs that are {', '.join(able)}, not {status}"
            )
        where = where._replace(statuses=where.statuses or usual)
        user, before = None if arguments.all_users else reader.user, 0
        while reader.address.exists():
            with reader.reading() as store:
                page, older = reader.page_of_runs(store, user, before, _PAGE, where)
            yield from (run for run, _ in page)
            if (before := older or 0) == 0:
                return

    def leave_out_those_capped_by_others(self, budget: dict[str, float | None]) -> None:
        """A new cap of their own would not free them, unless that ancestor is chosen too."""
        chosen, left = {(run.user, run.id) for run in self.runs}, set[int]()
        blocked = Counter[tuple[str, str, str]]()
        for run in self.runs:
            cap, owner = explain.cap_to_raise(run) or ("", run.id)
            if budget.get(cap) is not None and (run.user, owner) not in chosen:
                left.add(run.number)
                blocked[run.user, owner, cap] += 1
        for (user, owner, cap), count in blocked.items():
            flag = "--" + cap.replace("_", "-"), f"{budget[cap]:.15g}"
            how = explain.command_line(
                "resume", owner, user, self._client(user).reader.address, *flag
            )
            io.say(f"{count:,} wait on the {cap} of run {owner!r}; to raise it: {how}")
            self._code = _EXIT_CODES["parked"]
        self.runs = [run for run in self.runs if run.number not in left]

    def apply(
        self,
        act: Callable[[InternalClient, str], Row],
        rehearse: Callable[[InternalClient, str], Row] = lambda *_: {},
    ) -> None:
        """A run that refuses, as one that has just ended may, does not stop the rest."""
        for run in self.runs:
            try:
                more = (rehearse if self._arguments.dry_run else act)(
                    self._client(run.user), run.id
                )
            except UsageError as error:
                io.say(f"perdure: {error}")
                self._code = 2
            else:
                self._rows.append({"id": run.id, "user": run.user or None, **more})

    def wait(self) -> None:
        """For all at once, since with no daemon a run moves only while it is waited for."""
        clients = [self._client(row["user"] or "") for row in self._rows]
        waits = [
            x.wait_in_background(row["id"]) for x, row in zip(clients, self._rows, strict=True)
        ]
        for row, wait in zip(self._rows, waits, strict=True):
            if run := wait.result().run:  # Or a parked one that blocks it.
                row["status"] = run.status
                self._code = self._code or _EXIT_CODES.get(run.status, 0)

    def say_if_only_recorded(self) -> None:
        if self._rows and not self._arguments.dry_run:
            reader = self._client(self._rows[0]["user"] or "").reader
            with reader.reading() as store:
                if not reader.daemon_is_up(store):
                    whose = ["--all-users"] * self._arguments.all_users
                    flags = "--status", "queued", *whose
                    how = explain.command_line("resume", "", reader.user, reader.address, *flags)
                    io.say(f"only recorded, since no daemon is up; to go on: {how}")

    def report(self) -> int:
        arguments, count = self._arguments, len(self._rows)
        if arguments.json:
            io.print_json(self._rows)
        for row in () if arguments.json else self._rows:
            words = (
                row.get("retried_as") or row["id"],
                row.get("status"),
                arguments.all_users and row["user"],
            )
            print(inert("\t".join(filter(None, words))))
        done = {"resume": "resumed", "cancel": "cancelled", "retry": "retried"}[self._command]
        verb = f"would {self._command}" if arguments.dry_run else done
        io.say(f"{verb} {count:,} run{'s' * (count != 1)}")
        return self._code
