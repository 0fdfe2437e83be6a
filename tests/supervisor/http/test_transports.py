"""A client does the same on the control socket and over HTTP."""

import asyncio
import datetime as dt
import math
import socket
import uuid
from decimal import Decimal

import pydantic
import pytest
import trio

from actors import DeliveryError, RunCancelled, RunFailed, RunParked, StoreError, UsageError
from supervisor.api import connect, connect_async
from tests.supervisor.http import shop
from tests.support.project import in_background, kill
from tests.support.sandbox import until


@pytest.fixture(params=["socket", "http"])
def options(request, served):
    """A user of its own hides the other tests' runs."""
    if request.param == "http":
        return {"store": served.url, "token": served.operator, "user": uuid.uuid4().hex}
    return {"store": served.sandbox.store, "execute": False, "user": uuid.uuid4().hex}


@pytest.fixture
def client(options):
    with connect(**options) as client:
        yield client


def parked(client, id):
    with pytest.raises(RunParked) as caught:
        client.wait(id)
    return caught.value


def test_values_keep_their_types(client):
    order = shop.Order(item="tea", count=2)
    assert client.run(shop.buy, {"order": order}) == shop.Receipt(("tea",) * 2, Decimal("2.20"))
    assert client.run("buy", {"order": {"item": "tea"}})["total"] == Decimal("1.10")
    value = [b"\xff", dt.datetime(2030, 1, 2, 3), math.inf, 1 << 70, {1: "\ud800"}]
    assert client.run("echo", {"value": value}) == value
    assert client.run(shop.secret) == pydantic.SecretStr("hunter2")


@pytest.mark.parametrize("id", ["a/b", "..", "é ?#%2F"])
def test_an_id_is_any_text_and_names_one_run(client, id):
    for _ in range(2):
        assert client.start("echo", {"value": 1}, id=id) == id
    assert (client.wait(id), client.show(id)["id"], client.show(id)["target"]) == (1, id, "echo")
    with pytest.raises(UsageError, match="another actor or input"):
        client.start("echo", {"value": 2}, id=id)


@pytest.mark.parametrize(
    ("actor", "input", "said"),
    [
        ("bye", {}, "did you mean 'buy'.*the names are batch, broken, buy"),
        ("buy", {}, "lacks the key 'order'"),
        ("buy", {"order": {"item": "tea"}, "nite": ""}, "did you mean 'note'"),
        ("buy", {"order": {"item": "tea", "count": 0}}, r"order\.count"),
        ("buy", {"order": {"item": "unicorn"}}, "there are none"),
    ],
)
def test_a_wrong_name_or_input_is_refused_and_starts_nothing(client, actor, input, said):
    with pytest.raises(UsageError, match=said):
        client.start(actor, input)
    assert client.list() == []


def test_a_run_with_no_result_raises_why(client):
    with pytest.raises(RunFailed, match="no luck") as failed:
        client.run("broken", id="b")
    assert (failed.value.id, failed.value.error) == ("b", "ValueError: no luck")
    client.start("listen", id="l", deadline=dt.timedelta(hours=1), max_memory="1GB")
    with pytest.raises(TimeoutError):
        client.wait("l", timeout=0.05)
    client.cancel("l")
    with pytest.raises(RunCancelled):
        client.wait("l")
    for verb in (client.wait, client.show, client.log, client.cancel, client.stream):
        with pytest.raises(UsageError, match="no run 'nobody'"):
            verb("nobody")


def test_messages_start_a_run_and_come_once(client):
    for message, key in ((b"one", "k"), (b"one", "k"), ("two", None), ("two", None), ("end", None)):
        client.send("l", message, key=key, start="listen")
    assert client.wait("l") == [b"one", "two", "two"]
    for id in ("l", "nobody"):
        with pytest.raises(DeliveryError):
            client.send(id, "late")


def test_calls_are_approved_denied_and_resolved(client):
    for id, actor in (("yes", "refunder"), ("no", "refunder"), ("doubt", "payer")):
        client.start(actor, id=id)
    assert (parked(client, "yes").reason, parked(client, "no").id) == ("approval", "no")
    with pytest.raises(UsageError, match="did you mean 'cents'"):
        client.approve("yes", arguments={"cent": 1})
    client.approve("yes", by="Bo", arguments={"cents": 600})
    assert client.wait("yes") == 600
    client.deny("no", reason="too much")
    with pytest.raises(RunFailed, match="too much"):
        client.wait("no")
    assert parked(client, "doubt").reason == "in_doubt"
    with pytest.raises(RunParked):
        client.resume("doubt", max_tokens=5)
    client.resolve("doubt", done="sent")
    assert (client.wait("doubt"), client.show("doubt")["budget"]["max_tokens"]) == ("sent", 5)


