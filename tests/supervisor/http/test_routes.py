"""The routes as a program in another language sees them."""

import asyncio
import contextlib
import json
import os
import resource
import socket
import sqlite3
import subprocess
import uuid

import httpx
import pydantic
import pytest
from openapi_core import Config, OpenAPI
from openapi_core.testing import MockRequest, MockResponse

from actors import UsageError
from supervisor._http import limits
from supervisor.api import connect
from tests.supervisor.http import shop
from tests.supervisor.http.conftest import TOKENS
from tests.support.daemon import Daemon
from tests.support.sandbox import until


def new_id():
    return uuid.uuid4().hex


def refusal(response):
    return response.status_code, response.json()["error"]["code"]


def address(served):
    return "127.0.0.1", httpx.URL(served.url).port


def test_every_route_fits_the_openapi_document(served):
    with served.http() as http:
        document = http.get("/v1/openapi.json").json()
    config = Config(extra_media_type_deserializers={"text/event-stream": bytes.decode})
    spec, seen = OpenAPI.from_dict(document, config), set()  # It validates the document itself.

    def validate(response):
        response.read()
        sent = response.request
        request = MockRequest(
            served.url, sent.method.lower(), sent.url.path, args=dict(sent.url.params),
            headers={"Authorization": sent.headers["authorization"]}, data=sent.content or None,
        )  # fmt: skip
        if response.is_success:
            spec.validate_request(request)
        kind = response.headers.get("content-type", "")
        spec.validate_response(
            request, MockResponse(response.content, response.status_code, None, kind)
        )
        parts = sent.url.path.split("/")
        parts[3:4] = ["{id}"] * (len(parts) > 3)
        seen.add(("/".join(parts), sent.method.lower(), response.status_code))

    with served.http(event_hooks={"response": [validate]}, params={"user": new_id()}) as http:
        for id, actor in (("yes", "refunder"), ("no", "refunder"), ("doubt", "payer")) * 2:
            http.post("/v1/runs", json={"actor": actor, "id": id})
            assert http.get(f"/v1/runs/{id}/result").json()["status"] == "parked"
        http.post("/v1/runs/yes/approve", json={"by": "Bo", "arguments": {"cents": 5}})
        http.post("/v1/runs/no/deny", json={"reason": "no"})
        http.post("/v1/runs/doubt/resolve", json={"done": "sent"})
        http.post("/v1/runs/l/messages", json={"message": {"a": 1}, "start": "listen"})
        for verb in ("resume", "interrupt", "cancel"):
            http.post(f"/v1/runs/l/{verb}")
        last = http.get("/v1/runs/l/stream").text.split("id: ")[-1].split()[0]
        http.get("/v1/runs/l/stream", headers={"last-event-id": last})
        assert http.get("/v1/runs/no/result").json()["status"] == "failed"
        assert http.post("/v1/runs/no/retry").json()["retry_of"] == "no"
        for path in ("runs", "runs/no", "runs/yes/log", "runs/nobody", "apps", "openapi.json"):
            http.get(f"/v1/{path}")
        http.get("/healthz")
    described = {
        (path, method, int(status))
        for path, operations in document["paths"].items()
        for method, operation in operations.items()
        for status in operation["responses"].keys() - {"default"}
    }
    assert seen == described | {("/v1/runs/{id}", "get", 404)}


