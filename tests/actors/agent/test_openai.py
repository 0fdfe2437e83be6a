"""What is particular to Chat Completions: the translation, and the quirks of its servers."""

import gc
import json
import sys
import warnings
from dataclasses import dataclass

import httpx2
import pytest

from actors import UsageError, tool
from actors.agent import Agent, OpenAIChat, Price, _openai_call
from actors.agent._openai_reply import Completion
from actors.agent._openai_request import to_chat
from actors.agent._schemas import Output
from chaos import Simulation
from chaos._workloads.model import pointed_at
from chaos.mock import Fault, MockOpenAI, Reply, _chat_rules

LOCAL = "http://127.0.0.1:8080/v1"  # Never called.
USER = {"role": "user", "content": [{"type": "text", "text": "Go."}]}
REQUEST = {"model": "m", "max_tokens": 50, "messages": [USER]}
TOOLS = [{"name": "a" * 100, "input_schema": {"type": "object"}}]
USAGE = {"prompt_tokens": 10, "completion_tokens": 5}


def chunk(finish=None, **delta):
    return {"choices": [{"delta": delta, "finish_reason": finish}]}


def piece(arguments, name=None, **fields):
    return chunk(tool_calls=[{"function": {"name": name, "arguments": arguments}, **fields}])


def read(*chunks, request=REQUEST):
    reply = Completion(request)
    for each in chunks:
        reply.add(each)
    assert not reply.flaw
    return reply.message()


def sent(request, formats_beside_tools=True):
    """The translation, which the mock's rules must admit."""
    body = to_chat(request, "max_completion_tokens", formats_beside_tools)
    _chat_rules.read(body)
    return body


def answered(message, *results):
    calls = [block for block in message["content"] if block["type"] == "tool_use"]
    blocks = [
        {"type": "tool_result", "tool_use_id": call["id"], "content": result}
        for call, result in zip(calls, results, strict=True)
    ]
    later = [
        {"role": "assistant", "content": message["content"]},
        {"role": "user", "content": blocks},
    ]
    return REQUEST | {"messages": [USER, *later]}


@pytest.mark.parametrize(
    "pieces",
    [
        [piece('{"n"', "f", index=0, id="a"), piece('{"n":', "f", index=1, id="b"),
         piece(":1}", index=0), piece("2}", index=1)],
        [piece('{"n":1}', "f", index=0, id="a"), piece('{"n"', "f", index=0, id="b"),
         piece(":2}", index=0)],
        [piece('{"n":1}', "f"), piece('{"n"', "f"), piece(":2}", "f")],
        [piece({"n": 1}, "f", index=0, id="same"), piece({"n": 2}, "f", index=1, id="same")],
    ],
    ids=["interleaved", "one index", "no index or id", "one id, parsed arguments"],
)  # fmt: skip
def test_two_calls_stay_two_however_a_server_numbers_them(pieces):
    message = read(*pieces, chunk("stop"))
    assert message["stop_reason"] == "tool_use"
    assert [(x["name"], x["input"]) for x in message["content"]] == [
        ("f", {"n": n}) for n in (1, 2)
    ]
    again = read(*pieces, chunk("stop"), request=answered(message, "1", "2"))
    assert len({x["id"] for x in message["content"] + again["content"]} - {""}) == 4


def test_a_call_cut_at_the_limit_is_known_though_the_server_calls_it_whole():
    usage = {"usage": USAGE | {"completion_tokens": 50}}
    assert read(piece("", "f"), chunk("tool_calls"), usage)["stop_reason"] == "max_tokens"
    assert read(piece("", "f"), chunk("tool_calls"), {"usage": USAGE})["stop_reason"] == "tool_use"


@pytest.mark.parametrize("finish", [None, "error", "tool_calls"])
def test_text_that_did_not_end_well_is_no_answer(finish):
    reply = Completion(REQUEST)
    assert reply.add(chunk(finish, content="Half")) == "Half"
    assert reply.flaw


