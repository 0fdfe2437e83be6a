"""pydantic's constraints and validators in an annotation, outside any pydantic class.

They apply only inside ``enforced``. A tool's result is checked after its effect, and a run of format 1
began without them, so neither may fail on them.
"""

from __future__ import annotations

import contextlib
import dataclasses
import functools
from collections.abc import Iterator
from contextvars import ContextVar
from typing import Annotated, Any

import msgspec

from actors._values.writing import Refusal


@dataclasses.dataclass
class Enforcement:
    ran_code: bool = False  # A validator or a default factory ran, so the outcome must be recorded.


current: ContextVar[Enforcement | None] = ContextVar("enforcement", default=None)


@contextlib.contextmanager
def enforced(on: bool = True) -> Iterator[Enforcement]:
    enforcement = Enforcement()
    token = current.set(enforcement if on else None)
    try:
        yield enforcement
    finally:
        current.reset(token)


def validate(given: Any, declared: Any, notes: tuple[Any, ...]) -> Any:
    import pydantic

    try:
        hash((declared, notes))
        adapter = _adapter(declared, notes)
    except TypeError:
        adapter = _adapter.__wrapped__(declared, notes)
    try:
        return adapter.validate_python(given)
    except pydantic.ValidationError as error:
        if all(each["type"].endswith(("_type", "instance_of")) for each in error.errors()):
            with contextlib.suppress(ValueError, TypeError):  # A strict type takes JSON's forms.
                return adapter.validate_json(msgspec.json.encode(given))
        raise Refusal("; ".join(each["msg"] for each in error.errors()[:20])) from None
    except Exception as error:  # Validators are users' code, and may raise anything.
        raise Refusal(str(error)) from None


@functools.lru_cache(maxsize=1024)
def _adapter(declared: Any, notes: tuple[Any, ...]) -> Any:
    import pydantic

    markers = [note for note in notes if isinstance(note, type)]  # Such as AwareDatetime.
    others = [note for note in notes if note not in markers]
    whole: Any = markers[0] if markers else declared
    whole = Annotated[(whole, *others)] if others else whole

    config = pydantic.ConfigDict(arbitrary_types_allowed=True)
    try:
        return pydantic.TypeAdapter(whole, config=config)
    except pydantic.PydanticUserError:  # It takes no config for a class that could have its own.
        return pydantic.TypeAdapter(whole)
