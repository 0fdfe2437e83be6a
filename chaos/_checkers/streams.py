"""Judges what a reader got of a finished run's stream, against the run's log."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

Json = Mapping[str, Any]


def problems(items: Sequence[Json], log: Sequence[Json]) -> Iterator[str]:
    """``items`` are all that the reader used, over all of its connections."""
    for cursor, count in Counter(item["cursor"] for item in items).items():
        if count > 1:
            yield f"the cursor {cursor} was given {count} times"
    held: dict[str, str] = {}
    for item in items:
        step = item["step"]
        if item["kind"] == "text":
            held[step] = held.get(step, "") + item["value"]
        elif item["kind"] == "reset":
            held.pop(step, None)
        elif item["kind"] == "reply" and (text := held.pop(step, "")) != item["value"]:
            yield f"the reader held {text!r} of step {step}, whose reply is {item['value']!r}"
    for step, text in held.items():
        yield f"the reader was left with {text!r} of step {step}"
    got = [(x["kind"], x["value"]) for x in items if x["kind"] in ("reply", "emit")]
    if got != (recorded := [each for event in log if (each := _said_in(event))]):
        yield f"the reader got {got}, and the log has {recorded}"
    last = items[-1]["value"] if items and items[-1]["kind"] == "status" else {}
    if log and f"run_{last.get('status')}" != log[-1]["kind"]:
        yield f"the reader never heard of {log[-1]['kind']}"


def _said_in(event: Json) -> tuple[str, Any] | None:
    kind, name, value = event["kind"], event["name"], event["value"]
    if kind == "emitted":
        return "emit", value
    if (kind, name) == ("checkpoint", "agent.turn"):
        value = "".join(block.get("text", "") for block in value["content"])
    elif (kind, name) != ("step_completed", "ctx.model_call"):
        return None
    elif not isinstance(value, str):  # A framework's own form of a reply.
        value = event["info"].get("shown", {}).get("text")
    return ("reply", value) if value else None
