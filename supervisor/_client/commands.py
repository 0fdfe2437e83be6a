"""The operations of a client that need a supervisor. They do no I/O of their own.

An operation is a generator. It yields each message for the supervisor, is sent the answer, and
returns its result. The blocking and the async client differ only in how they wait for an answer,
so they share the operations.
"""

from __future__ import annotations

import contextlib
import os
from collections.abc import Callable, Generator, Mapping
from typing import TYPE_CHECKING, Any, TypeVar, Unpack

from msgspec.structs import replace

from actors import _values as values
from actors._api import schemas, targets
from actors._api.submission import Identity, RunOptions, identify, submission
from actors._common import codec
from actors._common.chance import random_hex
from actors._common.errors import Undeliverable, UsageError
from actors._common.text import check_name, storable
from actors._common.units import caps_of
from actors._journal.core import commands as c
from actors._journal.core.events import Code, Run
from actors._values.inputs import encode_input
from supervisor._client import corrections
from supervisor._control import protocol as p
from supervisor._views import explain
from supervisor._views.reader import Reader

if TYPE_CHECKING:
    from actors._api.actor import Actor

    Target = Actor[Any] | str

T = TypeVar("T")
Operation = Generator[p.Question, p.Answer, T]

MISSING: Any = object()  # An argument that was not given, where None is a value.


def ask(question: p.Question) -> Operation[p.Answer]:
    """Send one message, and raise the supervisor's refusal as a ``UsageError``."""
    answer = yield question
    if answer.refusal:
        raise UsageError._of(*answer.refusal)
    return answer


def run_of(answer: p.Answer) -> Run:
    if answer.run is None:
        raise RuntimeError("the supervisor's answer names no run")
    return answer.run


