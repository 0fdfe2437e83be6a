"""A chat model whose calls are steps.

Only the model's own message is recorded. Whatever LangChain makes of it, such as a structured
response or the error of one that does not parse, is made again in a replay.
"""

from __future__ import annotations

import functools
import json
from collections.abc import AsyncIterator, Mapping
from contextlib import nullcontext
from typing import TYPE_CHECKING, Any, TypeVar

from langchain_core.callbacks import BaseCallbackHandler, Callbacks
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, AIMessageChunk
from langchain_core.messages.tool import tool_call_chunk
from langchain_core.outputs import ChatGeneration, ChatGenerationChunk, ChatResult
from langchain_core.runnables import RunnableConfig, RunnableWithFallbacks, ensure_config
from langchain_core.runnables.base import RunnableBindingBase
from langchain_core.runnables.config import merge_configs

from actors._api import targets
from actors._api.submission import check_queue
from actors._billing.amounts import Price
from actors._billing.prices import Prices
from actors._common.errors import UsageError
from actors._engine.model_call import ModelCall, report_text
from actors.frameworks.langchain import _chat, _errors, _streams, _watch

if TYPE_CHECKING:
    from actors._context import Context

M = TypeVar("M")
PriceGiven = Price | Mapping[str, Price] | None

_ASSUMED_LIMIT = 16_384  # Output tokens, if neither the user nor the model's profile says.


def recorded(model: M, *, price: PriceGiven = None, queue: str | None = None) -> M:
    """A copy of a chat model whose ``ainvoke`` and ``astream`` are billed steps in an actor.

    It is for a model that no agent calls as its own: a middleware's, or one in a graph's node.
    """
    check_price(price)
    return adapted(model, price, None if queue is None else check_queue(queue), None)


def check_price(price: object) -> None:
    for each in price.values() if isinstance(price, Mapping) else [price]:
        if not isinstance(each, Price | None):
            raise UsageError(f"price must be a Price, or a dict of them by model, not {price!r}")


def adapted(model: M, price: PriceGiven, queue: str | None, conversation: str | None) -> M:
    """The copy is of a subclass, since LangChain chooses what to send by the model's class."""
    given: Any = model
    if isinstance(given, RunnableBindingBase):
        copy: Any = given.model_copy(
            update={"bound": adapted(given.bound, price, queue, conversation)}
        )
    elif isinstance(given, RunnableWithFallbacks):
        first, *rest = (adapted(each, price, queue, conversation) for each in given.runnables)
        copy = given.model_copy(update={"runnable": first, "fallbacks": rest})
    elif isinstance(given, BaseChatModel):
        copy = given.model_copy()
        if not isinstance(given, _Recorded):
            object.__setattr__(copy, "__class__", _subclass(type(given)))
        vars(copy).update(_price=price or vars(given).get("_price"), _conversation=conversation)
        vars(copy)["_queue"] = queue or vars(given).get("_queue")
    else:
        raise UsageError(
            f"only a chat model can be recorded, and found {type(model).__name__}. Make it with "
            "its class or with init_chat_model(name), and add with_structured_output afterwards"
        )
    result: M = copy
    return result


@functools.cache
def _subclass(kind: type) -> type:
    return type(kind.__name__, (_Recorded, kind), {"__module__": kind.__module__})


class _Recorded:
    __slots__ = ()

    async def ainvoke(self: Any, input: Any, config: Any = None, **options: Any) -> Any:
        if (ctx := _watch.context()) is None:
            return await super().ainvoke(input, config, **options)  # type: ignore[misc]
        return await _call(ctx, self, input, ensure_config(config), options)

    async def astream(
        self: Any, input: Any, config: Any = None, **options: Any
    ) -> AsyncIterator[Any]:
        """In an actor it gives one chunk, so that the caller sees the same in a replay."""
        if _watch.context() is None:
            async for chunk in super().astream(input, config, **options):  # type: ignore[misc]
                yield chunk
        else:
            yield _as_chunk(await self.ainvoke(input, config, **options))


