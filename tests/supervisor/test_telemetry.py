"""The real SDK and OTLP exporter, against a collector on loopback."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from actors._journal.stores.address import Address
from chaos.mock import Fault, MockAnthropic, Reply, tool_use
from supervisor._telemetry.cursor import Cursor
from supervisor._views.reader import Reader
from tests.support.sandbox import until

AGENT = """
from actors.agent import Agent, Price

@tool
def look(word: str) -> str:
    return "SECRET result"

@tool(idempotent=True)
def wait() -> str:
    raise ValueError("SECRET error")

helper = Agent("SECRET system", model="unlisted", tools=[look, wait], price=Price(10, 50))
"""
PLAIN = """
@tool
def step() -> int:
    return 1

@actor
async def child(ctx: Context) -> int:
    return await ctx.call(step)

@actor
async def gated(ctx: Context) -> int:
    await ctx.call(step)
    note("waiting")
    while not (HERE / "gate").exists():
        await trio.sleep(0.01)
    return await ctx.call(step)

@actor
async def parent(ctx: Context) -> int:
    return await (await ctx.spawn(child, {})).result()
"""


class Collector(BaseHTTPRequestHandler):
    def do_POST(self):
        server, body = self.server, self.rfile.read(int(self.headers["Content-Length"]))
        if server.hung:
            server.released.wait()
            return
        server.raw += body
        if self.path == "/v1/traces":
            for each in ExportTraceServiceRequest.FromString(body).resource_spans:
                server.spans += each.scope_spans[0].spans
        else:
            for each in ExportMetricsServiceRequest.FromString(body).resource_metrics:
                server.metrics |= {metric.name: metric for metric in each.scope_metrics[0].metrics}
        self.send_response(200)
        self.send_header("Content-Length", "0")
        self.end_headers()

    def log_message(self, *_):
        pass


@pytest.fixture
def collector():
    with ThreadingHTTPServer(("127.0.0.1", 0), Collector) as server:
        server.spans, server.metrics, server.raw = [], {}, b""
        server.hung, server.released = False, threading.Event()
        endpoint = f"http://127.0.0.1:{server.server_port}"
        server.env = {"PERDURE_OTEL": "1", "OTEL_EXPORTER_OTLP_ENDPOINT": endpoint}
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        yield server
        server.released.set()
        server.shutdown()


def attributes(item):
    return {a.key: getattr(a.value, a.value.WhichOneof("value")) for a in item.attributes}


def cursor_is_at_the_end(sandbox, id):
    """Between a collector's answer and the cursor's commit, a kill would send a batch twice."""
    with Reader(Address(sandbox.store), "").reading() as store:
        places = {number: place.seq for number, place in Cursor(store, 0).places.items()}
        return places == {(number := store.find("", id).number): store.last_seq(number)}


def test_an_agent_has_one_trace_through_kills_of_its_journal_and_actor(sandbox, collector):
    sandbox.app(AGENT)
    script = [
        tool_use("look", word="SECRET argument"),
        Reply(tool_use("wait"), faults=[Fault.hang()]),
        "SECRET answer",
    ]
    with MockAnthropic(script) as mock:
        input = json.dumps({"prompt": "SECRET prompt"})
        env = collector.env | mock.env
        client = sandbox.start("run", "app.py:helper", "--id", "a", "--input", input, env=env)
        until(lambda: len(mock.requests) == 2 and mock.requests[1].stalled)
        sandbox.kill("journal")
        sandbox.kill("actor")
        sandbox.finish(client)

    spans, shown = collector.spans, sandbox.show("a")
    assert [(span.name, attributes(span).get("error.type")) for span in spans] == [
        ("chat unlisted", None),
        ("execute_tool look", None),
        ("chat unlisted", "interrupted"),
        ("attempt", "crash"),
        ("chat unlisted", None),
        ("execute_tool wait", "ValueError"),
        ("chat unlisted", None),
        ("attempt", None),
        ("invoke_agent helper", None),
    ]
    *children, root = spans
    chats = [attributes(span) for span in spans if span.name.startswith("chat")]
    assert {chat["gen_ai.request.model"] for chat in chats} == {"unlisted"}
    calls = [attributes(span) for span in spans if span.name.startswith("execute_tool")]
    sent = [message["content"][0] for message in mock.requests[-1].messages[1::2]]
    assert [call["gen_ai.tool.call.id"] for call in calls] == [block["id"] for block in sent]
    assert len({span.span_id for span in spans}) == len(spans) and not root.parent_span_id
    assert {(s.trace_id, s.parent_span_id) for s in children} == {(root.trace_id, root.span_id)}
    for span in children:
        assert root.start_time_unix_nano <= span.start_time_unix_nano <= span.end_time_unix_nano
    assert b"SECRET" not in collector.raw
    cost = sum(attributes(span).get("perdure.cost_usd", 0) for span in children)
    assert cost == pytest.approx(shown["usage"]["cost_usd"])
    assert attributes(root)["gen_ai.usage.output_tokens"] == shown["usage"]["output_tokens"]

    tokens = collector.metrics["gen_ai.client.token.usage"].histogram.data_points
    assert sum(point.sum for point in tokens) == sum(r.tokens for r in mock.requests if r.completed)
    (runs,) = collector.metrics["perdure.runs"].sum.data_points
    assert (runs.as_int, attributes(runs)["perdure.run.status"]) == (1, "completed")

    (first,) = shown["crashes"]
    assert [call["name"] for call in first["repeated"]] == ["agent.turn"]
    assert first["tokens"] == shown["usage"]["cut_off_tokens"] > 0
    assert first["cost_usd"] == shown["usage"]["cut_off_cost_usd"]


def test_off_imports_nothing_and_spans_outlast_a_hung_collector_and_a_killed_daemon(
    sandbox, collector
):
    sandbox.app(PLAIN)
    shadow = (
        sandbox.folder / "bare" / "opentelemetry"
    )  # It hides the SDK, and tells if it is imported.
    shadow.mkdir(parents=True)
    (shadow / "__init__.py").write_text(f"open({str(shadow / 'seen')!r}, 'w').close()")
    bare = collector.env | {"PYTHONPATH": str(shadow.parent)}
    sandbox.cli("run", "app.py:child", "--id", "before", env=bare | {"PERDURE_OTEL": ""})
    assert not (shadow / "seen").exists()
    for command in (["run", "app.py:child"], ["serve"]):
        assert "otel extra" in sandbox.cli(*command, env=bare, code=2).stderr

    collector.hung = True
    assert sandbox.cli("run", "app.py:parent", "--id", "p", env=collector.env).stdout == "1\n"
    assert collector.spans == []

    collector.hung = False
    daemon = sandbox.start("serve", env=collector.env)
    until(lambda: sum(not span.parent_span_id for span in collector.spans) == 2)
    with sandbox.client() as api:
        api.fork("before", at=api.show("before")["events"], new_id="f")
    until(lambda: sum(not span.parent_span_id for span in collector.spans) == 3)
    client = sandbox.start("run", "app.py:gated", "--id", "g", env=collector.env)
    until(lambda: sandbox.ledger() and cursor_is_at_the_end(sandbox, "g"))
    daemon.kill()
    daemon.wait()
    sandbox.open("gate")
    sandbox.finish(client)

    roots = {attributes(s)["perdure.run.id"]: s for s in collector.spans if not s.parent_span_id}
    parent, (link,) = roots["p"], roots["p/1"].links
    assert (link.trace_id, link.span_id) == (parent.trace_id, parent.span_id)
    assert {span.trace_id for span in collector.spans} == {r.trace_id for r in roots.values()}
    assert roots.keys() == {"p", "p/1", "f", "g"}
    forked = [span.name for span in collector.spans if span.trace_id == roots["f"].trace_id]
    assert forked == ["attempt", "invoke_workflow child"]
    assert len({span.span_id for span in collector.spans}) == len(collector.spans)
    trace = [s for s in collector.spans if s.trace_id == roots["g"].trace_id]
    assert [(span.name, attributes(span).get("perdure.cause")) for span in trace] == [
        ("execute_tool step", None),
        ("attempt", "the supervisor died"),
        ("execute_tool step", None),
        ("attempt", None),
        ("invoke_workflow gated", None),
    ]
