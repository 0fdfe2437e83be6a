"""The official SDK against real servers, over stdio and over HTTP on loopback."""

import base64
import json
import os
import signal
import socket
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
import trio
import trio.testing

from actors import OutcomeUnknown
from actors.agent._mcp import MCPServer, MCPToolError, Unreachable
from tests.actors.agent import mcp_server
from tests.support.sandbox import alive, until

SECRET = "hunter2-hunter2"


def stdio(sandbox, mode="", **options):
    args = ["-S", mcp_server.__file__, sandbox.folder, "s", mode]
    env = {sandbox.MARK: sandbox.env[sandbox.MARK], "KEY": SECRET}
    return MCPServer.stdio("s", sys.executable, args, env=env, **options)


def started(sandbox):
    return [int(line.split()[-1]) for line in (sandbox.folder / "starts").read_text().splitlines()]


def said(text):
    return [{"type": "text", "text": text}]


async def wait_for(condition):
    await trio.to_thread.run_sync(until, condition)


@pytest.fixture
async def mcp(sandbox, nursery):
    from actors.agent._mcp_client import Connections  # Slow, so not in workers that only collect.

    return Connections(nursery)


async def test_concurrent_calls_share_one_server(sandbox, mcp):
    server = stdio(sandbox)
    async with trio.open_nursery() as calls:
        for _ in range(3):
            calls.start_soon(mcp.call, server, "send", {"gate": "gate"})
        await wait_for(lambda: len(sandbox.ledger()) == 3)
        sandbox.open("gate")
    assert len(started(sandbox)) == 1


async def test_a_server_gets_its_env_and_the_tag_but_no_api_key(sandbox, mcp, monkeypatch):
    monkeypatch.setenv("PERDURE_TAG", "tag")
    monkeypatch.setenv("ANTHROPIC_API_KEY", "dummy")
    for variable, value in {
        "KEY": SECRET,
        "PERDURE_TAG": "tag",
        "ANTHROPIC_API_KEY": "unset",
    }.items():
        assert await mcp.call(stdio(sandbox), "read", {"variable": variable}) == said(value)


async def test_results_become_content_that_the_api_accepts(sandbox, mcp):
    async def convert(*content, **more):
        reply = {"result": {"content": content, **more}}
        return await mcp.call(stdio(sandbox), "read", {"reply": reply})

    png = {"type": "base64", "media_type": "image/png", "data": "AAAA"}
    assert await convert(
        *said(" \n"),
        {"type": "image", "mimeType": "image/png", "data": "AAAA"},
        {"type": "image", "mimeType": "image/bmp", "data": "AAAA"},
        {"type": "resource", "resource": {"uri": "file:///a", "text": "inside"}},
        {"type": "resource_link", "uri": "file:///b", "name": "b"},
    ) == [
        {"type": "image", "source": png},
        *said("[3 bytes of image/bmp left out]"),
        *said("inside"),
        *said("b: file:///b"),
    ]
    assert await convert(structuredContent={"n": 1}) == said('{"n": 1}')
    assert await convert() == said("(no output)")
    assert await convert({"type": "video"}, *said("kept")) == [
        *said("[content that does not follow the protocol left out]"),
        *said("kept"),
    ]
    bare = {"reply": {"result": {"structuredContent": {"n": 1}}}}
    assert await mcp.call(stdio(sandbox), "read", bare) == said('{"n": 1}')


async def test_an_error_reply_hides_secrets_and_keeps_the_server(sandbox, mcp):
    for reply in (
        {"result": {"content": said(f"bad key {SECRET}"), "isError": True}},
        {"error": {"code": -32000, "message": f"bad key {SECRET}"}},
    ):
        with pytest.raises(MCPToolError, match=r"^bad key \[hidden\]$"):
            await mcp.call(stdio(sandbox), "send", {"reply": reply})
    assert len(started(sandbox)) == 1


async def test_a_server_that_exits_in_a_call_is_replaced(sandbox, mcp):
    with pytest.raises(OutcomeUnknown, match="its process ended"):
        await mcp.call(stdio(sandbox), "send", {"die": "now"})
    assert await mcp.call(stdio(sandbox), "read", {}) == said("s did read")
    assert (sandbox.ledger(), len(started(sandbox))) == (["s send", "s read"], 2)


async def test_a_server_that_dies_between_calls_leaves_none_in_doubt(sandbox, mcp):
    await mcp.ready(stdio(sandbox))
    os.kill(pid := started(sandbox)[0], signal.SIGKILL)
    os.waitid(os.P_PID, pid, os.WEXITED | os.WNOWAIT)
    await trio.testing.wait_all_tasks_blocked()
    assert await mcp.call(stdio(sandbox), "send", {}) == said("s did send")


