"""What a client sees is the same in a `Simulation` and under `perdure serve`."""

import uuid
from pathlib import Path

import pytest

from actors import RunCancelled, RunFailed, RunParked, UsageError
from chaos import Simulation
from chaos.mock import MockAnthropic
from supervisor.tree import Queue
from tests.chaos.simulation import agents, app
from tests.support.sandbox import Sandbox, until


@pytest.fixture(scope="module")
def daemon(tmp_path_factory):
    sandbox = Sandbox(tmp_path_factory.mktemp("contract"))
    (sandbox.folder / "perdure.toml").write_text("[queues.single]\nconcurrency = 1\n")
    with MockAnthropic(agents.SCRIPT) as mock:
        try:
            process = sandbox.start("serve", "--config", "perdure.toml", env=mock.env)
            until(lambda: process.poll() is not None or sandbox.pids("journal"))
            assert process.poll() is None, process.communicate()
            yield sandbox
            process.terminate()
            sandbox.finish(process)
        finally:
            sandbox.close()


@pytest.fixture(params=["simulated", "replayed", "real"])
def client(request):
    if request.param == "real":  # A user of its own hides the other tests' runs.
        made = request.getfixturevalue("daemon").client(user=uuid.uuid4().hex)
    else:
        made = Simulation(
            model=agents.SCRIPT,
            replay_every_step=request.param == "replayed",
            queues={"single": Queue(concurrency=1)},
        )
    with made:
        yield made
        assert made.verify()["problems"] == []


@pytest.fixture
def ledger(tmp_path):
    (tmp_path / "ledger").touch()
    return str(tmp_path / "ledger")


def lines(ledger):
    return Path(ledger).read_text().splitlines()


def call(client, name, *args):
    return client.start(app.calling, {"name": name, "args": list(args)})


def parked(client, id):
    with pytest.raises(RunParked) as caught:
        client.wait(id)
    return caught.value.reason


def test_a_result_has_its_type_and_is_stored(client, ledger):
    input = {"ledger": ledger, "order": 7}
    for _ in range(2):
        assert client.run(app.receipt, input, id="r") == app.Receipt(7, ("a", "b"))
    assert client.wait("r") == {"order": 7, "lines": ["a", "b"]}
    assert lines(ledger) == ["a", "b"]
    with pytest.raises(UsageError, match="input"):
        client.run(app.receipt, input | {"order": 8}, id="r")


@pytest.mark.parametrize("where", [app.__name__, app.__file__], ids=["module", "file"])
def test_a_target_may_be_a_string(client, where):
    assert client.run(f"{where}:impatient") == "nothing came"
    with pytest.raises(UsageError, match="absent"):
        client.run(f"{where}:absent")


def test_bad_input_and_unknown_ids_are_refused(client):
    with pytest.raises(UsageError, match="order"):
        client.run(app.receipt, {"ledger": "", "order": "seven"})
    for verb in (client.wait, client.show, client.log, client.cancel, client.approve):
        with pytest.raises(UsageError, match="nobody"):
            verb("nobody")
    assert client.list() == []


def test_map_gather_and_race(client):
    assert client.run(app.parallel) == [[2, 4, 6], [10, 10], 10]


def test_an_exception_fails_the_run(client):
    with pytest.raises(RunFailed, match="ValueError: no stock"):
        client.run(app.failing, id="f")
    assert 'raise ValueError("no stock")' in client.show("f")["traceback"]


@pytest.mark.parametrize(("failures", "result"), [(2, 3), (3, ["ConnectionError", "try 3"])])
def test_a_tool_is_retried(client, ledger, failures, result):
    assert client.wait(call(client, "flaky", ledger, failures)) == result
    assert lines(ledger) == ["try"] * 3


def test_an_async_tool_times_out(client):
    assert client.wait(call(client, "hang"))[0] == "TimeoutError"


@pytest.mark.parametrize(
    ("answer", "result", "tries"),
    [
        ({"done": "seen"}, "seen", 1),
        ({"retry": True}, "charged", 2),
        ({"fail": "lost"}, ["Resolved", "lost"], 1),
    ],
)
def test_a_person_resolves_a_call_in_doubt(client, ledger, answer, result, tries):
    id = call(client, "charge", ledger)
    assert parked(client, id) == "in_doubt"
    assert [doubt["name"] for doubt in client.show(id)["in_doubt"]] == ["charge"]
    client.resolve(id, **answer)
    assert client.wait(id) == result
    assert lines(ledger) == ["charge"] * tries


def test_a_hook_resolves_a_call_in_doubt(client, ledger):
    assert client.wait(call(client, "reconciled", ledger)) == "found"
    assert lines(ledger) == ["charge"]


def test_a_call_waits_for_approval(client, ledger):
    id = call(client, "refund", ledger, 7)
    assert parked(client, id) == "approval"
    (request,) = client.show(id)["approvals"]
    assert (request["arguments"], lines(ledger)) == ({"ledger": ledger, "order": 7}, [])
    client.approve(id)
    assert (client.wait(id), lines(ledger)) == ("refunded", ["refund 7"])


def test_a_denied_call_is_never_made(client, ledger):
    id = call(client, "refund", ledger, 7)
    assert parked(client, id) == "approval"
    client.deny(id, reason="too late")
    kind, message = client.wait(id)
    assert (kind, "too late" in message, lines(ledger)) == ("Denied", True, [])


