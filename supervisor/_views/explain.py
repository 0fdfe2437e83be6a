"""Why a run is where it is, and the command that goes on."""

from __future__ import annotations

import ast
import os
import re
import shlex

from actors._common.errors import PerdureError, RunCancelled, RunFailed, RunParked
from actors._common.passwords import is_url, without_secrets
from actors._common.text import inert
from actors._journal.core import details
from actors._journal.core.events import Event, Run, Status
from actors._journal.core.rules import error_of
from actors._journal.handlers import approvals, offers
from actors._journal.handlers.operator import blocked_steps, blocker
from actors._journal.stores import places, queries
from actors._journal.stores.address import DEFAULT, Address
from actors._journal.stores.store import Store
from supervisor._views import crashes, shapes
from supervisor._views.results import CrashReport, Explanation
from supervisor._views.situation import Situation, why

# As the journal words it. The run is named if the cap is that of an unfinished ancestor.
_CAP = re.compile(
    r"""(max_tokens|max_cost_usd|max_wall_clock)"""
    r"""(?: of (the finished )?run ('(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"))? is \d"""
)


def command(name: str, run: Run, address: Address, *more: str) -> str:
    return command_line(name, run.id, run.user, address, *more)


def command_line(name: str, id: str, user: str, address: Address, *more: str) -> str:
    """A ``perdure`` command on a run, to paste into a shell. It names the store only if it must."""
    words = [*more]
    if user:
        words.append(f"--user{'=' if user.startswith('-') else ' '}{shlex.quote(user)}")
    default = os.environ.get("PERDURE_STORE") or DEFAULT
    if address.name != (without_secrets(default) if is_url(default) else os.path.realpath(default)):
        words += ["--store", shlex.quote(address.name)]
    if not id.startswith("-"):
        return " ".join(["perdure", name, *[shlex.quote(id)] * bool(id), *words])
    values = [words.pop(0)] if more and not more[0].startswith("-") else []
    return " ".join(["perdure", name, *words, "--", shlex.quote(id), *values])  # Or it is a flag.


def cap_to_raise(run: Run) -> tuple[str, str] | None:
    """The cap that a run has parked on, and the id of the run on which to raise it."""
    if run.reason != "budget" or not (found := _CAP.search(run.detail)):
        return None
    cap, is_finished, owner = found.groups()
    return cap, ast.literal_eval(owner) if owner and not is_finished else run.id


def next_steps(run: Run, address: Address) -> list[tuple[str, str]]:
    """For a parked run: each choice, and its command."""
    choices = []
    for step, seq in run.unsettled.items():
        pick = ["--step", shlex.quote(step)] if len(run.unsettled) > 1 else []
        # The detail may be about another step, which has been resolved since.
        named = run.reason == "in_doubt" and f"(step {step})" in run.detail
        it = "it" if named and not pick else f"step {step}"
        did = "did" if it == "it" else "took effect"
        done = [*pick, "--done", "RESULT_JSON", "--seq", str(seq)]
        retry = [*pick, "--retry", "--seq", str(seq)]
        choices += [
            (f"if {it} {did}:", command("resolve", run, address, *done)),
            (f"if {it} did not:", command("resolve", run, address, *retry)),
        ]
    for step in run.asking:
        pick = ["--step", shlex.quote(step)] if len(run.asking) > 1 else []
        it = f"step {step}" if pick else "it"
        choices += [
            (f"to allow {it}:", command("approve", run, address, *pick)),
            (f"to refuse {it}:", command("deny", run, address, *pick, "--reason", "TEXT")),
        ]
    if capped := cap_to_raise(run):
        flag, owner = "--" + capped[0].replace("_", "-"), capped[1]
        raising = command_line("resume", owner, run.user, address, flag, "N")
        return [*choices, ("to raise it:", raising)]
    if run.reason == "budget":  # No flag gives a price or more turns.
        return [*choices, ("after that edit:", command("resume", run, address))]
    return [*choices, ("then:" if choices else "to go on:", command("resume", run, address))]


def parked(run: Run, address: Address) -> str:
    choices = next_steps(run, address)
    width = max(len(label) for label, _ in choices)
    lines = [f"  {label:<{width}}  {text}" for label, text in choices]
    return inert("\n".join([f"run {run.id!r} is parked ({run.reason}): {run.detail}", *lines]))


def error_for(id: str, run: Run, end: Event | None, address: Address) -> PerdureError:
    """The error that says why ``id`` gave no result.

    ``run`` is that run, or a parked one that blocks it.
    """
    if run.status == "parked":
        blocked = "" if id == run.id else f"run {id!r} cannot go on until {run.id!r} does:\n"
        return RunParked(run.id, blocked + parked(run, address), run.reason or "")
    if run.status == "cancelled":
        doubt = "".join(f"; step {step} may or may not have taken effect" for step in run.unsettled)
        return RunCancelled(run.id, f"run {run.id!r} was cancelled{doubt}")
    error, where = error_of(end) or "", details.RunFailure.of(end).traceback if end else ""
    return RunFailed(run.id, inert(f"run {run.id!r} failed: {error}\n{where}".rstrip()), error)


