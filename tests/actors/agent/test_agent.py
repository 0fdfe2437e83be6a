"""Agents in real processes, through the real SDK, against the mock model.

One module, because every app and environment pays for an import of the SDK.
"""

import json
import shlex
import threading
import time

import pytest

from actors import PerdureError, RunFailed
from chaos.mock import Fault, MockAnthropic, Reply, thinking, tool_use
from tests.support.agent_project import APP, SCREEN, Terminal, ask, stalled, start
from tests.support.crash_points import open_crashpoints
from tests.support.project import open_project
from tests.support.sandbox import until

KEY = "sk-ant-api03-never-store-this"
ADD = tool_use("add", a=2, b=3)
HANG = [Fault.hang()]


@pytest.fixture(scope="module")
def server():
    with MockAnthropic([], api_key=KEY) as server:
        yield server


@pytest.fixture(scope="module")
def points():
    with open_crashpoints() as points:
        yield points


@pytest.fixture(scope="module")
def shared_project(server, points, tmp_path_factory):
    with open_project(tmp_path_factory.mktemp("project"), APP, server.env | points.env) as project:
        yield project


@pytest.fixture
def mock(server):
    """The mock, with a check that it rejected nothing for being malformed."""
    server.requests.clear()
    server.api_key, server.context_window = KEY, 1_000_000
    yield server
    rejected = [r.error for r in server.requests if r.status == 400]
    assert [x for x in rejected if not x.startswith(("injected", "prompt is too long"))] == []


@pytest.fixture
def project(shared_project, mock):
    shared_project.reset()
    return shared_project


def output(run):
    return run.result()["output"]


def turns(mock):
    return [request.turn for request in mock.requests]


def results(request):
    return [(result["text"], result["is_error"]) for result in request.results]


def billed(mock):
    return sum(request.tokens for request in mock.requests)


def cost_usd(*requests):
    """At the app's PRICE."""
    rates = {"input": 10, "output": 50, "cache_read_input": 1, "cache_creation_input": 20}
    return sum(r.usage[f"{x}_tokens"] * rate for r in requests for x, rate in rates.items()) / 1e6


def raise_caps(project, run, **caps):
    return project.api.resume(run.id, **caps)["output"]


# The loop


def test_an_agent_calls_tools_and_each_turn_is_a_checkpoint_with_its_usage(project, mock):
    mock.script = [["Adding.", ADD], "It is 5."]
    run = ask(project)
    result = run.result()
    first, second = mock.requests
    assert (result["output"], results(second)) == ("It is 5.", [("5", False)])
    assert (first.system, first.prompt, first.body["stream"]) == ("Be brief.", run.id, True)

    add = first.body["tools"][0]
    assert (add["name"], add["description"]) == ("add", "Add two numbers.")
    assert add["input_schema"]["required"] == ["a"]
    described = {"type": "integer", "description": "The first number."}
    assert described.items() <= add["input_schema"]["properties"]["a"].items()

    usage = result["usage"]
    assert usage == run.show()["usage"]
    assert (usage["tokens"], usage["calls"], usage["cut_off_calls"]) == (billed(mock), 2, 0)
    assert usage["cost_usd"] == pytest.approx(cost_usd(first, second))
    assert usage["cache_read_tokens"] == second.usage["cache_read_input_tokens"] > 0
    listed = [x["usage"]["tokens"] for x in project.api.checkpoints(run.id)]
    assert listed == [first.tokens, second.tokens]


def test_parameters_pass_through_and_server_tools_are_bounded_and_priced(project, mock):
    search = {"type": "server_tool_use", "id": "srv", "name": "web_search", "input": {"query": "q"}}
    found = {"type": "web_search_tool_result", "tool_use_id": "srv", "content": []}
    mock.script = [
        Reply(search, stop_reason="pause_turn"),
        Reply([found, "Nothing."], stop_reason="stop_sequence"),
    ]
    result = ask(project, "tuned").result()
    first, second = mock.requests
    assert [tool["max_uses"] for tool in first.body["tools"]] == [5, 2]
    assert (first.body["stop_sequences"], first.body["temperature"]) == (["END"], 1)
    assert first.body["thinking"]["budget_tokens"] == 2000
    assert first.headers["anthropic-beta"].replace(" ", "") == "one,two"
    assert not {"cache_control", "betas"} & first.body.keys()
    assert second.messages == [*first.messages, {"role": "assistant", "content": [search]}]
    assert (result["output"], result["usage"]["web_searches"]) == ("Nothing.", 1)
    assert result["usage"]["cost_usd"] == pytest.approx(cost_usd(first, second) + 0.01)


