"""The mock model, seen through the real SDK."""

import json
import subprocess
import sys
import threading

import httpx2
import pytest

from chaos.mock import Fault, MockAnthropic, Reply, thinking, tool_use
from tests.support.project import in_background
from tests.support.sandbox import until

ASK = {"role": "user", "content": "question"}
BASE = {"model": "model", "max_tokens": 100, "messages": [ASK]}
TOOL = {"name": "add", "input_schema": {"type": "object"}}
CALL = {"role": "assistant", "content": [{**tool_use("add"), "id": "one"}]}
RESULT = {"type": "tool_result", "tool_use_id": "one", "content": "5"}
TEXT = {"type": "text", "text": "hello"}


@pytest.fixture(scope="module")
def sdk():
    import anthropic  # Slow, so not while tests are collected.

    return anthropic


@pytest.fixture
def mock():
    with MockAnthropic(lambda request: "an answer") as mock:
        yield mock


@pytest.fixture(scope="module")
def http():
    with httpx2.Client(trust_env=False, verify=False) as client:
        yield client


@pytest.fixture
def api(sdk, mock, http):
    client = sdk.Anthropic(base_url=mock.url, api_key=mock.api_key, max_retries=0, http_client=http)
    return client.messages


def stream(api, **body):
    with api.stream(**BASE | body) as events:
        return events.get_final_message().to_dict()


def user(*blocks):
    return {"role": "user", "content": list(blocks)}


def test_a_stream_and_a_whole_reply_hold_the_same_message(api, mock):
    mock.script = [[thinking("hm"), thinking(redacted=True), "Adding.", tool_use("add", a=2)]]
    streamed, whole = stream(api), api.create(**BASE).to_dict()
    assert streamed["content"][3].pop("id") != whole["content"][3].pop("id")
    for field in ("content", "stop_reason", "usage"):
        assert streamed[field] == whole[field]
    assert (whole["stop_reason"], whole["content"][3]["input"]) == ("tool_use", {"a": 2})
    assert [(r.attempt, r.completed, r.usage) for r in mock.requests] == [
        (attempt, True, whole["usage"]) for attempt in (1, 2)
    ]


def test_a_list_answers_by_turn_and_a_cached_prefix_is_read(api, mock):
    mock.script = ["first", "second"]
    cache = {"cache_control": {"type": "ephemeral"}}
    one = stream(api, **cache)
    said = {"role": "assistant", "content": one["content"]}
    two = stream(api, messages=[ASK, said, ASK], **cache)
    assert [m["content"][0]["text"] for m in (one, two, stream(api))] == [
        "first",
        "second",
        "first",
    ]
    assert (
        two["usage"]["cache_read_input_tokens"] == one["usage"]["cache_creation_input_tokens"] > 0
    )
    assert mock.requests[2].usage["cache_read_input_tokens"] == 0
    assert mock.requests[0].messages[0] is mock.requests[1].messages[0]


def test_a_reply_is_cut_at_max_tokens(api, mock):
    mock.script = [["word " * 100, tool_use("add")]]
    message = stream(api, max_tokens=5)
    assert message["content"] == [{"type": "text", "text": "word " * 4}]
    assert (message["stop_reason"], message["usage"]["output_tokens"]) == ("max_tokens", 5)


def test_each_try_gets_the_next_fault(sdk, api, mock):
    limited = Fault.error(429, retry_after=7, error_code="enforced_spend_limit_reached")
    faults = [limited, Fault.html(), Fault.error_event(), Fault.early_end(), Fault.drop()]
    mock.script = [Reply(tool_use("add", a=2), faults=faults)]
    with pytest.raises(sdk.RateLimitError) as raised:
        stream(api)
    assert raised.value.response.headers["retry-after"] == "7"
    assert raised.value.error_code == "enforced_spend_limit_reached"
    assert api.create(**BASE).startswith("<!doctype html>")
    with pytest.raises(sdk.APIStatusError, match="overloaded_error") as raised:
        stream(api)
    assert raised.value.status_code == 200
    assert stream(api)["stop_reason"] is None
    with pytest.raises((sdk.APIConnectionError, httpx2.RemoteProtocolError)):
        stream(api)
    assert stream(api)["stop_reason"] == "tool_use"
    assert [r.completed for r in mock.requests] == [False] * 5 + [True]
    assert [r.tokens > 0 for r in mock.requests] == [False] * 2 + [True] * 4


@pytest.mark.parametrize("how", ["hold", "pause"])
def test_a_reply_waits_for_its_event(api, mock, how):
    gate = threading.Event()
    mock.script = [Reply("late", **{how: gate})]
    message = in_background(stream, api)
    until(lambda: mock.requests and mock.requests[0].stalled)
    assert not message.done() and not mock.requests[0].completed
    gate.set()
    assert message.result(60)["content"][0]["text"] == "late"


def test_a_hang_sends_part_of_the_reply_and_bills_all_of_it(api, mock):
    mock.script = [Reply("seenlost", faults=[Fault.hang()])]
    with api.stream(**BASE) as events:
        assert next(iter(events.text_stream)) == "seen"
    assert (mock.requests[0].completed, mock.requests[0].usage["output_tokens"]) == (False, 2)