def test_a_client_needs_only_curl(served):
    script = """
    set -eu
    api() {
        path=$1; shift
        curl -sS --noproxy '*' -H "Authorization: Bearer $TOKEN" "$URL/v1/$path" "$@"
    }
    for value in 1 1 2; do
        printf '{"actor": "echo", "id": "%s", "input": {"value": %s}}' $ID $value |
            api runs -d @- -o /dev/null -w '%{http_code}\\n'
    done
    api "runs/$ID%2Fchat/messages" -d '{"message": "héllo", "start": "listen"}' >/dev/null
    api "runs/$ID%2Fchat/messages" -d '{"message": "end"}' >/dev/null
    api "runs/$ID%2Fchat/stream" -N | grep -A1 '^event: emit' | tail -1 | cut -c7-
    api "runs/$ID%2Fchat/result?timeout=60"
    """
    env = {"PATH": os.environ["PATH"], "URL": served.url, "TOKEN": served.web, "ID": new_id()}
    done = subprocess.run(["sh", "-c", script], env=env, capture_output=True, text=True, check=True)
    *statuses, emit, result = done.stdout.splitlines()
    assert statuses == ["201", "200", "409"]
    assert (json.loads(emit)["value"], json.loads(result)["result"]) == ("héllo", ["héllo"])


@pytest.mark.parametrize(
    ("request_line", "body", "refused"),
    [
        ("POST /v1/runs", b'{"actor": "shop.py:echo"}', (400, "invalid")),
        ("POST /v1/runs", b'{"actor": "os:system"}', (400, "invalid")),
        ("POST /v1/runs/r/resume", b'{"target": "a.py:b"}', (400, "invalid")),
        ("POST /v1/runs/r/messages", b'{"message": 1, "start": "a:b"}', (400, "invalid")),
        ("POST /v1/runs", b'{"actor": "nobody"}', (404, "unknown_actor")),
        ("POST /v1/runs", b'{"actor": "echo", "inptu": {}}', (400, "invalid")),
        ("POST /v1/runs", b'{"actor": "echo", "input": {"value": NaN}}', (400, "invalid")),
        ("POST /v1/runs", b'{"actor": "echo", "id": "\\ud800"}', (400, "invalid")),
        ("POST /v1/runs", b'{"actor": "echo", "input": {"value": "\xff"}}', (400, "invalid")),
        ("POST /v1/runs", b'{"actor": "echo", "input": {"value": "wQ=="}, "exact": true}',
         (400, "invalid")),
        ("POST /v1/runs", b"[" * 100_000, (400, "invalid")),
        ("POST /v1/runs", b"", (400, "invalid")),
        ("POST /v1/runs/nobody/cancel", b"", (404, "unknown_run")),
        ("GET /v1/runs/%00", b"", (400, "invalid")),
        ("GET /v1/runs/%FF", b"", (400, "invalid")),
        ("GET /v1/runs?limit=1001", b"", (400, "invalid")),
        ("GET /v1/runs?since=soon", b"", (400, "invalid")),
        ("GET /v1/runs?status=stuck", b"", (400, "invalid")),
        ("GET /v1/runs/r/result?timeout=301", b"", (400, "invalid")),
        ("GET /v1/runs/a/b/c", b"", (404, "unknown_route")),
        ("DELETE /v1/runs/r", b"", (405, "wrong_method")),
    ],
    ids=lambda value: str(value)[:40],
)  # fmt: skip
def test_a_bad_request_gets_json_with_a_code(served, request_line, body, refused):
    with served.http() as http:
        assert refusal(http.request(*request_line.split(), content=body)) == refused


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_body_may_be_a_file_as_people_save_it(served, encoding):
    body = '{"actor": "echo",\r\n "input": {"value": "é"}}'.encode(encoding)
    with served.http() as http:
        assert http.post("/v1/runs", content=body).json()["input"] == {"value": "é"}


def test_a_body_over_the_limit_is_refused_before_it_is_sent(served):
    head = f"POST /v1/runs HTTP/1.1\r\nhost: x\r\nauthorization: Bearer {served.operator}\r\n"
    with socket.create_connection(address(served), timeout=60) as connection:
        connection.sendall(f"{head}content-length: {limits.BODY_BYTES + 1}\r\n\r\n".encode())
        assert connection.recv(4096).startswith(b"HTTP/1.1 413")


