"""The commands that only read."""

from __future__ import annotations

import json
import textwrap
from argparse import Namespace
from collections.abc import Iterator
from typing import Any

from actors._common.text import inert, one_line
from actors._journal.core.events import Event
from supervisor._cli import io
from supervisor._client import progress
from supervisor._client.internal import InternalClient
from supervisor._views import crashes, notes, shapes
from supervisor._views.results import RunReport, StepName

_OUTPUT_LINES = 20
_CRASHES = 10


def show(arguments: Namespace) -> None:
    with InternalClient.of(arguments) as client:
        view = client.show(arguments.id)
    if arguments.json:
        io.print_json(view)
        return
    budget = [f"{name} {cap:,.10g}" for name, cap in view["budget"].items() if cap is not None]
    width = max(len(choice["when"]) for choice in view["next"]) + 1
    fields = {
        "id": view["id"],
        "user": view["user"],
        "actor": f"{view['actor']} ({view['target']})",
        "status": io.status(view),
        "why": view["why"],
        "stalled": view["stalled"],
        "attempt": view["attempt"],
        "pid": view["pid"],
        "host": view["host"],
        "passed by": view["status"] == "queued" and view["detail"],
        "started": f"{io.when(view['created'])} UTC",
        "wakes": view["wake_at"] and f"{io.when(view['wake_at'])} UTC",
        "parent": view["parent"],
        "fork of": view["forked_from"] and "{id}, at event {at}".format(**view["forked_from"]),
        "retry of": view["retry_of"],
        "retry": view["retried_as"],
        "queue": view["queue"],
        "priority": view["priority"],
        "group": view["group"],
        "warning": "\n".join(f"no daemon has the queue {x!r}" for x in view["unknown_queues"]),
        "progress": view["progress"] and progress.spell(**view["progress"]),
        "children": one_line(", ".join(view["children"]), 300),
        "unread": view["unread"],
        "published": "\n".join(f"{k}: {io.brief(v, 300)}" for k, v in view["published"].items()),
        "input": io.brief(view["input"], 300),
        "result": view["status"] == "completed" and io.brief(view["result"], 300),
        "error": view["error"] and f"{view['error']}\n{view['traceback']}".rstrip(),
        "usage": view["usage"]["tokens"] and io.spell_usage(view["usage"]),
        "budget": ", ".join(budget),
        "crashes": "\n".join(_crash_lines(view)),
        "in doubt": "\n".join(map(io.spell_call, view["in_doubt"])),
        "approval": "\n".join(map(io.spell_call, view["approvals"])),
        "output": "\n".join(line[:300] for line in view["output"].splitlines()[-_OUTPUT_LINES:]),
        "next": "\n".join(f"{c['when'] + ':':<{width}}  {c['command']}" for c in view["next"]),
    }
    for label, value in fields.items():
        if value:
            print(f"{label:<9} {textwrap.indent(inert(str(value)), ' ' * 10).lstrip()}")


def _crash_lines(view: RunReport) -> Iterator[str]:
    def steps(calls: list[StepName]) -> str:
        return one_line(", ".join(f"{call['name']} (step {call['step']})" for call in calls), 300)

    if view["crashes_since"]:
        yield f"(only the last {crashes.WINDOW:,} events were read; 'perdure log' has them all)"
    if earlier := view["crashes"][:-_CRASHES]:
        yield f"({len(earlier):,} earlier; --json lists them)"
    for crash in view["crashes"][-_CRASHES:]:
        yield f"attempt {crash['attempt']}, {io.when(crash['time'])} UTC: {crash['cause']}"
        if crash["repeated"]:
            yield f"  cut off and repeated: {steps(crash['repeated'])}"
        if once := [call for call in crash["interrupted"] if call not in crash["repeated"]]:
            yield f"  cut off and not repeated: {steps(once)}"
        if crash["tokens"]:
            usd = "price unknown" if crash["cost_usd"] is None else f"${crash['cost_usd']:,.4f}"
            yield f"  cost at most {crash['tokens']:,} tokens, {usd}"
    if view["crashes"]:
        yield "An idempotent call that a crash cuts off runs again, and leaves no record of that."


