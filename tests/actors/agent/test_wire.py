"""What an agent sends, reads and is billed, through the real SDK in a simulation."""

import itertools

import pytest

from actors import UsageError, tool
from actors._billing.prices import Prices, Terms, context_tokens
from actors._common.redaction import redact
from actors.agent import Agent, Budget, Price
from actors.agent._cloud import Bedrock, Vertex
from actors.agent._trouble import refusal
from chaos import Simulation
from chaos.mock import Fault, MockAnthropic, Reply, tool_use

OPUS = "claude-opus-5"  # $5 and $25 for a million tokens, and twice that when fast.
USAGE = {"input_tokens": 100_000, "output_tokens": 1000}  # $0.525
BETAS = ["compact-2026-01-12"]


@tool(idempotent=True)
def add(a: int, b: int) -> int:
    return a + b


plain = Agent(model=OPUS, tools=[add], cache=False)
capped = Agent(model=OPUS, budget=Budget(max_tokens=20_000))
beta = Agent(model=OPUS, tools=[add], betas=BETAS, context_management={"edits": []})
beta_by_header = Agent(model=OPUS, tools=[add], extra_headers={"Anthropic-Beta": BETAS[0]})
fast = Agent(model=OPUS, cache=False, speed="fast")
fast_in_extra_body = Agent(model=OPUS, cache=False, extra_body={"speed": "fast"})
us_only = Agent(model=OPUS, cache=False, inference_geo="us")
cached = Agent(model=OPUS)
HOUR = {"type": "ephemeral", "ttl": "1h"}
cached_for_an_hour = Agent(
    [{"type": "text", "text": "Be brief.", "cache_control": HOUR}], model=OPUS
)
enveloped = Agent(
    model=OPUS, user_profile_id="ada", workspace_id="lab", extra_headers={"x-team": "blue"},
    extra_query={"trace": "on"}, extra_body={"top_k": 3}, timeout=30,
)  # fmt: skip
bedrock = Agent(model=f"us.anthropic.{OPUS}", tools=[add], provider=Bedrock(), betas=BETAS)
bedrock_global = Agent(model=f"global.anthropic.{OPUS}", provider=Bedrock())
vertex = Agent(model=OPUS, tools=[add], provider=Vertex(region="global"), betas=BETAS)
vertex_regional = Agent(model=OPUS, provider=Vertex(region="europe-west1"))
vertex_old = Agent(model="claude-opus-4-1@20250805", provider=Vertex(region="us-east5"))
vertex_priced = Agent(model=OPUS, provider=Vertex(region="us-east5"), price=Price(1, 1))

on_each = pytest.mark.parametrize("agent", [plain, bedrock, vertex], ids=["api", "aws", "google"])


def converse(agent, script, seed=0):
    """The run as it stands after a day, its events, and the requests that it made."""
    mock = MockAnthropic(script)
    with Simulation(model=mock, seed=seed) as sim:
        id = sim.start(agent, {"prompt": "Go."})
        sim.advance(86_400)
        return sim.show(id), sim.log(id), mock.requests


def failures(events):
    return [event["info"] for event in events if "remedy" in event["info"]]


def iteration(kind, read, written=0, **more):
    return {"type": kind, "input_tokens": read, "output_tokens": written, **more}


# What is sent and read


@pytest.mark.parametrize("agent", [beta, beta_by_header, bedrock, vertex])
def test_a_betas_blocks_go_back_whole_and_its_iterations_are_counted(agent):
    summary = {"type": "compaction", "content": "So far.", "encrypted_content": "sealed"}
    call = {"type": "mcp_tool_use", "id": "m", "name": "f", "server_name": "s", "input": {"q": 1}}
    result = {"type": "mcp_tool_result", "tool_use_id": "m", "is_error": False, "content": "x"}
    usage = {"iterations": [iteration("compaction", 180_000, 3500)]}
    first = Reply([summary, call, result, tool_use("add", a=1, b=2)], usage=usage)
    run, _, requests = converse(agent, [first, "done"])
    assert requests[1].messages[1]["content"][:3] == [summary, call, result]
    assert run["usage"]["tokens"] == sum(request.tokens for request in requests) > 183_500


@pytest.mark.parametrize("stop", ["compaction", "server_timeout"])
def test_the_conversation_goes_on_after_a_betas_stop_reason(stop):
    run, _, _ = converse(beta, [Reply("So far", stop_reason=stop), "done"])
    assert run["result"]["output"] == "done"


def test_settings_go_where_the_sdk_puts_them():
    run, _, [request] = converse(enveloped, ["done"])
    names = ("anthropic-user-profile-id", "anthropic-workspace-id", "x-team")
    assert [request.headers.get(name) for name in names] == ["ada", "lab", "blue"]
    assert (request.path, request.body["top_k"]) == ("/v1/messages?trace=on", 3)
    assert run["status"] == "completed"


