"""A model whose requests are steps that the budget pays for."""

from __future__ import annotations

import contextlib
import copy
import functools
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

from pydantic_ai import RunContext
from pydantic_ai import messages as m
from pydantic_ai.agent import EventStreamHandler
from pydantic_ai.durable_exec import JSON_CODEC, durable_unit_scope
from pydantic_ai.models import (
    CompletedStreamedResponse,
    Model,
    ModelRequestContext,
    ModelRequestParameters,
    StreamedResponse,
)
from pydantic_ai.models.fallback import FallbackModel
from pydantic_ai.models.wrapper import WrapperModel
from pydantic_ai.settings import ModelSettings
from pydantic_ai.usage import RequestUsage

from actors._api.current import current_context
from actors._billing.amounts import Price
from actors._engine.line import Line
from actors._engine.model_call import ModelCall, report_text
from actors._journal.core.details import Exchange
from actors.frameworks.pydantic_ai import _billing, _errors, _operations, _places, _retries

_MAX_TOKENS = 16_384  # What is reserved for a reply if the user has set no limit.
_MOST_CUT_REPLIES = 20

_Send = Callable[[ModelSettings], Awaitable[m.ModelResponse]]


@dataclass(frozen=True)
class Caller:
    """The run of an agent that makes the requests."""

    agent: str
    run_id: str | None
    price: Price | Mapping[str, Price] | None
    queue: str | None
    on_events: EventStreamHandler[Any] | None


def recorded(model: Model, caller: Caller) -> Model:
    """Each model of a ``FallbackModel`` takes its own steps, since each has its own price."""
    if isinstance(model, _Recorded):
        return model
    if not _has_inner_steps(model):
        return _Recorded(model, caller)
    model = copy.copy(model)
    if isinstance(model, FallbackModel):
        model.models = [recorded(each, caller) for each in model.models]
    elif isinstance(model, WrapperModel):
        model.wrapped = recorded(model.wrapped, caller)
    return model


def _has_inner_steps(model: Model) -> bool:
    if isinstance(model, _Recorded | FallbackModel):
        return True
    return isinstance(model, WrapperModel) and _has_inner_steps(model.wrapped)