def test_structured_output_is_validated_and_a_wrong_one_is_asked_for_again(project, mock):
    verdict = {"score": 7, "reasons": ["short"]}
    mock.script = [
        '{"score": "high", "reasons": []}',
        "not JSON",
        json.dumps(verdict),
    ]
    assert output(ask(project, "judge")) == verdict
    assert turns(mock) == [0, 1, 2]
    schema = mock.requests[0].body["output_config"]["format"]["schema"]
    assert (schema["type"], set(schema["properties"])) == ("object", set(verdict))
    assert "score" in json.dumps(mock.requests[1].messages[-1])


@pytest.mark.parametrize("stop_reason", ["refusal", "schema_enforcement_failed"])
def test_a_stop_with_no_answer_fails_the_run_and_runs_no_tool(project, mock, stop_reason):
    mock.script = [Reply(ADD, stop_reason=stop_reason)]
    run = ask(project)
    with pytest.raises(RunFailed, match=stop_reason):
        run.result()
    assert (project.ledger(), run.show()["usage"]["tokens"]) == ([], billed(mock))


def test_after_continues_a_conversation_and_pays_only_for_the_new_turns(project, mock):
    mock.script = [[thinking("hm"), ADD], [thinking("so"), "five"], "six", "seven"]
    run = ask(project)
    assert output(run) == "five"
    for expected in ("six", "seven"):
        before, run = mock.requests[-1], ask(project, after=run.id)
        assert (output(run), run.show()["usage"]["tokens"]) == (expected, mock.requests[-1].tokens)
        assert mock.requests[-1].messages[:-2] == before.messages
        assert run.id in json.dumps(mock.requests[-1].messages[-1])
    with pytest.raises(PerdureError, match="nobody"):
        ask(project, after="nobody").result()
    assert (turns(mock), project.ledger()) == ([0, 1, 2, 3], ["add 2 3"])


def test_the_turn_limit_parks_the_run_and_holds_on_resume(project, mock):
    mock.script = lambda request: ADD
    run = ask(project, "short")
    assert run.parked()["reason"] == "budget"
    assert run.resume().parked()["reason"] == "budget"
    assert turns(mock) == [0, 1]


# Crashes


def three_calls(gate):
    return [tool_use("pause", gate=gate), tool_use("effect", line="sent"), ADD]


def two_have_ended(run):
    until(lambda: {"effect", "add"} <= set(run.names("step_completed")))


def test_a_kill_keeps_the_calls_of_a_turn_that_had_ended(project, mock):
    mock.script = [three_calls("gate"), "done"]
    run = ask(project)
    project.noted("at gate")
    two_have_ended(run)
    run.kill()
    project.noted("at gate", times=2)
    project.open("gate")
    assert (output(run), turns(mock)) == ("done", [0, 1])
    assert results(mock.requests[1]) == [("gate", False), ("sent", False), ("5", False)]
    assert sorted(project.ledger()) == ["add 2 3", "at gate", "at gate", "sent"]


def test_a_cancel_keeps_the_calls_that_had_ended_for_a_run_that_continues_it(project, mock):
    mock.script = [three_calls("gate"), "done"]
    run = ask(project)
    project.noted("at gate")
    two_have_ended(run)
    project.api.cancel(run.id)
    assert (run.end(), turns(mock)) == ("cancelled", [0])
    assert output(ask(project, after=run.id)) == "done"
    unfinished, *finished = mock.requests[1].messages[2]["content"][:3]
    assert unfinished["is_error"] and not any(block.get("is_error") for block in finished)
    assert "sent" in json.dumps(finished[0]["content"])
    assert sorted(project.ledger()) == ["add 2 3", "at gate", "sent"]


def test_a_stop_at_the_budget_leaves_one_result_for_each_call(project, mock):
    project.open("gate")
    mock.script = [Reply(three_calls("gate"), usage={"input_tokens": 6400}), "done"]
    run = ask(project, "tokens")
    assert (run.parked()["reason"], turns(mock)) == ("budget", [0])
    assert raise_caps(project, run, max_tokens=50_000) == "done"
    assert results(mock.requests[1]) == [("gate", False), ("sent", False), ("5", False)]
    assert sorted(project.ledger()) == ["add 2 3", "at gate", "sent"]


