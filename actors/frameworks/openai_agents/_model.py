"""A model whose calls are billed steps."""

from __future__ import annotations

import dataclasses
import importlib
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any

from agents import Model, ModelBehaviorError, ModelProvider, ModelResponse, ModelSettings
from agents.models._retry_runtime import (
    provider_managed_retries_disabled,
    should_disable_provider_managed_retries,
)

from actors._billing.prices import Prices, Terms
from actors._common.errors import UsageError
from actors._engine.model_call import ModelCall, report_text
from actors.frameworks.openai_agents import _errors, _replies, _tracing
from actors.frameworks.openai_agents._replies import Json
from actors.frameworks.openai_agents._run import Run, recording

_DEFAULT_OUTPUT = 16_384  # Reserved when the user sets no limit. Current models all allow it.
_FRAMING = 200  # Tokens that a server adds around the instructions and tools.
_LIMITS = ("max_tokens", "max_completion_tokens", "max_output_tokens")
_CUT_SHORT = ("max_output_tokens", "finish_reason='length'")  # In the SDK's errors.
_POSITIONAL = (
    "system_instructions", "input", "model_settings", "tools", "output_schema", "handoffs", "tracing",
)  # fmt: skip


def warm_up() -> None:
    for module in ("openai.resources.chat", "openai.resources.responses"):
        importlib.import_module(module)
    _ = Prices("gpt-5", None, "openai").window


def recorded(model: Any) -> Any:
    """A model's name is left for the run's provider, which is wrapped."""
    is_bare = isinstance(model, Model) and not isinstance(model, _RecordedModel)
    return _RecordedModel(model) if is_bare else model


class RecordedProvider(ModelProvider):
    def __init__(self, inner: ModelProvider) -> None:
        self._inner = inner

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_inner"), name)

    def get_model(self, model_name: str | None) -> Model:
        model: Model = recorded(self._inner.get_model(model_name))
        return model

    async def aclose(self) -> None:
        await self._inner.aclose()