@pytest.mark.parametrize("agent", [bedrock, vertex])
def test_a_cloud_caches_by_a_mark_on_the_last_block_alone(agent):
    run, _, requests = converse(agent, [*[tool_use("add", a=1, b=2)] * 5, "done"])
    blocks = [block for message in requests[-1].messages for block in message["content"]]
    assert [block for block in blocks if "cache_control" in block] == blocks[-1:]
    assert (run["status"], run["usage"]["cache_read_tokens"] > 0) == ("completed", True)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"extra_body": {"max_tokens": 5}}, "extra_body cannot hold max_tokens"),
        ({"extra_headers": "x"}, "extra_headers must be a dict"),
        ({"compaction": {"type": "summarize"}}, "every reply is a summary"),
        ({"provider": Bedrock(), "speed": "fast"}, "Bedrock does not take speed"),
        ({"provider": Vertex(), "extra_body": {"inference_geo": "us"}}, "not take inference_geo"),
        ({"provider": Bedrock(), "tools": [{"type": "web_search_20250305", "name": "web_search"}]},
         "does not run the server tool web_search"),
        ({"provider": Vertex(), "tools": [{"type": "web_fetch_20250910", "name": "web_fetch"}]},
         "does not run the server tool web_fetch"),
    ],
)  # fmt: skip
def test_an_option_that_cannot_work_is_refused_when_the_agent_is_defined(options, cause):
    with pytest.raises(UsageError, match=cause):
        Agent(model=OPUS, **options)


# What is billed


@pytest.mark.parametrize(
    ("agent", "usage", "usd"),
    [
        (plain, {}, 0.525),
        (fast, {}, 1.05),
        (fast_in_extra_body, {"speed": None}, 1.05),
        (fast, {"speed": "standard"}, 0.525),
        (us_only, {}, 0.5775),
        (plain, {"inference_geo": "us"}, 0.5775),
        (plain, {"service_tier": "batch"}, 0.2625),
        (us_only, {"server_tool_use": {"web_search_requests": 3}}, 0.6075),
        (cached, {"cache_creation_input_tokens": 100_000}, 1.15),
        (cached_for_an_hour, {"cache_creation_input_tokens": 100_000}, 1.525),
        (cached_for_an_hour, {"cache_creation_input_tokens": 100_000,
                              "cache_creation": {"ephemeral_5m_input_tokens": 100_000}}, 1.15),
        (beta, {"iterations": [iteration("message", 40_000, 500), iteration("message", 60_000, 500),
                               iteration("advisor_message", 10_000, model="claude-haiku-4-5")]}, 0.535),
        (beta, {"iterations": [iteration("message", 100_000, 200, model=OPUS),
                               iteration("fallback_message", 100_000, 1000, model="claude-haiku-4-5")]},
         0.61),
        (beta, {"iterations": [iteration("advisor_message", 10, model="unlisted")]}, None),
        (bedrock, {}, 0.5775),
        (bedrock_global, {}, 0.525),
        (vertex, {}, 0.525),
        (vertex_regional, {}, 0.5775),
        (vertex_old, {}, 1.575),
        (vertex_priced, {}, 0.101),
    ],
)  # fmt: skip
def test_a_reply_is_counted_at_its_real_price(agent, usage, usd):
    usage = {**USAGE, "cache_creation_input_tokens": 0, **usage}
    run, _, _ = converse(agent, [Reply("done", usage=usage)])
    assert run["usage"]["cost_usd"] == pytest.approx(usd)


def test_a_cut_off_call_counts_at_the_reserve_of_its_own_terms():
    script = [Reply("done", faults=[Fault.drop()])]
    standard, double = (converse(x, script)[0]["usage"]["cut_off_cost_usd"] for x in (cached, fast))
    assert double == pytest.approx(2 * standard, rel=0.01) and standard > 0.2


def test_fast_mode_has_no_price_where_the_list_has_only_the_standard_one():
    bill = Prices("claude-haiku-4-5", None, "anthropic").bill(USAGE, Terms(speed="fast"))
    assert (bill["unpriced_calls"], "cost_usd" in bill) == (1, False)


def test_a_reply_that_reports_no_tokens_counts_at_its_reserve():
    run, _, _ = converse(plain, [Reply("done", usage={"input_tokens": 0, "output_tokens": 0})])
    assert run["usage"]["tokens"] > 8192 and run["usage"]["cost_usd"] > 0.2


