"""A small mock of OpenAI's Responses API, which serves Chat Completions too."""

import json
from dataclasses import dataclass

from chaos.mock import MockOpenAI
from chaos.mock._chat import PATH
from chaos.mock._chat_reply import ChatDelivery


class MockResponses(MockOpenAI):
    """A script sees a request as its translation to Chat Completions. `sent` has the originals."""

    def __init__(self, script):
        super().__init__(script)
        self.sent = []

    def _decide(self, path, headers, raw):
        self.sent.append(body := json.loads(raw))
        if path != "/v1/responses":
            return super()._decide(path, headers, raw)
        chat = super()._decide(PATH, headers, json.dumps(_as_chat(body)).encode())
        return _Delivery(
            chat.request, chat.fault, chat.reply, chat.message and _response(chat.message)
        )


def _text(content):
    return (
        content if isinstance(content, str) else "".join(x.get("text", x["type"]) for x in content)
    )


def _as_chat(body):
    messages = [{"role": "system", "content": x} for x in [body.get("instructions")] if x]
    for item in body["input"]:
        if item.get("type") == "function_call":
            if messages[-1]["role"] != "assistant":
                messages.append({"role": "assistant", "content": None})
            function = {"name": item["name"], "arguments": item["arguments"]}
            call = {"id": item["call_id"], "type": "function", "function": function}
            messages[-1].setdefault("tool_calls", []).append(call)
        elif item.get("type") == "function_call_output":
            said = {"tool_call_id": item["call_id"], "content": _text(item["output"])}
            messages.append({"role": "tool", **said})
        else:
            messages.append({"role": item["role"], "content": _text(item["content"])})
    tools = [
        {"type": "function", "function": {"name": x["name"], "parameters": x["parameters"]}}
        for x in body.get("tools", ())
        if x["type"] == "function"
    ]
    given = {"tools": tools, "stream": body.get("stream")}
    given["max_completion_tokens"] = body.get("max_output_tokens")
    return {"model": body["model"], "messages": messages} | {k: v for k, v in given.items() if v}


def _response(completion):
    said, used, id = completion["choices"][0]["message"], completion["usage"], completion["id"]
    output = []
    if said["content"]:
        part = {"type": "output_text", "text": said["content"], "annotations": []}
        output.append(
            {"type": "message", "id": f"msg_{id}", "role": "assistant", "content": [part]}
        )
    for call in said.get("tool_calls", ()):
        ids = {"id": f"fc_{call['id']}", "call_id": call["id"]}
        output.append({"type": "function_call", **ids, **call["function"]})
    ending = {"status": "completed"}
    if completion["choices"][0]["finish_reason"] == "length":
        ending = {"status": "incomplete", "incomplete_details": {"reason": "max_output_tokens"}}
    return {
        "id": f"resp_{id}", "object": "response", "created_at": completion["created"],
        "model": completion["model"], **ending, "tools": [], "tool_choice": "auto",
        "parallel_tool_calls": True, "output": [x | {"status": "completed"} for x in output],
        "usage": {
            "input_tokens": used["prompt_tokens"], "output_tokens": used["completion_tokens"],
            "total_tokens": used["total_tokens"], "output_tokens_details": {"reasoning_tokens": 0},
            "input_tokens_details": {"cache_write_tokens": 0} | used["prompt_tokens_details"],
        },
    }  # fmt: skip


@dataclass(frozen=True)
class _Delivery(ChatDelivery):
    def halves(self):
        whole = self.message
        begun = whole | {"status": "in_progress", "output": [], "usage": None}
        events = [{"type": "response.created", "response": begun}]
        for index, item in enumerate(whole["output"]):
            place = {
                "output_index": index,
                "item_id": item["id"],
                "content_index": 0,
                "logprobs": [],
            }
            for part in item.get("content", ()):
                pieces = (part["text"][:2], part["text"][2:])
                events += [
                    {"type": "response.output_text.delta", "delta": x, **place} for x in pieces
                ]
            events.append(
                {"type": "response.output_item.done", "output_index": index, "item": item}
            )
        events.append({"type": f"response.{whole['status']}", "response": whole})
        events = [event | {"sequence_number": number} for number, event in enumerate(events)]
        return self.route.frame(events[:-1]), self.route.frame(events[-1:])
