"""Turns stored runs and events into the dicts that ``results`` describes."""

from __future__ import annotations

import datetime as dt
import os
from typing import Any, cast

from actors._common import codec
from actors._common.units import CAPS
from actors._journal.core import budget, details
from actors._journal.core.events import GATED, Event, Meter, Run, Status
from actors._journal.core.rules import error_of
from actors._journal.handlers import approvals, apps, offers
from actors._journal.handlers.fork import is_reused
from actors._journal.handlers.operator import blocker
from actors._journal.stores.shared import SharedStore, host_names
from actors._journal.stores.store import Store
from supervisor._views import notes
from supervisor._views.results import (
    AppEntry,
    CheckpointEntry,
    LogEntry,
    OpenCall,
    Progress,
    RunDetails,
    RunSummary,
    UsageReport,
)

_LAST_DAY = dt.datetime(9999, 12, 31, tzinfo=dt.UTC).timestamp()


def moment(seconds: float) -> str:
    """A time beyond the calendar, as of a run that sleeps for ever, is shown as its last day."""
    when = dt.datetime.fromtimestamp(min(seconds, _LAST_DAY), dt.UTC)
    return when.isoformat(timespec="microseconds")


def parent_of(store: Store, run: Run) -> str | None:
    """The id of the run's parent, unless that was pruned and another run now has its id."""
    return run.parent if run.parent and not is_reused(store, run, run.parent) else None


def source_of(store: Store, run: Run) -> str | None:
    """The id of a fork's source, unless that was pruned and another run now has its id."""
    source = run.forked and run.forked.source
    return source if source and not is_reused(store, run, source) else None


def value(data: bytes | None) -> Any:
    return None if data is None else codec.jsonable(codec.decode(data))


def usage(amounts: Meter) -> UsageReport:
    return cast(UsageReport, budget.present(amounts))


def _host(store: Store, run: Run) -> str | None:
    shared = run.process and isinstance(store, SharedStore)
    return os.path.basename(run.process.store) if shared and run.process else None


def _lacking(store: Store, run: Run) -> str:
    hosts = store.lacking(run) if isinstance(store, SharedStore) and run.status == "queued" else {}
    return "\n".join(
        f"host {host.partition('/')[0]} cannot load its code: {why}" for host, why in hosts.items()
    )


def served_actors(store: Store, daemon_is_up: bool) -> list[AppEntry]:
    live = offers.live(store) if daemon_is_up else {}
    return [
        {
            "name": name,
            "input": actor.schema,
            "hosts": [
                {"host": host_names([host]) or os.uname().nodename, "version": offer.versions[name]}
                for host, offer in live.items()
                if name in offer.versions
            ],
        }
        for name, actor in apps.recorded(store).items()
    ]


def summary(store: Store, run: Run, status: Status, end: Event | None = None) -> RunSummary:
    """``end`` is its terminal event, if the caller has read that already."""
    end = end or (store.event(run.number, run.ended) if run.ended else None)
    return {
        "id": run.id,
        "user": run.user or None,
        "actor": run.actor,
        "status": status,
        "reason": run.reason,
        "attempt": run.attempt,
        "pid": run.process.pid if run.process and status == "running" else None,
        "host": _host(store, run) if status == "running" else None,
        "result": value(end.value) if end else None,
        "error": error_of(end),
        "usage": usage(budget.total(run)),
        "parent": parent_of(store, run),
        "queue": run.queue or None,
        "created": moment(run.created),
        "updated": moment(run.updated),
    }


def calls(store: Store, run: Run, steps: dict[str, int]) -> list[OpenCall]:
    events = [store.event(run.number, seq) for seq in steps.values()]
    return [
        {"step": e.step, "seq": e.seq, "name": e.name, "arguments": value(e.value)} for e in events
    ]


def _requests(store: Store, run: Run) -> list[OpenCall]:
    requests = calls(store, run, approvals.still_open(store, run))
    for call in requests:
        terms = details.ApprovalRequested.of(store.event(run.number, call["seq"]))
        if terms.deadline is not None:
            call["deadline"], call["on_timeout"] = moment(terms.deadline), terms.on_timeout
        if terms.problem:
            call["problem"] = terms.problem
    return requests


def progress(run: Run) -> Progress | None:
    counts = run.progress
    return counts and {"done": counts[0], "failed": counts[1], "total": counts[2]}


def successor_of(store: Store, run: Run) -> Run | None:
    return store.run(run.successor) if run.successor else None


def unknown_queues(store: Store, run: Run) -> list[str]:
    named = {x for x in (run.queue, *run.queues) if x and not x.startswith(GATED)}
    return sorted(named and named - offers.queues(store).keys())


def run_details(store: Store, run: Run, status: Status) -> RunDetails:
    end = store.event(run.number, run.ended) if run.ended else None
    settled = run.ended or run.status == "parked"  # Until then an open call may simply be running.
    failure = details.RunFailure.of(end) if end and end.kind == "run_failed" else None
    source, fork = source_of(store, run), None if run.is_successor else run.forked
    return {
        **summary(store, run, status, end),
        "target": str(run.code),
        "input": value(store.event(run.number, 1).value),
        "forked_from": {"id": source, "at": fork.at} if fork else None,
        "retry_of": source if run.is_successor else None,
        "retried_as": successor.id if (successor := successor_of(store, run)) else None,
        "priority": run.priority,
        "group": run.group or None,
        "unknown_queues": unknown_queues(store, run),
        "progress": progress(run),
        "detail": run.detail or _lacking(store, run) or None,
        "traceback": failure.traceback if failure else None,
        "in_doubt": calls(store, run, run.unsettled) if settled else [],
        "approvals": _requests(store, run),
        "children": [each.id for each in store.descendants(run) if each.parent == run.id],
        "blocked_by": blocked_by.id if (blocked_by := blocker(store, run)) else None,
        "unread": run.unread,
        "published": {
            name: value(store.event(run.number, seq).value) for name, seq in run.published.items()
        },
        "budget": {name: run.caps.get(name) for name in CAPS},
        "running_s": round(run.running_s, 3),
        "wake_at": moment(run.wake_at) if run.wake_at and run.is_suspended else None,
        "events": store.last_seq(run.number),
        "output": store.output(run.number).decode(errors="backslashreplace"),
    }


def event(event: Event) -> LogEntry:
    return {
        "seq": event.seq,
        "time": moment(event.time),
        "kind": event.kind,
        "step": notes.step_of(event) or None,
        "name": event.name or None,
        "value": value(event.value),
        "info": event.details(),
    }


def checkpoint(entry: LogEntry) -> CheckpointEntry:
    info = entry["info"]
    return {
        "seq": entry["seq"],
        "time": entry["time"],
        "step": entry["step"] or "",
        "iteration": info["iteration"],
        "done": info["done"],
        "state": entry["value"],
        "usage": usage(info["usage"]) if info.get("usage") else None,
    }