def test_lists_and_logs_come_in_pages(served):
    with served.http(params={"user": new_id(), "limit": 2}) as http:
        user = http.params["user"]
        with connect(served.url, user=user, token=served.operator) as client:
            for id in "abcde":
                client.run("count", {"to": 2}, id=id)
            log = client.log("a")

        def pages(path, items, cursor):
            page = http.get(path).json()
            yield page[items]
            while page["next"]:
                page = http.get(path, params={cursor: page["next"]}).json()
                yield page[items]

        ids = ["".join(run["id"] for run in page) for page in pages("/v1/runs", "runs", "before")]
        assert ids == ["ed", "cb", "a"]
        assert list(pages("/v1/runs/a/log", "events", "after")) == [log[:2], log[2:4], log[4:]]


def test_only_the_health_check_needs_no_token(served):
    for token in (None, "wrong", served.operator[:-1]):
        with served.http(token) as http:
            assert http.get("/healthz").json() == {"ok": True}
            for path in ("/v1/runs", "/v1/openapi.json", "/nowhere"):
                assert refusal(http.get(path)) == (401, "unauthorized")


def test_a_reader_changes_nothing(served):
    with served.http() as operator, served.http(served.viewer) as viewer:
        id = operator.post("/v1/runs", json={"actor": "listen"}).json()["id"]
        assert viewer.get(f"/v1/runs/{id}").json()["id"] == id
        verbs = ("messages", "approve", "deny", "resolve", "resume", "cancel", "interrupt")
        for path in ("/v1/runs", *(f"/v1/runs/{id}/{verb}" for verb in verbs)):
            assert refusal(viewer.post(path)) == (403, "forbidden")


def test_a_token_held_to_one_user_reaches_no_other_run(served):
    theirs, unlisted, own = new_id(), new_id(), new_id()
    with served.http() as operator, served.http(served.web) as web:
        operator.post("/v1/runs", json={"actor": "listen", "id": theirs, "user": "bo"})
        operator.post("/v1/runs?user=ada", json={"actor": "payer", "id": unlisted})
        assert web.post("/v1/runs", json={"actor": "refunder", "id": own}).json()["user"] == "ada"
        for id in (theirs, unlisted):
            for path in ("", "/log", "/result", "/stream"):
                assert refusal(web.get(f"/v1/runs/{id}{path}")) == (404, "unknown_run")
            for verb, body in (("cancel", {}), ("interrupt", {}), ("messages", {"message": 1})):
                assert refusal(web.post(f"/v1/runs/{id}/{verb}", json=body)) == (404, "unknown_run")
        listed = {run["id"] for run in web.get("/v1/runs").json()["runs"]}
        assert listed & {theirs, unlisted, own} == {own}
        assert web.get("/v1/runs?actor=payer").json()["runs"] == []
        assert "payer" not in web.get("/v1/apps").text
        assert "payer" not in web.post("/v1/runs", json={"actor": "echo", "id": unlisted}).text
        for response in (
            web.get(f"/v1/runs/{theirs}?user=bo"),
            web.get("/v1/runs?all_users=true"),
            web.post("/v1/runs", json={"actor": "echo", "user": "bo"}),
            web.post("/v1/runs", json={"actor": "payer"}),
            web.post("/v1/runs/new/messages", json={"message": 1, "start": "payer"}),
            *(web.post(f"/v1/runs/{own}/{x}") for x in ("approve", "deny", "resolve", "resume")),
        ):
            assert refusal(response) == (403, "forbidden")

        shown = web.get(f"/v1/runs/{own}/result?exact=true")
        assert shown.json()["status"] == "parked" and served.sandbox.store not in shown.text
        operator.post(f"/v1/runs/{own}/approve?user=ada", json={"by": "Bo"})
        events = web.get(f"/v1/runs/{own}/log").json()["events"]
    (answer,) = (event["info"] for event in events if event["kind"] == "approval_answered")
    assert (answer["by"], answer["token"]) == ("Bo", "operator")