def log(arguments: Namespace) -> None:
    with InternalClient.of(arguments) as client:
        # Client.log would hold the whole log in memory.
        for event in client.reader.events(arguments.id, follow=arguments.follow):
            line = json.dumps(shapes.event(event)) if arguments.json else _log_line(event)
            print(line, flush=arguments.follow)


def stream(arguments: Namespace) -> None:
    with InternalClient.of(arguments) as client:
        for item in client.stream(arguments.id, arguments.after, also=arguments.also or ()):
            print(json.dumps(item), flush=True)


def _log_line(stored: Event) -> str:
    event, note = shapes.event(stored), notes.note(stored)
    words = [event["name"], event["step"] and f"(step {event['step']})"]
    if reply := notes.model_reply(stored):
        words.append(
            f"{reply.model}, {io.spell_usage(shapes.usage(reply.usage))}{':' * bool(note)}"
        )
    elif event["value"] is not None and stored.name != notes.MODEL_CALL:
        words.append(io.brief(event["value"]))
    note_keys = ("text", "type", "message", "reason", "detail", "cause", "answer")
    said = [note] if note else [event["info"][key] for key in note_keys if key in event["info"]]
    words += [one_line(str(each)) for each in said]
    text = " ".join(word for word in words if word)
    return inert(
        f"{event['seq']:>4}  {io.when(event['time'])}  {event['kind']:<16} {text}".rstrip()
    )


def checkpoints(arguments: Namespace) -> None:
    with InternalClient.of(arguments) as client:
        found = client.checkpoints(arguments.id)
    if arguments.json:
        io.print_json(found)
        return
    rows = [
        [
            c["seq"],
            io.when(c["time"]),
            c["step"],
            c["iteration"],
            io.spell_usage(c["usage"]) if c["usage"] else io.brief(c["state"]),
        ]
        for c in found
    ]
    io.print_table(["SEQ", "TIME (UTC)", "STEP", "ITERATION", "STATE OR USAGE"], rows)


def apps(arguments: Namespace) -> None:
    with InternalClient.of(arguments) as client:
        found = client.apps()
    if arguments.json:
        io.print_json(found)
        return
    rows = [
        [
            app["name"],
            ", ".join(f"{each['host']} ({each['version']})" for each in app["hosts"]) or "none",
            _parameters(app["input"]),
        ]
        for app in found
    ]
    io.print_table(["NAME", "HOSTS (VERSION)", "INPUT"], rows)


def _parameters(schema: dict[str, Any]) -> str:
    def spell(part: dict[str, Any]) -> str:
        choices = " | ".join(map(spell, part.get("anyOf", ())))
        return choices or str(part.get("type") or part.get("$ref", "any").rpartition("/")[2])

    return ", ".join(
        f"{name}{'?' * (name not in schema['required'])}: {spell(part)}"
        for name, part in schema["properties"].items()
    )


def ps(arguments: Namespace) -> None:
    with InternalClient.of(arguments) as client:
        rows = client.ps()
    if arguments.json:
        io.print_json(rows)
    else:
        io.print_table(["ROLE", "PID", "RUN"], [[r["role"], r["pid"], r["run"]] for r in rows])


def verify(arguments: Namespace) -> int:
    with InternalClient.of(arguments) as client:
        report = client.verify()
    if arguments.json:
        io.print_json(report)
    else:
        verdict = "ok" if report["ok"] else "damaged"
        lines = [
            *report["problems"],
            f"{verdict}: {report['runs']} runs, {report['events']} events",
        ]
        print(inert("\n".join(lines)))
    return 0 if report["ok"] else 1
