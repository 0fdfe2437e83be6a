"""``check``: would the unfinished runs go on under the code that is on disk now?"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING

from msgspec.structs import replace

from actors._api import targets
from actors._api.submission import identify
from actors._common.errors import UsageError
from actors._journal.core import commands as c
from actors._journal.core import details, replies
from actors._journal.core.events import NO_APP, App, Code, Event, Run
from actors._journal.core.rules import Refused
from actors._journal.handlers import apps as served_actors
from actors._journal.handlers import operator, steps
from actors._journal.handlers.transaction import Transaction
from actors._journal.stores.filter import Filter
from supervisor._client.dry_spawner import Replayer, Unchecked
from supervisor._control.catalog import Catalog

if TYPE_CHECKING:
    from supervisor._client.commands import Target
    from supervisor._views.reader import Reader
    from supervisor._views.results import CheckProblem, CheckReport

_UNFINISHED = Filter(statuses=("queued", "running", "waiting", "parked"))


def check(
    reader: Reader,
    target: Target | None,
    apps: Iterable[str] = (),
    replayer_of: Callable[[App], Replayer] = Replayer,
) -> CheckReport:
    if targets.loading:
        raise UsageError(
            'check was called during an import; put it under if __name__ == "__main__":'
        )
    served = [targets.parse_app(place) for place in ([apps] if isinstance(apps, str) else apps)]
    if served and target is not None:
        raise UsageError("check takes a target or apps, and not both")
    reader.require_store()
    runs = list(_unfinished(reader))[::-1]
    with reader.reading() as store:
        last_served = Catalog(served_actors.recorded(store), {}, [])
    with contextlib.ExitStack() as stack:

        @functools.cache
        def replayer(app: App) -> Replayer:
            return stack.enter_context(contextlib.closing(replayer_of(app)))

        if served:
            runs = list(_as_served(_catalog(served, replayer), last_served, runs))
        elif target is None:
            runs = [replace(run, code=last_served.code_named(run.code) or run.code) for run in runs]
        else:
            code = _code_of(target, last_served)
            chosen = _of_actor(replayer(code.app), code.attribute, runs)
            runs = [replace(run, code=code) for run in chosen]
        problems: list[CheckProblem] = []
        for app in dict.fromkeys(run.code.app for run in runs):
            theirs = [run for run in runs if run.code.app == app]
            with contextlib.closing(replayer(app)):
                problems += _problems(reader, replayer(app), theirs)
    return {"ok": not problems, "runs": len(runs), "problems": problems}


def _code_of(target: Target, last_served: Catalog) -> Code:
    code = targets.parse_target(target) if isinstance(target, str) else identify(target, None).code
    if code.name and code.name not in last_served.actors:
        raise UsageError(f"no daemon has served an actor named {code.name!r}; see 'perdure apps'")
    return last_served.code_named(code) or code


def _catalog(apps: list[App], replayer: Callable[[App], Replayer]) -> Catalog:
    try:
        return Catalog.of({app: replayer(app).list_actors() for app in apps})
    except Unchecked as error:
        raise UsageError(str(error)) from None


def _as_served(catalog: Catalog, last_served: Catalog, runs: list[Run]) -> Iterator[Run]:
    """With the code that the catalog gives each. One whose actor it has dropped is left with none."""
    apps = [actor.code.app for actor in catalog.actors.values()]
    for run in runs:
        if code := catalog.code_named(run.code) if run.code.name else catalog.code_like(run):
            yield replace(run, code=code)
        elif (old := last_served.code_named(run.code)) and any(
            targets.same_module(old.app, app) for app in apps
        ):
            yield run


def _unfinished(reader: Reader) -> Iterator[Run]:
    before = 0
    while True:
        with reader.reading() as store:
            page = store.runs(reader.user or None, before, 500, _UNFINISHED)
        if not page:
            return
        yield from page
        before = page[-1].number


def _of_actor(replayer: Replayer, attribute: str, runs: list[Run]) -> list[Run]:
    try:
        name = replayer.name_of(attribute)
    except Unchecked as error:
        # The actor's name is unknown, so choose the runs by attribute. Each then reports the error.
        if likely := [run for run in runs if run.code.attribute == attribute]:
            return likely
        raise UsageError(str(error)) from None
    return [run for run in runs if run.actor == name]


def _problems(reader: Reader, replayer: Replayer, runs: list[Run]) -> Iterator[CheckProblem]:
    for run in runs:
        try:
            if run.code.app == NO_APP:
                raise Unchecked(f"no app has the actor {run.code.name!r}, so the run would wait")
            verdict = replayer.replay(run, functools.partial(_read, reader))
            step, found = verdict.step, _problem(verdict)
        except Unchecked as error:
            step, found = "", ("blocked", str(error))
        # A daemon may have finished it meanwhile. Had it diverged, so would the runs that follow it.
        if found and _is_at_stake(reader, run, diverged=found[0] == "diverged"):
            reason, detail = found
            yield {
                "id": run.id,
                "user": run.user or None,
                "actor": run.actor,
                "target": str(run.code),
                "step": step or None,
                "reason": reason,
                "detail": detail,
            }


def _problem(last: Event) -> tuple[str, str] | None:
    """The reason and detail of what is wrong, if a replay would have recorded this event next."""
    if last.kind == "run_parked":
        parked = details.Parked.of(last)
        return parked.reason, parked.detail
    if last.kind == "run_failed":
        failure = details.RunFailure.of(last).failure
        detail = f"the code raised {failure} before it took a new step.\n{failure.traceback}"
        return "failed", detail.rstrip()
    return None


def _is_at_stake(reader: Reader, run: Run, *, diverged: bool) -> bool:
    with reader.reading() as store:
        return (now := store.run(run.number)) is not None and (
            not now.ended or (diverged and now.status == "completed")
        )


def _read(reader: Reader, request: c.Request) -> replies.Reply:
    with reader.reading() as store:
        txn = Transaction(store, reader.clock())
        try:
            if isinstance(request.command, c.Read):
                return steps.read(txn, request.command, request)
            if isinstance(request.command, c.Get):
                return operator.get(txn, request.command, request)
            raise Refused("malformed", "a check only reads")
        except Refused as refusal:
            return refusal.reply(request.op)