def explanation(
    store: Store, run: Run, status: Status, daemon: bool, address: Address
) -> Explanation:
    """What ``show`` adds to a run's details."""
    waiting, last = run.status == "waiting", store.last_seq(run.number)
    name, in_line = run.code.name, places.of_run(store, run.number) if run.queues else []
    now = Situation(
        run,
        status,
        queries.outline(store, run.number, last - 1, last)[0],
        daemon=daemon,
        awaited=store.watched_by(run.number) if waiting else [],
        blocker=blocker(store, run),
        silent=_parked_descendant(store, run) if waiting and run.wants_mail else None,
        unserved=bool(name) and not (daemon and offers.hosts_for(offers.live(store), name)),
        detail=_open_questions(store, run),
        lines=tuple(sorted({x.queue for x in in_line if x.state == places.State.WAITING})),
        unknown_queues=tuple(shapes.unknown_queues(store, run)),
    )
    found, since = crashes.recent(store, run)
    return {
        "why": why(now),
        "next": [
            {"when": label.removesuffix(":"), "command": text}
            for label, text in _choices(now, shapes.successor_of(store, run), address)
            + _ways_out(store, now.blocker or run, address)
        ],
        "crashes": [_crash(crash) for crash in found],
        "crashes_since": since,
    }


def _parked_descendant(store: Store, run: Run) -> Run | None:
    return next((each for each in store.descendants(run) if each.status == "parked"), None)


def _open_questions(store: Store, run: Run) -> str:
    """If the call that the run parked on has been answered, those that still hold it."""
    steps = {**run.unsettled, **approvals.still_open(store, run)}
    if run.reason not in ("approval", "in_doubt") or any(
        f"(step {x})" in run.detail for x in steps
    ):
        return ""
    return " ".join(
        f"{store.event(run.number, seq).name} (step {step}) "
        + ("needs approval." if step in run.asking else "may or may not have taken effect.")
        for step, seq in [*steps.items()][:3]
    )


def _ways_out(store: Store, run: Run, address: Address) -> list[tuple[str, str]]:
    return [
        (
            f"to give up step {step}:",
            command(
                "resolve",
                run,
                address,
                "--step",
                shlex.quote(step),
                "--fail",
                "TEXT",
                "--seq",
                str(seq),
            ),
        )
        for step, seq in blocked_steps(store, run).items()
    ]


def _choices(now: Situation, successor: Run | None, address: Address) -> list[tuple[str, str]]:
    run = now.run
    if now.blocker or run.status == "parked":
        return next_steps(now.blocker or run, address)
    if run.ended:
        return _after_the_end(run, successor, address)
    choices = []
    if now.silent:
        choices.append(("to see what is parked:", command("show", now.silent, address)))
    if run.status == "waiting" and run.wants_mail:
        choices.append(("to send it a message:", command("send", run, address, "MESSAGE_JSON")))
    if now.unserved:
        choices.append(("to see what is served:", command_line("apps", "", "", address)))
    elif now.daemon or now.status == "running":
        choices.append(("to follow it:", command("log", run, address, "--follow")))
    else:
        choices.append(("to go on:", command("resume", run, address)))
    if not run.cancelling:
        choices.append(("to end it:", command("cancel", run, address)))
    return choices


def _after_the_end(run: Run, successor: Run | None, address: Address) -> list[tuple[str, str]]:
    is_completed = run.status == "completed"
    choices = [("to print its result:", command("wait", run, address))] * is_completed
    if successor:
        choices.append(("to see its retry:", command("show", successor, address)))
    elif not run.successor and not is_completed:
        choices.append(("to try again:", command("retry", run, address)))
    elif not run.successor and any(batch.failed for batch in run.batches.values()):
        choices.append(("to try those again:", command("retry", run, address)))
    if any(batch.failed for batch in run.batches.values()):
        # With "=", an id that starts with a dash is not taken for a flag.
        failed = f"--parent={shlex.quote(run.id)}", "--status", "failed,cancelled"
        choices.append(
            ("to list what failed:", command_line("list", "", run.user, address, *failed))
        )
    return choices + [("to find where to fork:", command("log", run, address))] * (not is_completed)


def _crash(crash: crashes.Crash) -> CrashReport:
    ended, (tokens, usd) = details.AttemptEnded.of(crash.end), crash.charge()
    return {
        "attempt": ended.attempt,
        "time": shapes.moment(crash.end.time),
        "cause": ended.cause,
        "interrupted": [{"step": each.step, "name": each.name} for each in crash.interrupted],
        "repeated": [{"step": each.step, "name": each.name} for each in crash.repeated],
        "tokens": tokens,
        "cost_usd": usd,
    }