class _Recorded(WrapperModel):
    def __init__(self, wrapped: Model, caller: Caller) -> None:
        super().__init__(wrapped)
        self._caller = caller

    async def request(
        self,
        messages: list[m.ModelMessage],
        model_settings: ModelSettings | None,
        model_request_parameters: ModelRequestParameters,
    ) -> m.ModelResponse:
        async def send(settings: ModelSettings) -> m.ModelResponse:
            return await self.wrapped.request(messages, settings, model_request_parameters)

        return await self._reply("model", send, messages, model_settings, model_request_parameters)

    @contextlib.asynccontextmanager
    async def request_stream(
        self,
        messages: list[m.ModelMessage],
        model_settings: ModelSettings | None,
        model_request_parameters: ModelRequestParameters,
        run_context: RunContext[Any] | None = None,
    ) -> AsyncIterator[StreamedResponse]:
        """The actor's code reads the recorded reply, so that a replay gets the same events."""
        parameters = model_request_parameters

        async def send(settings: ModelSettings) -> m.ModelResponse:
            async with self.wrapped.request_stream(
                messages, settings, parameters, run_context
            ) as stream:
                events = _reporting_text(stream)
                if self._caller.on_events and run_context:
                    await self._caller.on_events(run_context, events)
                async for _ in events:
                    pass
            return stream.get()

        response = await self._reply("model", send, messages, model_settings, parameters)
        _, prepared = self.wrapped.prepare_request(model_settings, parameters)
        yield CompletedStreamedResponse(
            response, model_request_parameters=prepared, replay_events=True
        )

    async def compact_messages(
        self, request_context: ModelRequestContext, *, instructions: str | None = None
    ) -> m.ModelResponse:
        async def send(settings: ModelSettings) -> m.ModelResponse:
            inner = copy.copy(request_context)
            inner.model, inner.model_settings = self.wrapped, settings
            return await self.wrapped.compact_messages(inner, instructions=instructions)

        messages, settings = request_context.messages, request_context.model_settings
        parameters = request_context.model_request_parameters
        return await self._reply("compact", send, messages, settings, parameters)

    async def count_tokens(
        self,
        messages: list[m.ModelMessage],
        model_settings: ModelSettings | None,
        model_request_parameters: ModelRequestParameters,
    ) -> RequestUsage:
        count = functools.partial(
            self.wrapped.count_tokens, messages, model_settings, model_request_parameters
        )
        usage: RequestUsage = await self._repeatable("count_tokens", count, RequestUsage)
        return usage

    async def cancel_suspended_response(self, response: m.ModelResponse) -> None:
        cancel = functools.partial(self.wrapped.cancel_suspended_response, response)
        await self._repeatable("cancel_response", cancel, type(None))

    async def batch_create(self, requests: Sequence[Any]) -> NoReturn:
        raise _places.refusal(
            "Perdure cannot record batched model requests; take BatchModelRequests off the agent"
        )

    async def _repeatable(self, name: str, work: Callable[[], Awaitable[Any]], returns: Any) -> Any:
        if current_context() is None:
            return await work()

        async def dumped() -> Any:
            return JSON_CODEC.dump(returns, await work())

        line = _places.line_of(self._caller.run_id)
        data = await _operations.take(line, name, dumped, {"idempotent": True})
        return JSON_CODEC.load(returns, data)

    async def _reply(
        self,
        key: str,
        send: _Send,
        messages: list[m.ModelMessage],
        given: ModelSettings | None,
        parameters: ModelRequestParameters,
    ) -> m.ModelResponse:
        if current_context() is None:  # The step that this is in has the record.
            return await send(given or {})
        _places.raise_if_refused()
        if any(tool.kind == "mcp_server" for tool in parameters.native_tools):
            raise _places.refusal(
                "the provider would call the tools of an MCPServerTool again if a reply were cut "
                "off; use an MCPToolset, whose calls are steps"
            )
        line = _places.line_of(self._caller.run_id)
        call = self._call(line, send, messages, given or {}, parameters)
        for _ in range(_MOST_CUT_REPLIES):
            record = await call.run(line, key)
            if record.get("cut_by") == "default":
                raise _places.refusal(
                    f"the reply was cut off at {_MAX_TOKENS} tokens, the limit under a budget when "
                    "none is set; give the agent model_settings={'max_tokens': ...}"
                )
            if "cut_by" not in record:
                return _response(record)
            # The budget is now spent, so the next call parks the run until a person raises it.
        raise _places.refusal(f"the budget cut off {_MOST_CUT_REPLIES} replies in a row")

    def _call(
        self,
        line: Line,
        send: _Send,
        messages: list[m.ModelMessage],
        given: ModelSettings,
        parameters: ModelRequestParameters,
    ) -> ModelCall:
        model, price = self.wrapped, self._caller.price
        asked: ModelSettings = {**(model.settings or {}), **given}
        most = asked.get("max_tokens") or _MAX_TOKENS
        retries = _retries.taken_over(model, asked)

        async def request(granted: int) -> dict[str, Any]:
            settings, cut_by = given.copy(), None
            if retries is not None:
                settings["max_retries"] = 0
            if granted < most or ("max_tokens" not in asked and line.may_be_capped):
                settings["max_tokens"] = granted
                cut_by = "budget" if granted < most else "default"
            with durable_unit_scope():
                response = await send(settings)
            record = {"response": JSON_CODEC.dump(m.ModelResponse, response)}
            is_cut = cut_by and response.finish_reason == "length"
            return record | {"cut_by": cut_by} if is_cut else record

        return ModelCall(
            request,
            model.model_name,
            _billing.most_input(model, messages, parameters),
            most,
            usage=lambda record: _billing.usage_of(_response(record), parameters),
            provider=_billing.price_list(model),
            queue=self._caller.queue,
            price=price.get(model.model_name) if isinstance(price, Mapping) else price,
            retries=retries or 0,
            terms=_billing.terms_of(model, messages, asked),
            shown=lambda record: _shown(self._caller.agent, messages[-1], _response(record)),
            dump_error=_errors.dump,
            load_error=_errors.load,
        )


def _response(record: dict[str, Any]) -> m.ModelResponse:
    response: m.ModelResponse = JSON_CODEC.load(m.ModelResponse, record["response"])
    return response


async def _reporting_text(stream: StreamedResponse) -> AsyncIterator[m.AgentStreamEvent]:
    async for event in stream:
        match event:
            case (
                m.PartStartEvent(part=m.TextPart(content=text))
                | m.PartDeltaEvent(delta=m.TextPartDelta(content_delta=text))
            ) if text:
                report_text(text)
        yield event


def _shown(agent: str, request: m.ModelMessage, response: m.ModelResponse) -> Exchange:
    said = [part.content for part in request.parts if isinstance(part, m.UserPromptPart)]
    pieces = [x for each in said for x in ([each] if isinstance(each, str) else each)]
    prompt = "\n".join(x for x in pieces if isinstance(x, str))
    calls = [(call.tool_name, call.args_as_json_str()) for call in response.tool_calls]
    return Exchange(agent, prompt, response.text or "", calls)