def test_reasoning_is_sent_back_as_it_came_and_counted():
    details = [[{"type": "reasoning.text", "index": 0, **x}] for x in (
        {"text": "a"}, {"text": "b", "signature": "s"})]  # fmt: skip
    message = read(
        *[chunk(reasoning=x[0]["text"], reasoning_details=x) for x in details],
        piece("{}", "f", extra_content={"google": "t"}), chunk("tool_calls"),
        {"usage": USAGE | {"total_tokens": 115}},
    )  # fmt: skip
    back = to_chat(answered(message, "1"), "max_tokens", True)["messages"][1]
    assert (back["reasoning"], back["tool_calls"][0]["extra_content"]) == ("ab", {"google": "t"})
    assert back["reasoning_details"] == [details[1][0] | {"text": "ab"}]
    assert message["usage"]["output_tokens"] == 105


def test_a_long_tool_name_is_shortened_and_a_made_up_one_can_be_sent_back():
    request = REQUEST | {"tools": TOOLS}
    short = sent(request)["tools"][0]["function"]["name"]
    message = read(piece("{}", short), piece("{}", "no.such"), chunk("stop"), request=request)
    assert [call["name"] for call in message["content"]] == ["a" * 100, "no.such"]
    assert (
        sent(answered(message, "1", "2"))["messages"][1]["tool_calls"][0]["function"]["name"]
        == short
    )


def test_files_in_results_follow_all_the_tool_messages():
    pdf = {"type": "base64", "media_type": "application/pdf", "data": "JVBERg=="}
    message = read(piece("{}", "f"), piece("{}", "g"), chunk("stop"))
    messages = sent(answered(message, [{"type": "document", "source": pdf}], "2"))["messages"]
    assert [x["role"] for x in messages] == ["user", "assistant", "tool", "tool", "user"]
    assert messages[-1]["content"][1]["file"]["file_data"] == "data:application/pdf;base64,JVBERg=="


@dataclass
class Whole:
    n: int


@dataclass
class Partial:
    n: int = 0


@pytest.mark.parametrize(
    ("output", "strict"), [(Whole, True), (list[Whole], True), (Partial, False)]
)
def test_a_format_is_strict_where_it_may_be_and_never_shuts_tools_out(output, strict):
    request = REQUEST | {"tools": TOOLS, "output_config": {"format": Output(output).format}}
    assert sent(request)["response_format"]["json_schema"]["strict"] is strict
    local = sent(request, formats_beside_tools=False)
    assert "response_format" not in local
    assert '"properties"' in local["messages"][0]["content"]


def test_arguments_that_are_not_json_are_an_error_for_the_model():
    ran = []

    @tool
    def wipe(only: str = "everything") -> None:
        ran.append(only)

    mock = MockOpenAI([{"type": "tool_use", "name": "wipe", "input": '{"only": '}, "Sorry."])
    with Simulation(model=mock) as sim:
        agent = Agent(model="gpt-4o", provider=OpenAIChat(), tools=[wipe])
        assert sim.run(agent, {"prompt": "Go."}).usage.cost_usd > 0
    (result,) = mock.requests[1].results
    assert (ran, result["is_error"], "not a valid JSON" in result["text"]) == ([], True, True)


@pytest.fixture
async def closing(monkeypatch):
    """An actor's process never closes its clients, but this one lives on."""
    opened, client = [], _openai_call._client.__wrapped__
    monkeypatch.setattr(_openai_call, "_client", lambda to: opened.append(client(to)) or opened[-1])
    with warnings.catch_warnings():  # The SDK leaves generators for the collector.
        warnings.filterwarnings("ignore", "Async generator", ResourceWarning)
        yield
        gc.collect()
    for each in opened:
        await each.close()


async def call(*chunks, request=REQUEST):
    text = "".join(f"data: {json.dumps(each)}\n\n" for each in chunks)
    transport = httpx2.MockTransport(lambda _: httpx2.Response(200, text=text))
    pieces = []
    return await OpenAIChat()._call(request, pieces.append, transport), pieces


async def test_text_is_reported_piece_by_piece(closing):
    message, pieces = await call(chunk(content="He"), chunk("stop", content="llo"))
    assert (pieces, message["content"]) == (["He", "llo"], [{"type": "text", "text": "Hello"}])


