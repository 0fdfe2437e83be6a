"""The operations of ``Commands``, over HTTP. Each yields one call for the ``Transport`` to run."""

from __future__ import annotations

import base64
import functools
from collections.abc import Awaitable, Callable, Generator, Mapping
from typing import TYPE_CHECKING, Any, ParamSpec, TypeVar, Unpack

from actors import _values as values
from actors._api.submission import RunOptions, checked_options, identify
from actors._common import codec, errors
from actors._common.chance import random_hex
from actors._common.errors import Undeliverable, UsageError
from actors._common.text import check_name
from actors._common.units import caps_of
from actors._values.inputs import encode_input
from supervisor._client.commands import MISSING, check_arguments, check_resolution, typed_result
from supervisor._client.remote.transport import Transport, run_path

if TYPE_CHECKING:
    from supervisor._client.commands import Target

P = ParamSpec("P")
T = TypeVar("T")

_WAIT_S = 30
_RAISED = {x.__name__: x for x in (errors.RunFailed, errors.RunParked, errors.RunCancelled)}


def operation(method: Callable[P, Awaitable[T]]) -> Callable[P, Generator[Any, Any, T]]:
    @functools.wraps(method)
    def once(*args: P.args, **kwargs: P.kwargs) -> Generator[Any, Any, T]:
        result: T = yield functools.partial(method, *args, **kwargs)
        return result

    return once


class RemoteCommands:
    """Values go in the store's own encoding, since JSON would lose their types."""

    def __init__(self, transport: Transport) -> None:
        self._http = transport

    async def _start(self, target: Target, input: Any, id: str | None, options: RunOptions) -> str:
        name = _name_of(target)
        # The id is made here, so that the request can be repeated.
        id = f"{name[:100]}-{random_hex(12)}" if id is None else check_name("a run's id", id)
        body = {"actor": name, "input": _input(input), "id": id, "exact": True}
        await self._http.post("/v1/runs", body | checked_options(options), repeatable=True)
        return id

    async def _result(self, id: str) -> tuple[bytes, bool]:
        path = run_path(check_name("a run's id", id), "result")
        while not (outcome := (await self._http.get(path, timeout=_WAIT_S, exact=True))["exact"]):
            pass
        if "raises" in outcome:
            raise _RAISED[outcome["raises"]](*outcome["arguments"])
        return base64.b64decode(outcome["result"]), outcome["masked"]

    async def _post(self, id: str, verb: str, body: dict[str, Any], *, repeatable: bool) -> Any:
        path = run_path(check_name("a run's id", id), verb)
        return await self._http.post(path, body, repeatable=repeatable)

    @operation
    async def start(
        self, target: Target, input: Any, id: str | None, **options: Unpack[RunOptions]
    ) -> str:
        return await self._start(target, input, id, options)

    @operation
    async def run(
        self, target: Target, input: Any, id: str | None, **options: Unpack[RunOptions]
    ) -> Any:
        data, masked = await self._result(await self._start(target, input, id, options))
        return codec.decode(data) if masked else typed_result(target, data)

    @operation
    async def wait(self, id: str) -> Any:
        return codec.decode((await self._result(id))[0])

    @operation
    async def unpark(self, id: str, target: Target | None, **limits: Any) -> None:
        body: dict[str, Any] = {"target": _name_of(target) if target else None, **caps_of(**limits)}
        await self._post(id, "resume", body, repeatable=True)

    def resume(
        self, id: str, target: Target | None, wait: bool, **limits: Any
    ) -> Generator[Any, Any, Any]:
        yield from self.unpark(id, target, **limits)
        return (yield from self.wait(id)) if wait else None

    @operation
    async def send(
        self, id: str, message: object, key: str | None, start: Target | None, input: Any
    ) -> None:
        body = {
            "message": _exact(values.dump(message)),
            "key": random_hex(24) if key is None else key,  # So that it can be repeated.
            "start": None if start is None else _name_of(start),
            "input": None if input is None else _input(input),
            "exact": True,
        }
        try:
            await self._post(id, "messages", body, repeatable=True)
        except UsageError as error:
            if error._refusal in ("unknown_run", "finished", "mailbox_full"):
                raise Undeliverable(str(error)) from None
            raise

    @operation
    async def interrupt(self, id: str) -> None:
        await self._post(id, "interrupt", {}, repeatable=False)

    @operation
    async def cancel(self, id: str) -> None:
        await self._post(id, "cancel", {}, repeatable=True)

    @operation
    async def answer(
        self,
        id: str,
        *,
        approved: bool,
        reason: str | None = None,
        step: str | None = None,
        by: str | None = None,
        arguments: Mapping[str, Any] | None = None,
    ) -> None:
        check_arguments(arguments)
        body: dict[str, Any] = {"step": None if step is None else str(step), "by": by}
        if approved:
            body |= {"arguments": _input(arguments), "exact": True}
        else:
            body["reason"] = reason
        await self._post(id, "approve" if approved else "deny", body, repeatable=False)

    @operation
    async def resolve(
        self, id: str, done: Any, retry: bool, fail: str | None, step: Any, seq: int | None
    ) -> None:
        check_resolution(done, retry, fail, seq)
        body = {"retry": bool(retry), "step": None if step is None else str(step), "seq": seq or 0}
        if fail is not None:
            body["fail"] = str(fail)
        if done is not MISSING:
            body |= {"done": _exact(values.dump(done)), "exact": True}
        await self._post(id, "resolve", body, repeatable=False)


def _name_of(target: Target) -> str:
    return target if isinstance(target, str) else identify(target, None).name


def _exact(data: bytes) -> str:
    return base64.b64encode(data).decode()


def _input(input: object) -> dict[str, str]:
    return {key: _exact(data) for key, data in values.split(encode_input(input).data).items()}