async def test_a_call_that_hangs_is_cut_off_and_its_server_stopped(sandbox, mcp):
    await mcp.ready(stdio(sandbox))
    mcp._links["s"]._server = stdio(
        sandbox, timeout=0.2
    )  # The start must not race a short timeout.
    with pytest.raises(OutcomeUnknown, match=r"no answer in 0\.2 s"):
        await mcp.call(stdio(sandbox), "send", {"gate": "never"})
    assert await mcp.call(stdio(sandbox), "read", {}) == said("s did read")
    assert [alive(pid) for pid in started(sandbox)] == [False, True]


async def test_a_cancelled_call_leaves_the_server_usable(sandbox, mcp):
    async with trio.open_nursery() as calls:
        calls.start_soon(mcp.call, stdio(sandbox), "send", {"gate": "gate"})
        await wait_for(sandbox.ledger)
        calls.cancel_scope.cancel()
    sandbox.open("gate")
    assert await mcp.call(stdio(sandbox), "read", {}) == said("s did read")
    assert len(started(sandbox)) == 1


async def test_a_server_that_never_initialises_is_stopped(sandbox, mcp):
    with pytest.raises(Unreachable, match=r"'s' could not be reached: no answer in 0\.3 s"):
        await mcp.call(stdio(sandbox, "mute", timeout=0.3), "send", {})
    assert not sandbox.processes()


async def test_a_server_may_log_to_stdout(sandbox, mcp):
    assert await mcp.call(stdio(sandbox, "chatty"), "send", {}) == said("s did send")


async def test_a_server_that_cannot_start_is_unreachable(sandbox, mcp):
    with pytest.raises(Unreachable, match=r"No such file.*absent"):
        await mcp.ready(MCPServer.stdio("s", sandbox.folder / "absent"))
    with pytest.raises(Unreachable, match="its process ended"):
        await mcp.ready(MCPServer.stdio("s", sys.executable, ["-S", "-c", "pass"]))


async def test_every_page_is_listed_whatever_its_schemas(sandbox, mcp):
    listed = await mcp.list_tools(stdio(sandbox, "odd"))
    assert [(remote.tool, remote.input_schema) for remote in listed] == [
        (tool["name"], tool["inputSchema"]) for tool in mcp_server.ODD
    ]


async def test_paging_is_bounded(sandbox, mcp):
    with pytest.raises(Unreachable, match="more than 100 pages"):
        await mcp.list_tools(stdio(sandbox, "endless"))


@pytest.mark.parametrize("option", [{"approval": ["sendd"]}, {"idempotent": {"sendd": False}}])
async def test_a_misspelt_override_is_refused(sandbox, mcp, option):
    with pytest.raises(Unreachable, match=r"no tool 'sendd' \(did you mean 'send'"):
        await mcp.list_tools(stdio(sandbox, **option))