class _RecordedModel(Model):
    def __init__(self, inner: Model) -> None:
        self._inner = inner

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_inner"), name)

    def get_default_model_settings(self) -> ModelSettings | None:
        return self._inner.get_default_model_settings()

    def _get_request_settings(self, *args: Any, **named: Any) -> ModelSettings:
        return self._inner._get_request_settings(*args, **named)

    def get_retry_advice(self, request: Any) -> Any:
        return self._inner.get_retry_advice(request)

    async def _cleanup_on_run_end(self, owner: object) -> None:
        await self._inner._cleanup_on_run_end(owner)

    async def close(self) -> None:
        await self._inner.close()

    async def get_response(self, *args: Any, **named: Any) -> ModelResponse:
        if (run := recording()) is None:
            return await self._inner.get_response(*args, **named)

        async def ask(request: Json) -> Json:
            return _replies.dump_reply(await _call(self._inner.get_response, request))

        return _replies.load_reply(await self._record(run, ask, args, named))

    async def stream_response(self, *args: Any, **named: Any) -> AsyncIterator[Any]:
        """Events are handed over once the reply is recorded.

        So the body never acts on a piece of a reply that a crash or a retry then replaces.
        """
        if (run := recording()) is None:
            async for event in self._inner.stream_response(*args, **named):
                yield event
            return

        async def ask(request: Json) -> Json:
            events: list[Json] = []
            if (settings := request["model_settings"]).include_usage is None:
                request["model_settings"] = dataclasses.replace(settings, include_usage=True)
            async for event in _call(self._inner.stream_response, request):
                if event.type == "response.output_text.delta":
                    report_text(event.delta)
                _replies.add_event(events, _replies.plain(event))
            if not any(each["type"] == "response.completed" for each in events):
                raise ModelBehaviorError("Model did not produce a final response")
            return {"events": events}

        for data in (await self._record(run, ask, args, named))["events"]:
            yield _replies.load_event(data)

    async def _record(
        self, run: Run, ask: Callable[[Json], Awaitable[Json]], args: tuple[Any, ...], named: Json
    ) -> Json:
        request = dict(zip(_POSITIONAL, args, strict=False)) | named
        settings, agent, line = request["model_settings"], run.agent, run.ctx._line
        limit = _limit_in(settings)
        most = limit or _DEFAULT_OUTPUT

        async def call(granted: int) -> Json:
            _tracing.go_live()
            must_say = granted < most or (line.may_be_capped and not limit)
            with provider_managed_retries_disabled(True):
                if not must_say:
                    return await ask(dict(request))
                try:
                    reply = await ask(request | {"model_settings": _limited(settings, granted)})
                    if _replies.usage(reply).output_tokens < granted:
                        return reply
                except ModelBehaviorError as error:
                    if not any(reason in str(error) for reason in _CUT_SHORT):
                        raise
                    reply = _replies.dump_usage(getattr(error, "_terminal_usage", None))
            return reply | {"cut_by": "budget" if granted < most else "default"}

        name = getattr(self._inner, "model", None)
        name = name if name and isinstance(name, str) else type(self._inner).__name__
        provider = "openai" if Prices(name, None, "openai").are_known else None
        client_retries = getattr(getattr(self._inner, "_client", None), "max_retries", 0)
        model_call = ModelCall(
            call,
            name,
            _most_input(request, run, Prices(name, None, provider)),
            most,
            _replies.usage,
            provider=provider,
            price=run.price(name),
            queue=run.queue(),
            retries=0 if should_disable_provider_managed_retries() else client_retries,
            terms=Terms().as_in(settings.extra_args or {}).as_in(dict(settings.extra_body or {})),
            shown=lambda reply: _replies.exchange(agent, request["input"], reply),
            dump_error=_errors.dump,
            load_error=_errors.load,
        )
        # A reply that the budget cut short is no answer. Each try spends, so the run soon parks.
        reply: Json = await model_call.run(line, "model")
        while reply.get("cut_by") == "budget":
            reply = await model_call.run(line, "model")
        if "cut_by" in reply:
            raise UsageError(
                f"a reply of the agent {agent} was cut short at {_DEFAULT_OUTPUT} tokens, the limit "
                "under a budget if you set none; give it ModelSettings(max_tokens=...)"
            )
        used = _replies.final(reply).get("usage") or {}
        run.context_tokens = used.get("total_tokens") or 0
        return reply


def _call(method: Any, request: Json) -> Any:
    """By position, since a model of the user's may name its parameters otherwise."""
    named = {name: value for name, value in request.items() if name not in _POSITIONAL}
    return method(*(request[name] for name in _POSITIONAL), **named)


def _limit_in(settings: ModelSettings) -> int | None:
    extra = settings.extra_args or {}
    return next((extra[name] for name in _LIMITS if extra.get(name)), settings.max_tokens)


def _limited(settings: ModelSettings, tokens: int) -> ModelSettings:
    extra = settings.extra_args or {}
    if given := {name: tokens for name in _LIMITS if extra.get(name)}:
        return dataclasses.replace(settings, extra_args=extra | given)
    return dataclasses.replace(settings, max_tokens=tokens)


def _most_input(request: Json, run: Run, prices: Prices) -> int:
    schema = request["output_schema"]
    sent = [
        request["system_instructions"],
        request["input"],
        None if schema is None or schema.is_plain_text() else schema.json_schema(),
        [
            [x.name, getattr(x, "description", ""), getattr(x, "params_json_schema", "")]
            for x in request["tools"]
        ],
        [[x.tool_name, x.tool_description, x.input_json_schema] for x in request["handoffs"]],
    ]
    is_continued = request.get("previous_response_id") or request.get("conversation_id")
    tokens = _FRAMING + _replies.size(sent) + (run.context_tokens if is_continued else 0)
    return min(tokens, prices.window) if prices.window_is_known else tokens
