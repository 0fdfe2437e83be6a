"""Answering a request for approval, perhaps with corrected arguments."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from actors import _values as values
from actors._common.errors import UsageError
from actors._common.text import check_name, one_line, storable, suggest
from actors._journal.core import commands as c
from actors._journal.core import details
from actors._journal.core.rules import Refused
from actors._journal.handlers import approvals
from supervisor._client.commands import Operation, ask
from supervisor._views import shapes
from supervisor._views.reader import Reader


def answer(
    reader: Reader,
    id: str,
    *,
    approved: bool,
    reason: str | None = None,
    step: str | None = None,
    seq: int = 0,
    by: str | None = None,
    arguments: Mapping[str, Any] | None = None,
) -> Operation[None]:
    """With ``seq``, the answer is for that request, which the person has seen, and no later one."""
    id, step = check_name("a run's id", id), None if step is None else str(step)
    by = "" if by is None else check_name("by", by)
    if not isinstance(arguments, Mapping | None):
        raise UsageError(f"arguments must hold the corrected values by name, not {arguments!r}")
    corrections = values.dump(dict(arguments)) if arguments else None
    if corrections:
        with reader.reading_run(id) as (store, run):
            try:
                request = approvals.request_to_answer(store, run, step, seq)
            except Refused as refusal:
                raise UsageError(str(refusal)) from None
        schemas = details.ApprovalRequested.of(request).schemas
        _check(request.name, shapes.value(corrections), {"**": {}} if schemas is None else schemas)
        step, seq = request.step, request.seq
    why = storable(reason or "")
    yield from ask(c.Approve(reader.user, id, step, approved, why, seq, by, corrections))


def _check(tool: str, corrections: dict[str, Any], schemas: dict[str, Any]) -> None:
    import jsonschema

    for name, value in corrections.items():
        if (schema := schemas.get(name, schemas.get("**"))) is None:
            raise UsageError(f"{tool} has no argument {name!r}{suggest(name, list(schemas))}")
        problems = jsonschema.Draft202012Validator(schema).iter_errors(value)
        if problem := jsonschema.exceptions.best_match(problems):
            where = name + problem.json_path.removeprefix("$")
            raise UsageError(f"the argument {where} of {tool}: {one_line(problem.message, 300)}")
