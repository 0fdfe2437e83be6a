"""Checking an approver's corrected arguments against the schemas that were recorded for them."""

from __future__ import annotations

from actors._api import schemas
from actors._common.errors import UsageError
from actors._common.text import suggest
from actors._journal.core import details
from actors._journal.core.rules import Refused
from actors._journal.handlers import approvals
from supervisor._views import shapes
from supervisor._views.reader import Reader


def check(reader: Reader, id: str, step: str | None, seq: int, data: bytes) -> tuple[str, int]:
    """Returns the step and the seq of the request that they fit."""
    with reader.reading_run(id) as (store, run):
        try:
            request = approvals.request_to_answer(store, run, step, seq)
        except Refused as refusal:
            raise UsageError._of(refusal.code, str(refusal)) from None
    recorded = details.ApprovalRequested.of(request).schemas
    known = {"**": {}} if recorded is None else recorded
    for name, value in shapes.value(data).items():
        if (schema := known.get(name, known.get("**"))) is None:
            raise UsageError(f"{request.name} has no argument {name!r}{suggest(name, list(known))}")
        if found := schemas.problem(name, value, schema):
            raise UsageError(f"the argument {found[0]} of {request.name}: {found[1]}")
    return request.step, request.seq
