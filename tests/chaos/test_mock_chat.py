"""The Chat Completions mock, through the real SDK."""

import openai
import pytest

from chaos.mock import Fault, MockOpenAI, Reply, tool_use

USER = {"role": "user", "content": "Go."}
CALL = {"id": "a", "type": "function", "function": {"name": "add", "arguments": "{}"}}
CALLING = {"role": "assistant", "tool_calls": [CALL]}
RESULT = {"role": "tool", "tool_call_id": "a", "content": "3"}
IMAGE = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}
OPEN = {"name": "x", "strict": True, "schema": {"type": "object", "properties": {}}}


@pytest.fixture(scope="module")
def served():
    with (
        MockOpenAI([]) as mock,
        openai.OpenAI(base_url=mock.url, api_key=mock.api_key, max_retries=0) as client,
    ):
        yield mock, client.chat.completions


def test_a_reply_is_the_same_streamed_or_whole(served):
    mock, chat = served
    mock.script = [["I will.", tool_use("add", a=1), tool_use("add", a=2)]]
    whole = chat.create(model="m", messages=[USER])
    with chat.stream(model="m", messages=[USER], stream_options={"include_usage": True}) as stream:
        streamed = stream.get_final_completion()
    for reply in (whole, streamed):
        (choice,) = reply.choices
        assert (choice.message.content, choice.finish_reason) == ("I will.", "tool_calls")
        assert [x.function.arguments for x in choice.message.tool_calls] == ['{"a": 1}', '{"a": 2}']
        assert reply.usage.total_tokens == mock.requests[-1].tokens > 0
    assert not any(x.usage for x in chat.create(model="m", messages=[USER], stream=True))


def test_a_script_reads_results_and_faults_come_in_turn(served):
    mock, chat = served
    faults = [Fault.error(429), Fault.drop()]
    mock.script = lambda request: Reply(f"It is {request.results[0]['text']}.", faults=faults)
    request = {"model": "m", "messages": [USER, CALLING, RESULT]}
    for error in (openai.RateLimitError, openai.APIConnectionError):
        with pytest.raises(error):
            chat.create(**request)
    assert chat.create(**request).choices[0].message.content == "It is 3."


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ({"messages": [USER, CALLING, USER]}, "must be followed by a tool message"),
        ({"messages": [USER, RESULT]}, "answers none"),
        ({"messages": [USER, CALLING, RESULT | {"content": [IMAGE]}]}, "takes no 'image_url'"),
        ({"messages": [USER, {"role": "assistant", "content": None}]}, "null"),
        ({"cache_control": {}}, "Unrecognized request argument"),
        ({"max_tokens": 1, "max_completion_tokens": 1}, "cannot both"),
        ({"stream_options": {"include_usage": True}}, "only allowed when"),
        ({"tools": []}, "1 to 128"),
        ({"tools": [{"type": "function", "function": {"name": "a" * 65}}]}, "must match"),
        ({"response_format": {"type": "json_schema", "json_schema": OPEN}}, "additionalProperties"),
    ],
)
def test_what_the_api_refuses_is_refused(served, body, cause):
    with pytest.raises(openai.BadRequestError, match=cause):
        served[1].create(model="m", messages=[USER], extra_body=body)