def test_a_reply_with_no_usage_is_billed_at_its_reserve():
    silent = Reply("Hi.", usage={"input_tokens": 0, "output_tokens": 0})
    agent = Agent(model="gpt-4o", provider=OpenAIChat(), max_tokens=1000)
    with Simulation(model=[silent]) as sim:
        assert sim.run(agent, {"prompt": "Go."}).usage.tokens > 1000


@pytest.mark.parametrize(
    ("error", "remedy"),
    [
        ({"code": 400, "message": "exceeds the available context size (4096 tokens)"}, "compact"),
        ({"code": 400, "message": "Invalid image"}, "rejected"),
        ({"code": "insufficient_quota", "message": "No more."}, "person"),
        ("overloaded", "wait"),
    ],
)
async def test_an_error_inside_a_stream_gets_its_own_remedy(error, remedy, closing):
    assert (await call({"error": error}))[0].remedy == remedy


async def test_a_block_with_no_counterpart_is_rejected_and_not_dropped():
    linked = {"type": "document", "source": {"type": "url", "url": f"{LOCAL}/a.pdf"}}
    trouble, _ = await call(request=REQUEST | {"messages": [{"role": "user", "content": [linked]}]})
    assert (trouble.remedy, "document with a url" in trouble.message) == ("rejected", True)


async def test_a_local_server_needs_no_key_and_no_key_is_stored(monkeypatch, closing):
    monkeypatch.setenv("OPENAI_ADMIN_KEY", "not-for-models")
    with MockOpenAI(["Hi."], api_key="") as mock:
        provider = OpenAIChat(mock.url, limit_field="max_tokens")
        extras = {"extra_body": {"seed": 1}, "extra_headers": {"x-title": "t"}}
        assert (await provider._call(REQUEST | extras, print, None))["stop_reason"] == "end_turn"
        assert (mock.requests[0].body["seed"], mock.requests[0].headers["x-title"]) == (1, "t")
        monkeypatch.setenv("OPENAI_API_KEY", "sk-very-secret")
        mock.script = [Fault.error(401, "sk-very-secret is wrong")]
        trouble = await provider._call(REQUEST, print, None)
    assert [x.headers["authorization"] for x in mock.requests] == [
        "Bearer none",
        "Bearer sk-very-secret",
    ]
    assert mock.requests[0].body["max_tokens"] == 50
    assert (trouble.remedy, "secret" in trouble.message) == ("person", False)


async def test_the_harness_takes_over_an_agent_with_its_own_address(monkeypatch, closing):
    monkeypatch.setenv("OPENAI_ORG_ID", "theirs")
    with MockOpenAI(["Paid."]) as real, MockOpenAI(["Free."]) as mock, pointed_at(mock):
        message = await OpenAIChat(real.url)._call(REQUEST, print, None)
    assert (message["content"][0]["text"], real.requests) == ("Free.", [])
    assert "openai-organization" not in mock.requests[0].headers


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"model": "unlisted"}, "context_window="),
        ({"tools": [{"type": "web_search_20250305", "name": "web_search"}]}, "server tool"),
        ({"betas": ["x"]}, "betas="),
        ({"thinking": {"type": "enabled", "budget_tokens": 2000}}, "reasoning_effort="),
        ({"n": 2}, "one reply"),
        ({"service_tier": "priority"}, "price="),
        ({"output": Whole, "response_format": {"type": "json_object"}}, "output="),
    ],
)
def test_what_cannot_work_is_refused_when_the_agent_is_defined(options, cause):
    with pytest.raises(UsageError, match=cause):
        Agent(**{"model": "gpt-4o", "provider": OpenAIChat(LOCAL)} | options)


def test_a_bad_address_and_a_missing_extra_are_named(monkeypatch):
    with pytest.raises(UsageError, match="base_url must be an address"):
        OpenAIChat("127.0.0.1:8080")
    monkeypatch.setitem(sys.modules, "openai", None)
    with pytest.raises(UsageError, match=r"\.\[openai\]"):
        Agent(model="gpt-4o", provider=OpenAIChat(), price=Price(1, 1))