class Handler(BaseHTTPRequestHandler):
    """Streamable HTTP with sessions, and its own OAuth server.

    A call's `status` is sent after its effect; 0 hangs up. `refusals` are sent in place of calls.
    """

    def do_POST(self):
        web, data = self.server, self.rfile.read(int(self.headers["Content-Length"]))
        if self.path == "/token":
            return self.send(*web.grant())
        request = json.loads(data)
        if self.headers["Authorization"] != web.authorization:
            return self.send(401, f"bad token: {self.headers['Authorization']}")
        if self.headers["Mcp-Session-Id"] not in (None, web.session):
            return self.send(404)
        if "id" not in request:
            return self.send(202)
        params = request.get("params") or {}
        if request["method"] == "tools/call" and web.refusals:
            return self.send(*web.refusals.pop(0))
        if request["method"] == "tools/list" and web.pages:
            reply = {"jsonrpc": "2.0", "id": request["id"], **web.pages(params.get("cursor"))}
            return self.send(200, json.dumps(reply))
        body = web.mcp.answer(request)
        if status := params.get("arguments", {}).get("status", 200):
            self.send(status, body if status == 200 else "")

    def do_GET(self):
        origin = self.server.origin
        if self.path == "/.well-known/oauth-authorization-server":
            ends = {"authorization_endpoint": f"{origin}/no", "token_endpoint": f"{origin}/token"}
            return self.send(200, json.dumps({"issuer": origin, **ends}))
        self.send(404 if "well-known" in self.path else 405)

    do_DELETE = do_GET

    def send(self, status, body="", retry_after="0"):
        self.send_response_only(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Mcp-Session-Id", self.server.session)
        self.send_header("Retry-After", retry_after)
        self.send_header("Location", "/mcp")
        self.end_headers()
        self.wfile.write(body.encode())


@pytest.fixture
def web(sandbox):
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as web:
        web.mcp, web.session = mcp_server.Server(sandbox.folder, "s"), "first"
        web.authorization, web.refusals, web.pages = f"Bearer {SECRET}", [], None
        web.origin = f"http://127.0.0.1:{web.server_port}"
        web.url = f"{web.origin}/mcp?key={SECRET}"
        web.server = MCPServer.http("s", web.url, headers={"Authorization": f"Bearer {SECRET}"})
        threading.Thread(target=web.serve_forever, args=[0.02]).start()
        yield web
        web.shutdown()


@pytest.mark.parametrize("status", [0, 408, 500, 503, 504])
async def test_an_http_call_with_no_reply_is_in_doubt_and_not_resent(sandbox, web, mcp, status):
    with pytest.raises(OutcomeUnknown):
        await mcp.call(web.server, "send", {"status": status})
    assert await mcp.call(web.server, "read", {}) == said("s did read")
    assert sandbox.ledger() == ["s send", "s read"]


async def test_an_expired_http_session_is_renewed(sandbox, web, mcp):
    await mcp.ready(web.server)
    web.session = "second"
    assert await mcp.call(web.server, "send", {}) == said("s did send")
    assert sandbox.ledger() == ["s send"]


async def test_a_refused_connection_leaves_no_call_in_doubt(web, mcp):
    await mcp.ready(web.server)
    web.shutdown()
    web.socket.shutdown(socket.SHUT_RDWR)  # Stop listening, but keep the port from others.
    with pytest.raises(Unreachable, match="ConnectError"):
        await mcp.call(web.server, "send", {})


async def test_a_rejected_key_is_reported_without_the_url(web, mcp):
    with pytest.raises(Unreachable, match="HTTP 401") as raised:
        await mcp.ready(MCPServer.http("s", web.url))
    assert SECRET not in str(raised.value)


def rpc_error(code, message, id=1):
    return json.dumps({"jsonrpc": "2.0", "id": id, "error": {"code": code, "message": message}})


@pytest.mark.parametrize(
    "refusals",
    [
        *([(status, "no")] for status in (400, 401, 403, 413)),
        [(401, rpc_error(-32000, "no", None))],
        [(429, "", "3600")],
        [(429,)] * 3,
    ],
)
async def test_a_call_that_is_turned_away_is_not_in_doubt(sandbox, web, mcp, refusals):
    web.refusals = list(refusals)
    with pytest.raises(Unreachable, match=f"did not run the call: HTTP {refusals[0][0]}"):
        await mcp.call(web.server, "send", {})
    assert await mcp.call(web.server, "read", {}) == said("s did read")
    assert sandbox.ledger() == ["s read"]


@pytest.mark.parametrize(
    "refusals", [[(429,), (429,)], [(400, "Invalid session ID")], [(307,), (429,)]]
)
async def test_a_passing_refusal_is_overcome(sandbox, web, mcp, refusals):
    web.refusals = list(refusals)
    assert await mcp.call(web.server, "send", {}) == said("s did send")
    assert sandbox.ledger() == ["s send"]


@pytest.mark.parametrize(
    ("status", "code", "raised"),
    [(400, -32602, MCPToolError), (429, -32000, MCPToolError), (400, -32603, OutcomeUnknown)],
)
async def test_a_call_that_a_tool_may_have_seen_is_not_resent(
    sandbox, web, mcp, status, code, raised
):
    web.refusals = [(status, rpc_error(code, "half done"))]
    with pytest.raises(raised, match="half done"):
        await mcp.call(web.server, "send", {})
    assert not sandbox.ledger()


async def test_the_refusal_of_one_call_does_not_clear_another(sandbox, web, mcp):
    async def cut_off():
        with pytest.raises(OutcomeUnknown):
            await mcp.call(web.server, "send", {"gate": "gate", "status": 0})

    async with trio.open_nursery() as calls:
        calls.start_soon(cut_off)
        await wait_for(sandbox.ledger)
        web.refusals = [(403,)]
        with pytest.raises(Unreachable, match="HTTP 403"):
            await mcp.call(web.server, "send", {})
        sandbox.open("gate")
    assert sandbox.ledger() == ["s send"]


def page(names, cursor=None):
    tools = [{"name": name, "inputSchema": mcp_server.OBJECT} for name in names]
    return {"result": {"tools": tools, "nextCursor": cursor}}


@pytest.mark.parametrize(
    "pages",
    [
        [(None, page("a", "")), ("", page("b"))],
        [(None, page("a", "2")), ("2", page("b", "")), ("", page("a", "2"))],
        [(None, page("ab", "")), ("", {"error": {"code": -32602, "message": "bad cursor"}})],
        [(None, page("", "x")), ("x", page("a", "x")), ("x", page("b", "x")), ("x", page("", "x"))],
    ],
)
async def test_odd_cursors_list_each_tool_once(web, mcp, pages):
    asked = []
    web.pages = lambda cursor: asked.append(cursor) or pages[len(asked) - 1][1]
    assert [remote.tool for remote in await mcp.list_tools(web.server)] == ["a", "b"]
    assert asked == [cursor for cursor, _ in pages]


async def test_a_server_that_ignores_its_cursor_is_refused(web, mcp):
    web.pages = lambda _: page("a", "2")
    with pytest.raises(Unreachable, match="in a circle"):
        await mcp.list_tools(web.server)


async def test_a_password_in_the_url_is_sent(web, mcp):
    web.authorization = f"Basic {base64.b64encode(b'ann:pw').decode()}"
    server = MCPServer.http("s", web.url.replace("//", "//ann:pw@"))
    assert await mcp.call(server, "read", {}) == said("s did read")


@pytest.fixture
def oauth(web):
    """The server behind the SDK's OAuth. Its token endpoint grants what `web` now accepts."""
    from unittest.mock import AsyncMock

    from mcp.client.auth.extensions.client_credentials import ClientCredentialsOAuthProvider

    storage = AsyncMock(**{"get_tokens.return_value": None, "get_client_info.return_value": None})
    url = f"{web.origin}/mcp"
    web.grant = lambda: (200, json.dumps({"access_token": web.authorization.split()[1]}))
    auth = ClientCredentialsOAuthProvider(
        server_url=url, storage=storage, client_id="id", client_secret="pw", issuer=web.origin
    )
    return MCPServer.http("s", url, auth=auth)


async def test_an_expired_token_is_renewed_and_no_token_is_shown(sandbox, web, oauth, mcp):
    await mcp.ready(oauth)
    web.authorization = "Bearer second-token"
    echo = {"result": {"content": said(f"{SECRET} second-token")}}
    assert await mcp.call(oauth, "send", {"reply": echo}) == said("[hidden] [hidden]")
    assert sandbox.ledger() == ["s send"]


async def test_a_call_is_in_doubt_if_it_is_cut_off_after_a_renewal(sandbox, web, oauth, mcp):
    await mcp.ready(oauth)
    web.authorization = "Bearer second-token"
    with pytest.raises(OutcomeUnknown):
        await mcp.call(oauth, "send", {"status": 0})
    assert sandbox.ledger() == ["s send"]


async def test_a_failed_renewal_is_not_in_doubt_and_quotes_nothing(web, oauth, mcp, caplog):
    await mcp.ready(oauth)
    web.authorization, web.grant = "Bearer second-token", lambda: (400, "bad client-password")
    for _ in ("in a call", "in connecting"):
        with pytest.raises(Unreachable, match=r"auth= raised OAuthTokenError \(HTTP 400") as raised:
            await mcp.call(oauth, "send", {})
        assert "client-password" not in f"{raised.value} {caplog.text}"


@pytest.fixture
def sdk_url():
    import uvicorn
    from mcp.server.mcpserver import MCPServer as Official
    from mcp.types import ToolAnnotations

    official = Official("sums", log_level="WARNING")

    @official.tool(annotations=ToolAnnotations(read_only_hint=True))
    async def add(a: int, b: int) -> int:
        return a + b

    config = uvicorn.Config(official.streamable_http_app(), log_config=None, ws="none")
    server = uvicorn.Server(config)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        thread = threading.Thread(target=server.run, args=[[listener]])
        thread.start()
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}/mcp"
        finally:
            server.should_exit = True
            thread.join()


async def test_the_sdks_own_http_server_is_understood(sdk_url, mcp):
    server = MCPServer.http("sums", sdk_url)
    (add,) = await mcp.list_tools(server)
    assert (add.tool, add.idempotent, add.input_schema["required"]) == ("add", True, ["a", "b"])
    assert await mcp.call(server, "add", {"a": 2, "b": 3}) == said("5")
    with pytest.raises(MCPToolError, match="valid integer"):
        await mcp.call(server, "add", {"a": "two", "b": 3})