async def _call(
    ctx: Context, original: Any, input: Any, config: RunnableConfig, options: dict[str, Any]
) -> AIMessage:
    messages = original._convert_input(input).to_messages()
    model, retries = _chat.without_retries(original)
    if "stream_usage" in vars(model) and vars(model)["stream_usage"] is None:
        vars(model)["stream_usage"] = True  # Unasked, OpenAI streams no usage to bill.
    about = original._get_ls_params(**options)
    name, price = about.get("ls_model_name") or type(model).__name__, vars(original)["_price"]
    known = _chat.own_limit(model, options) or (model.profile or {}).get("max_output_tokens")
    wanted = known or _ASSUMED_LIMIT
    agent = config.get("metadata", {}).get("lc_agent_name", "")
    line, is_live = ctx._line, False
    others, feeders = _streams.split(config.get("callbacks"))
    config = config | {"callbacks": others}

    async def ask(granted: int) -> dict[str, Any]:
        nonlocal is_live
        is_live, is_shrunk = True, granted < wanted
        needs_limit = is_shrunk or (not known and line.may_be_capped)
        sent = _chat.limited(model, options, granted) if needs_limit else options
        watched = merge_configs(
            config, {"callbacks": [_Streamer() if feeders else _TextReporter()]}
        )
        reply = await model.ainvoke(messages, watched, **sent)
        is_cut = needs_limit and _chat.was_cut_short(reply)
        message = reply.model_dump(mode="json", exclude={"type"})
        record = {"message": message, "starved": is_cut and is_shrunk}
        return record | {"over_assumed_limit": True} if is_cut and not is_shrunk else record

    call = ModelCall(
        ask, name, _chat.most_input_tokens(messages, options), wanted,
        usage=lambda result: _chat.usage(_reply_in(result)),
        provider=_chat.PROVIDERS.get(about.get("ls_provider", "")),
        price=price.get(name) if isinstance(price, Mapping) else price,
        queue=vars(original)["_queue"], retries=retries, terms=_chat.terms(model, messages, options),
        shown=lambda result: _chat.exchange(agent, messages, _reply_in(result)),
        dump_error=_errors.dump, load_error=_errors.load,
    )  # fmt: skip
    given = vars(original)["_conversation"]
    with nullcontext(given) if given else _watch.lone_call(ctx, messages, config) as key:
        # A reply that the budget cut short is no answer. Each try spends, so the run soon parks.
        while (result := await call.run(line, f"{key}:model"))["starved"]:
            is_live = False
    if result.get("over_assumed_limit"):
        raise _errors.NotDurable(
            f"the reply was cut off at {_ASSUMED_LIMIT} tokens, the limit under a budget when none "
            "is known; give the model max_tokens"
        )

    async def echo(own_callbacks: Callbacks, heard_by: RunnableConfig) -> AIMessage:
        shared = {x: getattr(model, x) for x in ("tags", "metadata", "disable_streaming")}
        return await _Echo(
            reply=_reply_in(result), about=about, name=model.get_name(), cache=False,
            callbacks=own_callbacks, **shared,
        ).ainvoke(messages, heard_by)  # fmt: skip

    if not is_live:
        metadata = config.get("metadata", {}) | {_watch.REPLAYED: True}
        await echo(model.callbacks, config | {"metadata": metadata})
    reply = _reply_in(result)
    if feeders:
        fed = await _streams.for_feeders_alone(lambda: echo(None, config | {"callbacks": feeders}))
        reply.id = fed.id  # Under another id, the stream would give the node's output again.
    return reply


def _reply_in(result: dict[str, Any]) -> AIMessage:
    return AIMessage(**result["message"])


def _as_chunk(reply: AIMessage) -> AIMessageChunk:
    calls = [
        tool_call_chunk(name=call["name"], args=json.dumps(call["args"]), id=call["id"], index=at)
        for at, call in enumerate(reply.tool_calls)
    ]
    fields = reply.model_dump(exclude={"type", "tool_calls"})
    return AIMessageChunk(**fields, tool_call_chunks=calls, chunk_position="last")


class _TextReporter(BaseCallbackHandler):
    run_inline = True

    def on_llm_new_token(self, token: Any, *, chunk: Any = None, **_: Any) -> None:
        if chunk and chunk.text:
            report_text(str(chunk.text))


class _Streamer(_TextReporter):
    """With these two methods it makes the model stream, as the feeders that it stands for would."""

    def tap_output_aiter(self, run_id: object, output: Any) -> Any:
        return output

    tap_output_iter = tap_output_aiter


class _Echo(BaseChatModel):
    """Says a recorded reply again: for a graph's streams, and in a replay for other callbacks."""

    reply: AIMessage
    about: Any  # What LangChain tells callbacks of the real model.

    def _get_ls_params(self, *_: Any, **__: Any) -> Any:
        return self.about

    @property
    def _llm_type(self) -> str:
        return "replayed"

    def _generate(self, *_: Any, **__: Any) -> ChatResult:
        return ChatResult(generations=[ChatGeneration(message=self.reply)])

    async def _agenerate(self, *_: Any, **__: Any) -> ChatResult:
        return self._generate()

    async def _astream(self, *_: Any, **__: Any) -> AsyncIterator[ChatGenerationChunk]:
        yield ChatGenerationChunk(message=_as_chunk(self.reply))


if targets.loading:
    targets.warm_ups.append(lambda: Prices("gpt-5", None, "openai").are_known)
