"""The chunks of a streamed chat completion as a Messages reply. No I/O.

Servers that speak this protocol differ in what they leave out, so no field is taken for granted.
"""

from __future__ import annotations

import hashlib
import json
from dataclasses import dataclass
from typing import Any

import msgspec

from actors.agent._content import Block
from actors.agent._openai_request import KEPT, wire_name

_WHOLE = ("stop", "tool_calls", "function_call", "eos", "eos_token", "end_turn", "stop_sequence")
_STOPS = {
    "length": "max_tokens",
    "model_length": "model_context_window_exceeded",
    "content_filter": "refusal",
}
_BROKEN_OFF = ("error", "abort", "insufficient_system_resource")
_REASONING = ("reasoning_content", "reasoning")
_PIECES = ("text", "summary")  # The fields of a reasoning detail that arrive bit by bit.


@dataclass
class _Call:
    index: object
    id: str = ""
    name: str = ""
    arguments: str = ""
    extra: object = None

    @property
    def input(self) -> Block | str:
        """What is not a JSON object stays text, which no tool accepts."""
        try:
            parsed = msgspec.json.decode(self.arguments.strip() or "{}")
        except (ValueError, RecursionError):
            return self.arguments
        return parsed if isinstance(parsed, dict) else self.arguments

    @property
    def is_whole(self) -> bool:
        return bool(self.arguments.strip()) and isinstance(self.input, dict)

    def is_over_at(self, id: str, name: str) -> bool:
        """Some servers give every call index 0, and some repeat the name in each piece."""
        if not (name and self.name):
            return False
        return id != self.id if id else self.is_whole


class Completion:
    """The reply to a Messages ``request``, as far as it has arrived."""

    def __init__(self, request: Block) -> None:
        self._request = request
        self._model = request["model"]
        self._text: list[str] = []
        self._refusal: list[str] = []
        self._reasoning: list[str] = []
        self._reasoning_field = ""
        self._details: list[Block] = []
        self._calls: list[_Call] = []
        self._finish = ""
        self._usage: Block = {}

    def add(self, chunk: Block) -> str:
        """Take a chunk, and return the text that it adds to the answer."""
        self._model = chunk.get("model") or self._model
        self._usage = chunk.get("usage") or self._usage
        choice = (chunk.get("choices") or [{}])[0]
        self._finish = choice.get("finish_reason") or self._finish
        delta = choice.get("delta") or {}
        self._refusal.append(delta.get("refusal") or "")
        if field := next((name for name in _REASONING if delta.get(name)), None):
            self._reasoning_field = field
            self._reasoning.append(delta[field])
        for detail in delta.get("reasoning_details") or ():
            self._add_detail(detail)
        for piece in delta.get("tool_calls") or ():
            self._add_to_call(piece)
        text = delta.get("content") or ""
        if not isinstance(text, str):
            text = "".join(part["text"] for part in text if part.get("type") == "text")
        self._text.append(text)
        return text

    def _add_detail(self, detail: Block) -> None:
        last = self._details[-1] if self._details else {}
        same = all(last.get(key) == detail.get(key) for key in ("type", "index"))
        if not (same and last.keys() & _PIECES):
            self._details.append(dict(detail))
            return
        for key, value in detail.items():
            if value:
                last[key] = (last.get(key) or "") + value if key in _PIECES else value

    def _add_to_call(self, piece: Block) -> None:
        function = piece.get("function") or {}
        index, id, name = piece.get("index"), piece.get("id") or "", function.get("name") or ""
        here = [call for call in self._calls if index in (None, call.index)]
        call = next((each for each in here if id and each.id == id), here[-1] if here else None)
        if call is None or call.is_over_at(id, name):
            self._calls.append(call := _Call(index))
        call.id = call.id or id
        call.name += name if name != call.name else ""
        arguments = function.get("arguments") or ""
        call.arguments += arguments if isinstance(arguments, str) else json.dumps(arguments)
        call.extra = piece.get("extra_content") or call.extra

    @property
    def flaw(self) -> str:
        """Why what has arrived is not a whole reply, if it is not."""
        if not self._finish:
            return "ended before the reply did"
        if self._finish in _BROKEN_OFF:
            return f"was broken off by the server ({self._finish})"
        if self._finish in ("tool_calls", "function_call") and not self._calls:
            return "announced a tool call, and held none"
        return ""

    def message(self) -> Block:
        """It has no ``usage`` if the server gave none."""
        stop = self._stop_reason()
        calls = self._tool_uses(cut=stop != "tool_use")
        text = "".join(self._text)
        content = [*self._thinking(), *[{"type": "text", "text": text}] * bool(text), *calls]
        message = {"content": content, "stop_reason": stop, "model": self._model}
        if refusal := "".join(self._refusal):
            message["stop_details"] = {"type": "refusal", "explanation": refusal}
        if self._usage.get("prompt_tokens") and self._usage.get("completion_tokens") is not None:
            message["usage"] = _usage(self._usage)
        return message

    def _stop_reason(self) -> str:
        if any(self._refusal):
            return "refusal"
        if self._finish not in _WHOLE:
            return _STOPS.get(self._finish, self._finish)
        if not self._calls:
            return "end_turn"
        # The calls decide, since servers say "stop" after them, or "tool_calls" at the limit.
        at_limit = (self._usage.get("completion_tokens") or 0) >= self._request["max_tokens"]
        return "max_tokens" if at_limit and not self._calls[-1].is_whole else "tool_use"

    def _tool_uses(self, cut: bool) -> list[Block]:
        ours = {wire_name(tool["name"]): tool["name"] for tool in self._request.get("tools", ())}
        taken = {
            block.get("id")
            for message in self._request["messages"]
            if message["role"] == "assistant" and not isinstance(message["content"], str)
            for block in message["content"]
        }
        blocks = []
        for call in self._calls:
            while not call.id or call.id in taken:  # Nine letters and digits suit every server.
                call.id = hashlib.sha256(f"{len(taken)} {call.id!r}".encode()).hexdigest()[:9]
            taken.add(call.id)
            input = {} if cut and not call.is_whole else call.input
            name = ours.get(call.name, call.name)
            blocks.append({"type": "tool_use", "id": call.id, "name": name, "input": input})
        return blocks

    def _thinking(self) -> list[Block]:
        extras = {call.id: call.extra for call in self._calls if call.extra}
        kept = {"field": self._reasoning_field, "details": self._details, "calls": extras}
        if not any(kept.values()):
            return []
        signature = KEPT + json.dumps(kept)
        return [{"type": "thinking", "thinking": "".join(self._reasoning), "signature": signature}]


def _usage(usage: dict[str, Any]) -> Block:
    """``prompt_tokens`` includes the cached ones. Some servers count reasoning only in the total."""
    prompt, details = usage["prompt_tokens"], usage.get("prompt_tokens_details") or {}
    read = min(details.get("cached_tokens") or usage.get("prompt_cache_hit_tokens") or 0, prompt)
    written = min(details.get("cache_write_tokens") or 0, prompt - read)
    return {
        "input_tokens": prompt - read - written,
        "output_tokens": max(usage["completion_tokens"], (usage.get("total_tokens") or 0) - prompt),
        "cache_read_input_tokens": read,
        "cache_creation_input_tokens": written,
    }