class Commands:
    """Makes the operations on the runs of one user.

    Unless it is to ``execute``, no run that it waits for gets a process for its sake. Unless it
    ``resumes``, starting a run that exists leaves that as it is.
    """

    def __init__(self, reader: Reader, *, execute: bool = True, resumes: bool = True) -> None:
        self._reader, self._address, self._user = reader, reader.address, reader.user
        self._execute, self._resumes = execute, resumes

    def start(
        self,
        target: Target,
        input: Mapping[str, Any] | None,
        id: str | None,
        hold: bool = False,
        **options: Unpack[RunOptions],
    ) -> Operation[str]:
        return (yield from self.submit(target, input, id, hold, **options))[0]

    def submit(
        self,
        target: Target,
        input: Mapping[str, Any] | None,
        id: str | None,
        hold: bool = False,
        **options: Unpack[RunOptions],
    ) -> Operation[tuple[str, bool]]:
        """The run's id, and whether it is new."""
        if id is not None:
            check_name("a run's id", id)
        encoded = encode_input(input)
        actor = yield from self._identify(target, encoded.data, id)
        id = id or f"{actor.name[:100]}-{random_hex(12)}"
        submit = submission(self._user, id, actor, encoded, options)
        if hold:
            yield p.Hold(self._user, id)
        run = run_of((yield from ask(replace(submit, resume=self._resumes))))
        return id, run.nonce == submit.origin.nonce

    def send(
        self,
        id: str,
        message: object,
        key: str | None = None,
        start: Target | None = None,
        input: Mapping[str, Any] | None = None,
    ) -> Operation[None]:
        yield from self.post(id, message, key, start, input)

    def post(
        self,
        id: str,
        message: object,
        key: str | None,
        start: Target | None,
        input: Mapping[str, Any] | None,
    ) -> Operation[str]:
        """Returns the id of the run that got it, which in a tree may be a later one."""
        key = "" if key is None else check_name("a message's key", key)
        id, data, submit = check_name("a run's id", id), values.dump(message), None
        if start is not None:
            encoded = encode_input(input)
            actor = yield from self._identify(start, encoded.data, id)
            submit = submission(self._user, id, actor, encoded, {})
        elif input is not None:
            raise UsageError("input is for the run that a send starts; give start too")
        answer = yield c.Post(self._user, id, data, key, submit)
        if answer.refusal:
            code, why = answer.refusal
            kind = Undeliverable if code in ("unknown", "finished", "full") else UsageError
            raise kind._of(code, why)
        return run_of(answer).id

    def interrupt(self, id: str) -> Operation[None]:
        yield from ask(c.Interrupt(self._user, check_name("a run's id", id)))

    def run(
        self,
        target: Target,
        input: Mapping[str, Any] | None,
        id: str | None,
        on_start: Callable[[str], None] | None = None,
        **options: Unpack[RunOptions],
    ) -> Operation[Any]:
        """``on_start`` is called when the start is durable, and before any tool runs."""
        id = yield from self.start(target, input, id, hold=on_start is not None, **options)
        if on_start:
            on_start(id)
        return typed_result(target, (yield from self.result(id)))

    def wait(self, id: str) -> Operation[Any]:
        return codec.decode((yield from self.result(id)))

    def result(self, id: str) -> Operation[bytes]:
        environment = dict(os.environb) if self._execute else None
        answer = yield from ask(p.Wait(self._user, check_name("a run's id", id), environment))
        if answer.end and answer.end.kind == "run_completed":
            return answer.end.value or b""
        raise explain.error_for(id, run_of(answer), answer.end, self._address)

    def resume(self, id: str, target: Target | None, wait: bool, **limits: Any) -> Operation[Any]:
        yield from self.unpark(id, target, **limits)
        return (yield from self.wait(id)) if wait else None

    def unpark(self, id: str, target: Target | None, **limits: Any) -> Operation[None]:
        check_name("a run's id", id)
        budget = caps_of(**limits)
        name, code = yield from self.new_code(target)
        yield from ask(c.Resume(self._user, id, code, name, budget))

    def cancel(self, id: str) -> Operation[None]:
        yield from ask(c.Cancel(self._user, check_name("a run's id", id)))

    def answer(
        self,
        id: str,
        *,
        approved: bool,
        reason: str | None = None,
        step: str | None = None,
        seq: int = 0,
        by: str | None = None,
        arguments: Mapping[str, Any] | None = None,
        token: str = "",
    ) -> Operation[None]:
        """With ``seq``, the answer is for that request, which the person has seen, and no later one."""
        id, step = check_name("a run's id", id), None if step is None else str(step)
        by = "" if by is None else check_name("by", by)
        check_arguments(arguments)
        data = values.dump(dict(arguments)) if arguments else None
        if data:
            step, seq = corrections.check(self._reader, id, step, seq, data)
        why = storable(reason or "")
        yield from ask(c.Approve(self._user, id, step, approved, why, seq, by, data, token))

    def resolve(
        self,
        id: str,
        done: Any,
        retry: bool,
        fail: str | None,
        step: str | int | None,
        seq: int | None,
    ) -> Operation[None]:
        check_resolution(done, retry, fail, seq)
        name = (self._user, check_name("a run's id", id), None if step is None else str(step))
        if retry:
            yield from ask(c.Resolve(*name, "retry", None, seq or 0))
        elif fail is not None:
            yield from ask(c.Resolve(*name, "fail", codec.encode(str(fail)), seq or 0))
        else:
            yield from ask(c.Resolve(*name, "done", values.dump(done), seq or 0))

    def new_code(self, target: Target | None) -> Operation[tuple[str, Code | None]]:
        """The actor's name and code for a run to go on with; empty if it keeps what it has."""
        if not target:
            return "", None
        identity = yield from self._identify(target, None, None)
        return identity.name, identity.code

    def _identify(self, target: Target, input: bytes | None, id: str | None) -> Operation[Identity]:
        if not isinstance(target, str):
            return identify(target, input)
        code = targets.parse_target(target)
        if code.name:
            return (yield from self._identify_by_name(code, input, id))
        answer = yield p.Identify(code, input, dict(os.environb))
        if answer.refusal is None:
            return Identity(answer.text, code, answer.needs)
        # The target cannot be loaded. If the run exists, go on with its recorded identity, so that
        # the caller gets its stored result, or learns why it cannot go on.
        run = (yield c.Get(self._user, id)).run if id else None
        if run and (run.code.attribute, run.code.app.module, run.code.app.file) == (
            code.attribute, code.app.module, code.app.file,
        ):  # fmt: skip
            return Identity(run.actor, code, run.needs)
        raise UsageError(answer.refusal[1])

    def _identify_by_name(
        self, code: Code, input: bytes | None, id: str | None
    ) -> Operation[Identity]:
        answer = yield p.Identify(code, input, {})
        try:
            if answer.schema and input is not None:
                schemas.check_input(code.name, answer.schema, input)
            if answer.refusal:
                raise UsageError._of(*answer.refusal)
        except UsageError:
            # A start that is repeated after a deploy still finds its run, whatever fits today.
            run = (yield c.Get(self._user, id)).run if id and answer.schema else None
            if not run or run.actor != code.name:
                raise
        return Identity(code.name, code, answer.needs)


def typed_result(target: Target, data: bytes) -> Any:
    if not isinstance(target, str):
        # A stored result that no longer fits the actor's return type is returned as it is.
        with contextlib.suppress(UsageError):
            return values.load(data, target._hints.get("return", Any))
    return codec.decode(data)


def check_arguments(arguments: object) -> None:
    if not isinstance(arguments, Mapping | None):
        raise UsageError(f"arguments must hold the corrected values by name, not {arguments!r}")


def check_resolution(done: Any, retry: bool, fail: str | None, seq: int | None) -> None:
    if (done is not MISSING) + bool(retry) + (fail is not None) != 1:
        raise UsageError("resolve takes exactly one of done, retry and fail")
    if seq is not None and (type(seq) is not int or not 0 < seq < 1 << 32):
        raise UsageError(f"seq must be that of a call in doubt, as show gives it, not {seq!r}")