def test_a_held_token_cannot_skip_validation_or_read_a_secret(served):
    with connect(served.url, token=served.web) as client:
        assert client.run(shop.buy, {"order": shop.Order(item="tea")}).items == ("tea",)
        with pytest.raises(UsageError, match="there are none"):
            client.start("buy", {"order": shop.Order.model_construct(item="unicorn")})
        with pytest.raises(UsageError, match="cannot send a secret"):
            client.start("echo", {"value": [pydantic.SecretStr("x")]})
        assert client.run(shop.secret) == "**********"


def test_no_token_reaches_an_actor_or_the_log(served):
    with connect(served.url, token=served.operator) as client:
        seen = client.run("surroundings") + served.daemon.text()
    assert "PYTHONPATH" in seen
    assert [secret for secret in TOKENS.values() if secret.strip() in seen] == []


def test_a_thousand_open_streams_leave_room_for_other_work(own):
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, 4096)), hard))
    ids = [f"l{n}" for n in range(10)]

    async def open_stream(id, token):
        reader, writer = await asyncio.open_connection(*address(own))
        stack.callback(writer.close)
        line = f"GET /v1/runs/{id}/stream?user=ada HTTP/1.1"
        writer.write(f"{line}\r\nhost: x\r\nauthorization: Bearer {token}\r\n\r\n".encode())
        return int((await reader.readline()).split()[1]), reader

    async def main():
        with stack:
            share = limits.OPEN_WAITS // limits.USER_SHARE
            streams = await asyncio.gather(
                *(open_stream(ids[n % 10], own.web) for n in range(share))
            )
            assert share >= 1000 and {status for status, _ in streams} == {200}
            assert (await open_stream("l0", own.web))[0] == 429
            assert (await open_stream("l0", own.viewer))[0] == 200
            assert await asyncio.to_thread(client.run, "count", {"to": 5}) == 5
            for id in ids:
                await asyncio.to_thread(client.send, id, f"to {id}")
            for n, (_, reader) in enumerate(streams):
                await reader.readuntil(f'"to {ids[n % 10]}"'.encode())
        await asyncio.sleep(0)

    with connect(own.url, user="ada", token=own.operator) as client, own.http(own.web) as web:
        for id in ids:
            client.start("listen", id=id)
        stack = contextlib.ExitStack()
        asyncio.run(main())
        until(lambda: web.get("/v1/runs/l0/result?timeout=0").is_success)  # Their places are free.


def test_health_fails_while_the_journal_cannot_write(own):
    with own.http(None) as http:
        until(lambda: http.get("/healthz").is_success)
        with contextlib.closing(sqlite3.connect(own.sandbox.store, timeout=60)) as other:
            other.execute("BEGIN IMMEDIATE")
            until(lambda: http.get("/healthz").status_code == 503)
        until(lambda: http.get("/healthz").is_success)


def test_a_reload_takes_up_a_new_token_and_drops_the_old(sandbox):
    (sandbox.folder / "perdure.toml").write_text('env_file = ".env"\n[http]\nlisten = 0\n')
    (sandbox.folder / ".env").write_text("PERDURE_HTTP_TOKEN=old\n")
    with Daemon(sandbox) as daemon, connect(daemon.url, token="old") as old:
        assert old.list() == []
        (sandbox.folder / ".env").write_text("PERDURE_HTTP_TOKEN=new\n")
        sandbox.cli("reload")
        with connect(daemon.url, token="new") as new:
            assert new.list() == []
        with pytest.raises(UsageError, match="valid token"):
            old.list()


def test_a_daemon_refuses_http_with_no_token_or_no_port(sandbox):
    assert "PERDURE_HTTP_TOKEN" in sandbox.cli("serve", "--http", "0", code=2).stderr
    with socket.create_server(("127.0.0.1", 0)) as taken:
        done = sandbox.cli("serve", "--http", taken.getsockname()[1], code=2, env=TOKENS)
    assert "Address already in use" in done.stderr