REJECTED = [
    ("without `tool_result`", {"messages": [ASK, CALL, ASK]}),
    ("without `tool_result`", {"messages": [ASK, CALL]}),
    ("unexpected `tool_use_id`", {"messages": [user(RESULT)]}),
    ("single result", {"messages": [ASK, CALL, user(RESULT, RESULT)]}),
    ("must come first", {"messages": [ASK, CALL, user(TEXT, RESULT)]}),
    ("ids must be unique", {"messages": [ASK, CALL, user(RESULT), CALL, user(RESULT)]}),
    (
        "cannot be empty",
        {"messages": [ASK, CALL, user(RESULT | {"content": "", "is_error": True})]},
    ),
    ("must be non-empty", {"messages": [user(TEXT | {"text": " \n"})]}),
    ("Extra inputs", {"messages": [user(TEXT | {"parsed_output": None})]}),
    ("non-empty content", {"messages": [ASK, {"role": "assistant", "content": []}, ASK]}),
    ("at least one message", {"messages": []}),
    ("malformed", {"messages": ["text"]}),
    ("surrogate", {"messages": [user(TEXT | {"text": "\ud800"})]}),
    ("match pattern", {"tools": [TOOL | {"name": "a.b"}]}),
    ("names must be unique", {"tools": [TOOL, TOOL]}),
    ("top level", {"tools": [TOOL | {"input_schema": {"type": "object", "oneOf": []}}]}),
    ("forced tool use", {"tools": [TOOL], "tool_choice": {"type": "any"}}),
    ("budget_tokens", {"thinking": {"type": "enabled", "budget_tokens": 100}}),
    ("tokens > 500 maximum", {"system": "long" * 500}),
]


def test_what_the_api_rejects_gets_400(mock, http):
    def post(change):
        body = json.dumps(BASE | change)  # Escaped, because UTF-8 cannot hold a lone surrogate.
        headers = {"x-api-key": mock.api_key}
        return http.post(f"{mock.url}/v1/messages", content=body, headers=headers)

    mock.context_window = 500
    assert post({"tools": [TOOL], "messages": [ASK, CALL, user(RESULT, TEXT)]}).status_code == 200
    for complaint, change in REJECTED * 2:
        response = post(change)
        assert response.status_code == 400, complaint
        assert complaint in response.json()["error"]["message"]


@pytest.mark.parametrize("block", [thinking("hm"), thinking(""), thinking(redacted=True)])
def test_a_thinking_block_is_bound_to_its_text_and_its_prefix(sdk, api, mock, block):
    mock.script = [[block, "first"], "second"]
    signed, text = stream(api)["content"]
    said = {"role": "assistant", "content": [signed, text]}
    forged = {"role": "assistant", "content": [signed | {"thinking": "other"}, text]}
    assert stream(api, messages=[ASK, said, ASK])["stop_reason"] == "end_turn"
    changes = [{"system": "new"}, {"tools": [TOOL]}]
    changes += [{"messages": [user(TEXT), said, ASK]}, {"messages": [ASK, forged, ASK]}]
    for change in changes:
        with pytest.raises(sdk.BadRequestError, match="Invalid signature"):
            stream(api, **{"messages": [ASK, said, ASK]} | change)


def test_a_wrong_key_gets_401(sdk, api, mock):
    mock.api_key = "another"
    with pytest.raises(sdk.AuthenticationError):
        stream(api)


def test_an_error_in_the_script_is_raised_when_the_block_ends(http):
    with pytest.raises(IndexError, match="past the script"), MockAnthropic([]) as mock:
        http.post(f"{mock.url}/v1/messages", json=BASE, headers={"x-api-key": mock.api_key})
    assert mock.requests[0].status == 400


def test_the_mock_does_not_import_the_sdk():
    code = "import sys, chaos.mock; sys.exit('anthropic' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


MARKED = {**TEXT, "cache_control": {"type": "ephemeral"}}
BEDROCK = "/model/m/invoke"
VERTEX = "/v1/projects/p/locations/global/publishers/anthropic/models/m:rawPredict"
ON_A_CLOUD = {"anthropic_version": "1", "max_tokens": 100, "messages": [ASK]}


@pytest.mark.parametrize(
    ("path", "good", "change", "cause"),
    [
        ("/v1/messages", BASE, {"workspace_id": "w"}, "workspace_id: Extra inputs"),
        ("/v1/messages", BASE, {"context_management": {}}, "context_management: Extra inputs"),
        ("/v1/messages", BASE | {"system": [MARKED] * 4}, {"system": [MARKED] * 5}, "Found 5"),
        (BEDROCK, ON_A_CLOUD, {"cache_control": {}}, "cache_control: Extra inputs"),
        (BEDROCK, ON_A_CLOUD, {"stream": False}, "stream: Extra inputs"),
        (VERTEX, ON_A_CLOUD, {"cache_control": {}}, "cache_control: Extra inputs"),
    ],
)
def test_each_route_rejects_what_does_not_belong_in_its_body(mock, http, path, good, change, cause):
    post = {"url": mock.url + path, "headers": {"x-api-key": mock.api_key}}
    assert http.post(**post, json=good).json()["content"][0]["text"] == "an answer"
    refused = http.post(**post, json=good | change)
    assert refused.status_code == 400 and cause in refused.text