def test_a_kill_just_after_an_effect_parks_the_run_and_never_repeats_it(project, mock, points):
    mock.script = [tool_use("effect", line="email"), "done"]
    with points.trap("actor.after_tool", name="effect") as trap:
        run = ask(project)
        trap.wait()
        run.kill()
    assert run.parked()["reason"] == "in_doubt"
    project.api.resolve(run.id, done="it went")
    assert (output(run.resume()), project.ledger()) == ("done", ["email"])
    assert (turns(mock), results(mock.requests[1])) == ([0, 1], [("it went", False)])


def test_thinking_and_its_prefix_go_back_unchanged_after_a_kill_and_an_edit(project, mock):
    thoughts = [thinking("a plan"), thinking(""), thinking(redacted=True)]
    mock.script = [[*thoughts, ADD], Reply([*thoughts, ADD], faults=HANG), "done"]
    run = ask(project, "edited")
    stalled(mock, 2)
    project.app(APP.replace("The first wording", "New words").replace("Add two", "Sum two"))
    run.kill()
    assert (output(run), turns(mock)) == ("done", [0, 1, 1, 2])
    assert mock.requests[2].body == mock.requests[1].body
    sent = mock.requests[3].messages[1]["content"]
    assert [x.items() <= y.items() for x, y in zip(thoughts, sent, strict=False)] == [True] * 3

    mock.script = ["done"]
    assert (output(ask(project, "edited")), mock.requests[-1].system) == ("done", "New words.")


def test_empty_and_ill_formed_text_is_never_rejected_before_or_after_a_kill(project, mock):
    calls = [tool_use("odd", kind=kind) for kind in ("empty", "blank", "surrogate")]
    mock.script = [["", " ", *calls], Reply(ADD, faults=HANG), [], "done", "done"]
    run = ask(project, prompt="lone \ud800")
    stalled(mock, 2)
    run.kill()
    run.result()
    assert mock.requests[1].body == mock.requests[2].body
    assert [error for _, error in results(mock.requests[1])] == [False] * 3

    mock.script = lambda request: "done"
    assert output(ask(project, after=run.id)) == "done"
    assert {request.status for request in mock.requests} == {200}


# Broken replies


@pytest.mark.parametrize(
    "faults",
    [
        [Fault.error_event(), Fault.early_end()],
        [Fault.drop(), Fault.html()],
        [Fault.error(529, retry_after="soon"), Fault.html(502)],
    ],
    ids=lambda faults: "-".join(fault.kind for fault in faults),
)
def test_a_broken_reply_is_asked_for_again_and_runs_no_tool(project, mock, faults):
    mock.script = [Reply(["Adding.", ADD], faults=faults), "done"]
    result = ask(project).result()
    assert (result["output"], turns(mock), project.ledger()) == ("done", [0, 0, 0, 1], ["add 2 3"])
    assert result["usage"]["tokens"] >= billed(mock)
    if not any(request.tokens for request in mock.requests[:2]):
        assert result["usage"]["tokens"] == billed(mock)


def test_a_call_cut_by_max_tokens_does_not_run_and_the_model_is_told(project, mock):
    mock.script = [Reply(ADD, stop_reason="max_tokens"), tool_use("add", a=1), "done"]
    assert (output(ask(project)), project.ledger()) == ("done", ["add 1 1"])
    assert mock.requests[1].messages[-1]["role"] == "user"


def test_a_cut_reply_never_completes_the_run(project, mock):
    mock.script = lambda request: Reply("The answer is", stop_reason="max_tokens")
    run = ask(project)
    assert (run.parked()["reason"], len(mock.requests)) == ("blocked", 3)
    mock.script = lambda request: "The answer is 5."
    assert output(run.resume()).endswith("The answer is 5.")


def test_a_bad_call_gets_an_error_result_and_the_loop_goes_on(project, mock):
    bad = [
        (tool_use("invented"), "invented"),
        (tool_use("add", a="two"), "int"),
        (tool_use("add", b=2), "a"),
        (tool_use("add", a=1, extra=2), "extra"),
        (tool_use("pay", to="Ann"), "amount"),
        (tool_use("odd", kind="raise"), "no such thing"),
    ]
    mock.script = [[*(call for call, _ in bad), ADD], "done"]
    assert (output(ask(project)), project.ledger()) == ("done", ["add 2 3"])
    *errors, good = results(mock.requests[1])
    for (text, is_error), (_, cause) in zip(errors, bad, strict=True):
        assert is_error and cause in text
    assert good == ("5", False)