@on_each
@pytest.mark.parametrize("at_start", [True, False])
def test_an_error_event_is_free_only_before_the_message_starts(agent, at_start):
    run, _, _ = converse(agent, [Reply("done", faults=[Fault.error_event(at_start=at_start)])])
    assert (run["status"], run["usage"]["cut_off_calls"]) == ("completed", not at_start)


def test_overloads_use_up_none_of_a_budget():
    run, _, requests = converse(
        capped, [Reply("ok", faults=[Fault.error_event(at_start=True)] * 5)]
    )
    assert (run["status"], run["usage"]["tokens"]) == ("completed", requests[-1].tokens)


def test_the_size_of_a_conversation_is_not_the_sum_that_was_billed():
    searched = [{"type": "server_tool_use"}, {"type": "web_search_tool_result"}]
    passes = [iteration("message", 40, 5), iteration("message", 60, 5), iteration("compaction", 9)]
    assert context_tokens(USAGE, [{"type": "text"}]) == 101_000
    assert context_tokens(USAGE, searched) is None
    assert context_tokens({**USAGE, "iterations": passes}, searched) == 65


def test_a_window_is_known_only_for_a_listed_model():
    known = [
        Prices(model, Price(1, 1), "anthropic").window_is_known for model in (OPUS, "unlisted")
    ]
    assert known == [True, False]


# What goes wrong


@on_each
@pytest.mark.parametrize(
    ("fault", "remedy"),
    [
        (Fault.error(400, "the image is too tall"), "rejected"),
        (Fault.error_event(400, "the image is too tall"), "rejected"),
        (Fault.error(400, "prompt is too long: 9 tokens > 8 maximum"), "compact"),
        (Fault.error(403, "not for you"), "person"),
        (Fault.error(429, "Too many tokens, please wait"), "wait"),
        (Fault.error(500, "give up", headers={"x-should-retry": "false"}), "person"),
        (Fault.error(400, "once more", headers={"x-should-retry": "true"}), "wait"),
    ],
    ids=lambda value: getattr(value, "message", ""),
)
def test_an_error_is_recorded_with_its_remedy_and_the_servers_words(agent, fault, remedy):
    _, events, _ = converse(agent, [Reply("done", faults=[fault])])
    failure = failures(events)[0]
    assert failure["remedy"] == remedy and failure["message"].endswith(f": {fault.message}")


def test_a_wait_is_a_little_longer_than_was_asked_and_follows_from_the_seed():
    fault = Fault.error(429, retry_after=1, headers={"retry-after-ms": "8000"})
    script = [Reply("done", faults=[fault] * 3)]
    first, again, other = (
        [failure["wait_s"] for failure in failures(converse(plain, script, seed)[1])]
        for seed in (1, 1, 2)
    )
    assert first == again and len({*first, *other}) == 6
    assert all(8 <= wait_s <= 10 for wait_s in itertools.chain(first, other))


@pytest.mark.parametrize(
    ("said", "window"),
    [
        ("prompt is too long: 210000 tokens > 200000 maximum", 200_000),
        ("input length and `max_tokens` exceed context limit: 188240 + 21333 > 200000", 200_000),
        ("request (2719 tokens) exceeds the available context size (1024 tokens)", 1024),
        ("This model's maximum context length is 8,192 tokens. However, you requested 9000", 8192),
        ("The prompt (length 5000) is longer than the maximum model length of 4096", 4096),
        ("Input is too long for requested model.", None),
    ],
)
def test_an_overflow_is_known_in_each_servers_words(said, window):
    trouble = refusal(400, said, {})
    assert (trouble.remedy, trouble.window) == ("compact", window)


@pytest.mark.parametrize(
    ("status", "said", "code", "remedy"),
    [
        (400, "Your credit balance is too low", None, "person"),
        (429, "You exceeded your current quota", "insufficient_quota", "person"),
        (429, "Rate limit reached; see https://example.com/account/billing", None, "wait"),
        (400, "API key not valid", None, "person"),
        (400, "The provided model identifier is invalid.", None, "person"),
        (400, "No.", "organization_on_hold", "person"),
        (400, "No.", "request_json_values_limit_exceeded", "compact"),
        (422, "messages.3: unknown block", None, "rejected"),
    ],
)
def test_only_a_refusal_of_content_is_a_rejection(status, said, code, remedy):
    assert refusal(status, said, {}, code=code).remedy == remedy


def test_a_secret_is_redacted_before_a_message_is_shortened(monkeypatch):
    monkeypatch.setenv("AWS_SESSION_TOKEN", "token-of-a-session")
    text = redact("." * 1970 + " given-key token-of-a-session" * 2, ["given-key", "x", None])
    assert text.lstrip(".") == " [redacted] [redacted] [redact"