def test_a_message_with_a_key_arrives_once(client):
    id = client.start(app.counter)
    for message, key in [(3, "a"), (3, "a"), (4, None)]:
        client.send(id, message, key=key)
    with pytest.raises(TimeoutError):
        client.wait(id, timeout=0.05)
    client.send(id, "stop")
    assert client.wait(id) == 7
    assert [each["state"] for each in client.checkpoints(id)] == [3, 7, 7]
    with pytest.raises(UsageError):
        client.send(id, 1)


def test_a_parent_asks_its_child(client):
    assert client.run(app.shop) == [5, 7]


def test_a_parent_gets_the_result_or_failure_of_each_child(client, ledger):
    assert client.run(app.family, {"ledger": ledger}, id="p") == ["Receipt", "p/2", "failed"]
    assert [(run["id"], run["parent"], run["status"]) for run in client.list()] == [
        ("p", None, "completed"),
        ("p/1", "p", "completed"),
        ("p/2", "p", "failed"),
    ]


def test_a_cancel_reaches_descendants(client):
    id = client.start(app.guardian)
    next(event for event in client.follow(id) if event["name"] == "ctx.spawn")
    client.cancel(id)
    for each in (id, "ward"):
        with pytest.raises(RunCancelled):
            client.wait(each)


def test_a_deadline_fails_the_run(client):
    with pytest.raises(RunFailed, match="deadline"):
        client.run(app.counter, deadline=0.1)


def test_a_fork_repeats_only_what_follows_its_point(client, ledger):
    result = client.run(app.receipt, {"ledger": ledger, "order": 7}, id="r")
    at = next(event["seq"] for event in client.log("r") if event["kind"] == "step_completed")
    report = client.fork("r", at=at, new_id="again")
    assert [repeat["name"] for repeat in report["repeats"]] == ["write"]
    assert client.wait("again") == {"order": result.order, "lines": ["a", "b"]}
    assert lines(ledger) == ["a", "b", "b"]


def test_prune_removes_finished_runs_and_frees_their_ids(client):
    client.run(app.impatient, id="old")
    waiting = client.start(app.counter)
    assert client.prune(older_than=3600)["removed"] == []
    until(lambda: client.prune(older_than=0)["removed"], timeout_s=10)  # Once its process is gone.
    assert [run["id"] for run in client.list()] == [waiting]
    assert client.run(app.shop, id="old") == [5, 7]


def test_check_and_a_replay_both_notice_an_edit(client, ledger):
    id = client.start(app.order, {"ledger": ledger})
    assert parked(client, id) == "approval"
    assert client.check() == {"ok": True, "runs": 1, "problems": []}
    (problem,) = client.check(target=app.edited_order)["problems"]
    assert (problem["id"], problem["reason"], problem["step"]) == (id, "diverged", "1")
    with pytest.raises(RunParked, match="diverged"):
        client.resume(id, target=app.edited_order)
    with pytest.raises(RunParked, match="approval"):
        client.resume(id, target=app.order)
    client.approve(id)
    assert (client.wait(id), lines(ledger)) == ("refunded", ["reserve", "refund 1"])


def test_a_queue_limits_how_many_runs_are_live(client, ledger):
    for id in [client.start(app.visit, {"ledger": ledger}, queue="single") for _ in range(2)]:
        client.wait(id)
    assert lines(ledger) == ["in", "out"] * 2


def test_an_agent_calls_a_tool_and_waits_out_an_overload(client):
    result = client.run(agents.doubler, {"prompt": str(uuid.uuid4())}, id="a")
    assert (result.output, result.usage.calls) == ("It is 42.", 2)
    assert client.show("a")["usage"]["cost_usd"] == pytest.approx(
        (10 * result.usage.input_tokens + 50 * result.usage.output_tokens) / 1e6
    )
    events = client.log("a")
    assert [(event["kind"], event["value"]) for event in events if event["name"] == "double"] == [
        ("call_begun", {"number": 21}),
        ("step_completed", 42),
    ]
    assert [event["kind"] for event in events].count("model_started") == 3


def test_a_budget_parks_the_run_until_it_is_raised(client):
    id = client.start(agents.thrifty, {"prompt": str(uuid.uuid4())})
    assert parked(client, id) == "budget"
    assert client.show(id)["usage"]["calls"] == 0
    assert client.resume(id, max_tokens=100_000)["output"] == "It is 42."


def test_show_list_and_log_describe_a_run(client, ledger):
    client.run(app.receipt, {"ledger": ledger, "order": 7}, id="r")
    events = client.log("r")
    assert [event["seq"] for event in events] == list(range(1, len(events) + 1))
    assert list(client.follow("r")) == events
    assert [(e["kind"], e["step"]) for e in events if not e["kind"].startswith("attempt_")] == [
        ("run_started", None),
        ("log", None),
        ("step_started", "1"),
        ("step_completed", "1"),
        ("timer_started", "2"),
        ("step_completed", "2"),
        ("step_started", "3"),
        ("step_completed", "3"),
        ("run_completed", None),
    ]
    shown, (row,) = client.show("r"), client.list(status="completed", actor="receipt", since=60)
    assert (shown["input"]["order"], shown["events"], shown["crashes"]) == (7, len(events), [])
    assert shown["result"] == row["result"] == {"order": 7, "lines": ["a", "b"]}
    assert client.list(older_than=60) == []