# Waiting out trouble


def test_a_long_rate_limit_is_a_wait_that_holds_no_process(project, mock):
    mock.script = [Fault.error(429, retry_after=3600)]
    run = ask(project)
    until(lambda: (project.show(run.id) or {}).get("status") == "waiting")
    until(lambda: not project.pids("actor"))
    assert (len(mock.requests), run.show()["usage"]["tokens"]) == (1, 0)
    project.api.cancel(run.id)
    assert (run.end(), len(mock.requests)) == ("cancelled", 1)


def test_a_bad_key_parks_the_run_until_it_is_mended(project, mock):
    mock.script, mock.api_key = ["done"], "another"
    run = ask(project)
    assert (run.parked()["reason"], [r.status for r in mock.requests]) == ("blocked", [401])
    mock.api_key = KEY
    assert (output(run.resume()), run.show()["usage"]["tokens"]) == ("done", billed(mock))


def test_the_command_that_show_suggests_gives_up_a_blocked_step(project, mock):
    mock.script = [Fault.error(400)]
    run = ask(project)
    project.cli(*shlex.split(run.parked()["next"][-1]["command"])[1:])
    with pytest.raises(RunFailed, match="AgentError: TEXT"):
        run.resume().result()
    assert len(mock.requests) == 1


@pytest.mark.parametrize("status", [400, 429])
def test_a_spend_limit_parks_the_run_and_keeps_its_turns(project, mock, status):
    limit = Fault.error(status, error_code="enforced_spend_limit_reached", retry_after=0)
    mock.script = [ADD, Reply("done", faults=[limit])]
    run = ask(project)
    assert (run.parked()["reason"], turns(mock)) == ("blocked", [0, 1])
    assert (output(run.resume()), turns(mock), project.ledger()) == ("done", [0, 1, 1], ["add 2 3"])


def test_a_long_outage_parks_the_run_and_a_resume_is_patient_again(project, mock):
    mock.script = [Reply("done", faults=[Fault.error(503, retry_after=0.001)] * 22)]
    run = ask(project)
    assert (run.parked()["reason"], len(mock.requests)) == ("blocked", 20)
    assert output(run.resume()) == "done"


def test_the_key_reaches_no_file_or_error_even_if_the_server_echoes_it(project, mock):
    echo = f"injected: bad key {KEY}"
    faults = [Fault.error(500, echo), Fault.error_event(529, echo), Fault.error(401, echo)]
    mock.script = [Reply("done", faults=faults)]
    run = ask(project)
    with pytest.raises(PerdureError, match="bad key") as raised:
        run.result()
    assert KEY not in f"{raised.value} {run.show()} {run.events()}"
    assert output(run.resume()) == "done"
    files = {path: path.read_bytes() for path in project.folder.rglob("*") if path.is_file()}
    assert any(b"bad key" in data for data in files.values())
    assert [path for path, data in files.items() if KEY.encode() in data] == []


# Budgets


def steady(request):
    """Five turns of 1,000 output tokens each. The first try of the second one hangs."""
    faults = HANG if request.turn == 1 else ()
    return Reply(ADD if request.turn < 4 else "done", usage={"output_tokens": 1000}, faults=faults)


@pytest.mark.parametrize("agent", ["tokens", "dollars"])
def test_a_cap_holds_across_kills_and_counts_the_calls_that_were_cut_off(
    project, mock, points, agent
):
    mock.script = steady
    with points.trap("actor.after_record", name="agent.turn") as trap:
        run = ask(project, agent)
        trap.wait()
        run.kill()
    stalled(mock, 2)
    run.kill()
    parked = run.parked()
    usage, cut, count = parked["usage"], mock.requests[1], len(mock.requests)
    assert (parked["reason"], turns(mock)[:3], usage["cut_off_calls"]) == ("budget", [0, 1, 1], 1)
    assert usage["cut_off_tokens"] >= cut.tokens and usage["cut_off_cost_usd"] >= cost_usd(cut)
    assert usage["tokens"] - usage["cut_off_tokens"] == billed(mock) - cut.tokens
    assert usage["cache_read_tokens"] > 0
    assert usage["tokens"] <= 7000 if agent == "tokens" else usage["cost_usd"] <= 0.22

    again = start(project, agent, {"prompt": run.id}, run.id)
    assert (again.parked()["usage"], len(mock.requests)) == (usage, count)
    assert raise_caps(project, run, max_tokens=100_000, max_cost_usd=10) == "done"
    assert run.show()["usage"]["cut_off_calls"] == 1


