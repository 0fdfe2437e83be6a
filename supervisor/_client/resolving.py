"""``resolve``: a person's answer about a call that is in doubt."""

from __future__ import annotations

from typing import Any

from actors import _values as values
from actors._common import codec
from actors._common.errors import UsageError
from actors._common.text import check_name
from actors._journal.core import commands as c
from supervisor._client.commands import MISSING, Operation, _ask


def resolve(
    user: str,
    id: str,
    done: Any,
    retry: bool,
    fail: str | None,
    step: str | int | None,
    seq: int | None,
) -> Operation[None]:
    if (done is not MISSING) + bool(retry) + (fail is not None) != 1:
        raise UsageError("resolve takes exactly one of done, retry and fail")
    if seq is not None and (type(seq) is not int or not 0 < seq < 1 << 32):
        raise UsageError(f"seq must be that of a call in doubt, as show gives it, not {seq!r}")
    name = (user, check_name("a run's id", id), None if step is None else str(step))
    if retry:
        yield from _ask(c.Resolve(*name, "retry", None, seq or 0))
    elif fail is not None:
        yield from _ask(c.Resolve(*name, "fail", codec.encode(str(fail)), seq or 0))
    else:
        yield from _ask(c.Resolve(*name, "done", values.dump(done), seq or 0))