def test_views_are_those_of_the_store(client, served, options):
    assert client.run("count", {"to": 3}, id="c") == 3
    assert client.run("parent", id="p") == dt.date(2030, 1, 2)
    with served.sandbox.client(user=options["user"]) as local:
        until(lambda: not any(row["run"] in ("c", "p", "p/1") for row in local.ps()))
        for view in ("log", "checkpoints"):
            assert getattr(client, view)("c") == getattr(local, view)("c") != []
        assert list(client.follow("c")) == local.log("c")
        assert client.show("p/1") | {"next": []} == local.show("p/1") | {"next": []}
        assert (client.list(), client.apps()) == (local.list(), local.apps())
    assert [run["id"] for run in client.list(limit=2)] == ["p", "p/1"]
    chosen = client.list(actor="count", status=["completed"], since=dt.timedelta(hours=1))
    assert ([run["id"] for run in chosen], client.list(older_than=3600)) == (["c"], [])


def test_a_stream_goes_on_from_a_cursor(client):
    client.send("l", "one", start="listen")
    stream = client.stream("l", also=["message"])
    first = next(item for item in stream if item["kind"] == "emit")
    stream.close()
    for message in ("two", "end"):
        client.send("l", message)
    rest = list(client.stream("l", first["cursor"]))
    assert [item["value"] for item in (first, *rest) if item["kind"] == "emit"] == ["one", "two"]
    assert list(client.stream("l", rest[-1]["cursor"])) == []
    with pytest.raises(UsageError, match="cursor"):
        list(client.stream("l", "nonsense"))


@pytest.mark.parametrize("library", ["asyncio", "trio"])
def test_the_async_client_does_the_same(options, library):
    async def main():
        async with connect_async(**options) as client:
            await client.send("l", "one", start="listen")
            emitted = []
            async for item in client.stream("l"):
                if item["kind"] == "emit":
                    emitted.append(item["value"])
                    await client.send("l", "end")
            last = [event async for event in client.follow("l")][-1]
            return emitted, await client.wait("l"), (await client.show("l"))["status"], last["kind"]

    got = trio.run(main) if library == "trio" else asyncio.run(main())
    assert got == (["one"], ["one"], "completed", "run_completed")


def test_closing_ends_the_calls_that_wait(client):
    client.start("listen", id="l")
    waiting = in_background(client.wait, "l")
    until(lambda: client.show("l")["status"] == "running")
    client.close()
    with pytest.raises(UsageError, match="closed"):
        waiting.result(60)


def test_a_verb_with_no_route_says_so(served, tmp_path):
    with connect(served.url, token=served.operator) as client:
        for verb in (
            lambda: client.backup(tmp_path / "b.db"), lambda: client.prune(older_than=0),
            lambda: client.fork("r", at=1), client.check, client.ps, client.verify, client.stop,
            client.reload,
        ):  # fmt: skip
            with pytest.raises(UsageError, match="no route"):
                verb()
        with pytest.raises(UsageError, match="not the path or module"):
            client.start("shop.py:echo")


def test_a_wrong_token_or_address_is_named(served):
    with pytest.raises(UsageError, match="needs token="):
        connect(served.url)
    with (
        connect(served.url, token="wrong") as client,
        pytest.raises(UsageError, match="valid token"),
    ):
        client.list()
    with connect(f"{served.url}/x", token=served.operator) as client:  # noqa: SIM117
        with pytest.raises(UsageError, match="no such route"):
            client.list()


def test_a_client_rides_out_the_death_of_the_server_and_a_restart_of_the_daemon(own):
    with connect(own.url, token=own.operator) as client:
        client.send("l", "one", start="listen")
        heard = in_background(
            lambda: [x["value"] for x in client.stream("l") if x["kind"] == "emit"]
        )
        result = in_background(client.wait, "l")
        kill(own.sandbox.pids("http")[0])
        client.send("l", "two")
        own.daemon.stop()
        sent = in_background(client.send, "l", "end")
        own.start(own.url.rpartition(":")[2])
        assert (sent.result(60), heard.result(60), result.result(60)) == (
            None,
            *[["one", "two"]] * 2,
        )


def test_a_daemon_that_never_answers_is_a_store_error(monkeypatch):
    monkeypatch.setattr("supervisor._client.remote.transport._FIRST_PATIENCE_S", 0.1)
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))  # It does not listen, and nobody else can.
        with connect(f"http://127.0.0.1:{unused.getsockname()[1]}", token="t") as client:  # noqa: SIM117
            with pytest.raises(StoreError, match="cannot use the daemon at"):
                client.list()


def test_a_batch_its_children_and_its_retry(client):
    options = {"priority": -2, "group": "g", "delay": dt.timedelta(milliseconds=1)}
    assert client.run("batch", id="b", **options) == ["RunFailed"] * 2
    shown = client.show("b")
    assert (shown["priority"], shown["group"], shown["progress"]["failed"]) == (-2, "g", 2)
    assert [run["id"] for run in client.list(parent="b")] == ["b/1.0", "b/1.1"]
    assert client.retry("b") == client.retry("b") == "b-retry"
    assert client.resume("b-retry", wait=False) is None
    assert client.wait("b-retry") == ["RunFailed"] * 2
    assert [run["id"] for run in client.list(parent="b-retry")] == ["b/1.0-retry", "b/1.1-retry"]
    with pytest.raises(UsageError, match="no run 'c'"):
        client.retry("c")