@pytest.mark.parametrize(
    ("point", "requests", "cut_off"),
    [("before_intent", 1, 0), ("before_tool", 1, 1), ("after_tool", 2, 1), ("after_record", 1, 0)],
)
def test_only_a_reserved_and_unrecorded_call_counts_as_cut_off(
    project, mock, points, point, requests, cut_off
):
    mock.script = ["done"]
    with points.trap(f"actor.{point}", name="agent.turn") as trap:
        run = ask(project)
        trap.wait()
        run.kill()
    usage = run.result()["usage"]
    assert (len(mock.requests), usage["cut_off_calls"]) == (requests, cut_off)
    assert usage["tokens"] >= billed(mock)


def test_a_reply_limit_that_shrinks_to_fit_the_budget_still_exceeds_the_thinking_budget(
    project, mock
):
    mock.script = lambda request: Reply([thinking("hm"), ADD], usage={"output_tokens": 2000})
    parked = ask(project, "thinker").parked()
    assert parked["reason"] == "budget"
    assert 0 < parked["usage"]["tokens"] == billed(mock) <= 7000


def test_an_unknown_price_is_never_zero_and_cannot_be_capped(project, mock):
    mock.script = ["done"]
    assert ask(project, "listed").result()["usage"]["cost_usd"] > 0
    assert ask(project, "unpriced").result()["usage"]["cost_usd"] is None
    with pytest.raises(PerdureError, match="price"):
        ask(project, "unpriced_cap").result()
    assert len(mock.requests) == 2


def test_a_kill_does_not_give_running_time_back_and_the_command_line_raises_caps(project, mock):
    mock.script = [tool_use("pause", gate="gate"), "done"]
    run = ask(project, "timed")
    project.noted("at gate")
    for attempt in (1, 2):  # Neither process lives for the three seconds that both do together.
        time.sleep(2)
        if attempt == 1:
            run.kill()
            until(
                lambda: project.ledger().count("at gate") == 2 or run.show()["status"] == "parked"
            )
    project.open("gate")
    assert (run.parked()["reason"], turns(mock)) == ("budget", [0])

    caps = ["--max-wall-clock", "600", "--max-tokens", "90000", "--max-cost-usd", "2.5"]
    assert project.json("resume", run.id, *caps, env=SCREEN)["output"] == "done"
    assert {600, 90000, 2.5} <= set(run.show()["budget"].values())


# The context window


def is_summary(request):
    return request.system.startswith("Summarize")


def reader(size, times):
    """Reads `times` times, whatever happens to the conversation."""
    asked = set()

    def script(request):
        if is_summary(request):
            return "A summary of the reading."
        asked.add(json.dumps(request.messages))
        return tool_use("read", size=size) if len(asked) <= times else "done"

    return script


@pytest.mark.parametrize(("agent", "most_rejected"), [("small", 0), ("plain", 2)])
def test_a_result_larger_than_the_window_is_cut_or_compacted(project, mock, agent, most_rejected):
    mock.script, mock.context_window = reader(500_000, times=1), 8000
    assert output(ask(project, agent)) == "done"
    assert sum(request.status == 400 for request in mock.requests) <= most_rejected


def test_a_long_conversation_is_compacted_once_for_good(project, mock, points):
    mock.context_window = 8000
    mock.script = reader(4000, times=9)
    with points.trap("actor.after_record", name="agent.compact") as trap:
        run = ask(project, "small")
        trap.wait()
        before = len(mock.requests)
        run.kill()
    assert output(run) == "done"
    assert is_summary(mock.requests[before - 1]) and not is_summary(mock.requests[before])
    assert run.id in mock.requests[before].prompt and "A summary" in mock.requests[before].prompt
    assert {(request.status, request.attempt) for request in mock.requests} == {(200, 1)}
    assert run.show()["usage"]["tokens"] == billed(mock)


@pytest.mark.parametrize(
    "overflow",
    [Fault.error(413), Reply(ADD, stop_reason="model_context_window_exceeded")],
    ids=["413", "stop_reason"],
)
def test_an_overflow_that_the_api_reports_is_compacted(project, mock, overflow):
    def script(request):
        if is_summary(request):
            return "A summary."
        if "A summary" in request.prompt:
            return "done"
        return overflow if request.turn else tool_use("read", size=4000)

    mock.script = script
    assert (output(ask(project)), project.ledger(), len(mock.requests)) == ("done", [], 4)


def test_a_prompt_that_can_never_fit_stops_after_a_few_tries(project, mock):
    mock.script, mock.context_window = lambda request: "A summary.", 50
    with pytest.raises(RunFailed, match="prompt is too long"):
        ask(project).result()
    assert len(mock.requests) <= 6


# Approvals

PAY = tool_use("pay", to="Ann", amount=5)


def test_an_approval_is_asked_once_and_covers_one_try(project, mock, points):
    mock.script = [PAY, PAY, "done"]
    with points.trap("journal.before_commit", kind="approval_requested") as trap:
        run = ask(project)
        trap.wait()
        run.kill()
    parked = run.parked()
    (pending,) = parked["approvals"]
    assert (parked["reason"], parked["pid"]) == ("approval", None)
    assert (pending["name"], pending["arguments"]) == ("pay", PAY["input"])
    project.kill("supervisor")
    assert run.resume().parked()["approvals"] == [pending]
    assert len(run.events("approval_requested")) == 1

    with points.trap("actor.after_tool", name="pay") as trap:
        project.api.approve(run.id)
        run.resume()
        trap.wait()
        run.kill()
    assert run.parked()["reason"] == "in_doubt"
    project.api.resolve(run.id, done="paid")
    (same_again,) = run.resume().parked()["approvals"]
    assert same_again["step"] != pending["step"]

    project.api.deny(run.id, reason="once is enough")
    assert (output(run.resume()), turns(mock)) == ("done", [0, 1, 2])
    ((text, is_error),) = results(mock.requests[2])
    assert is_error and "once is enough" in text
    assert project.ledger() == ["pay Ann 5"]


def test_each_of_several_approvals_gets_its_own_answer(project, mock):
    mock.script = [[PAY, tool_use("pay", to="Bob", amount=9)], "done"]
    run = ask(project)
    steps = {x["arguments"]["to"]: x["step"] for x in run.parked()["approvals"]}
    with pytest.raises(PerdureError, match="step"):
        project.api.approve(run.id)
    project.api.deny(run.id, step=steps["Ann"])
    project.api.approve(run.id, step=steps["Bob"])
    assert (output(run.resume()), project.ledger()) == ("done", ["pay Bob 9"])
    assert [is_error for _, is_error in results(mock.requests[1])] == [True, False]
    with pytest.raises(PerdureError):
        project.api.approve(run.id)


def test_the_command_line_shows_approves_and_denies_a_call_of_a_plain_actor(project):
    yes, no = (start(project, "till", {"to": to}, project.new_id()) for to in ("Ann\x1b[2J", "Bob"))
    assert yes.parked()["reason"] == no.parked()["reason"] == "approval"
    shown = project.cli("show", yes.id).stdout
    assert "Ann" in shown and "[2J" in shown and "\x1b" not in shown
    assert project.ledger() == []
    project.cli("approve", yes.id)
    project.cli("deny", no.id, "--reason", "too dear")
    assert yes.resume().result() == "paid"
    denied = no.resume().result()
    assert denied.startswith("Denied") and "too dear" in denied
    assert project.ledger() == ["pay Ann\x1b[2J 5"]


def test_a_terminal_shows_text_as_it_arrives_and_asks_for_approval_in_place(project, mock):
    rest = threading.Event()
    answer = Reply("early \x1b[2J|and later.", pause=rest)
    mock.script = [tool_use("pay", to="Annabel", amount=5), answer]
    terminal = Terminal(project, "run", "app.py:plain", "--input", '{"prompt": "on a terminal"}')
    until(lambda: "Annabel" in terminal.text() and "[y" in terminal.text().lower())
    assert project.ledger() == []
    terminal.type("y")
    until(lambda: "early" in terminal.text())
    assert "later" not in terminal.text()
    rest.set()
    assert "and later." in terminal.finish()
    assert "early \x1b[2J" not in terminal.text()
    assert project.ledger() == ["pay Annabel 5"]
