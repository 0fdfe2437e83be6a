import os
import sys

import httpx
import pytest

from actors import RunParked, UsageError
from chaos.mock import MockAnthropic, tool_use
from scripts.benchmarks.steps import brief
from supervisor._cli import parser
from supervisor._cli.dashboard import dashboard as command
from tests.support.sandbox import until

APP = """
from actors.agent import Agent, Budget

@tool(approval=True)
def pay(amount: int) -> str:
    note(f"pay {amount}")
    return "paid"

clerk = Agent("Be brief.", model="unlisted", tools=[pay], budget=Budget(max_tokens=10))

@actor
async def office(ctx: Context) -> str:
    return (await (await ctx.spawn(clerk, {"prompt": "Pay."}, id="clerk")).result()).output
"""


@pytest.fixture
def mock(sandbox, monkeypatch):
    """The test and the dashboard share one environment, so one spawner imports the SDK."""
    script = [[tool_use("pay", amount=2**70)], [tool_use("pay", amount=5)], "Paid \u202e5."]
    with MockAnthropic(script) as mock:
        for name, value in {**mock.env, "PERDURE_STORE": sandbox.store}.items():
            monkeypatch.setenv(name, value)
        yield mock


def session(link):
    origin, token = link.split("/#token=")
    headers = {"authorization": f"Bearer {token}", "origin": origin}
    return httpx.Client(base_url=origin, headers=headers, trust_env=False, timeout=120)


def test_only_its_own_page_gets_in_and_its_answers_carry_an_agent_to_the_end(
    sandbox, dashboard, mock
):
    with dashboard(os.environ) as link, session(link) as http:
        cancel = {"verb": "cancel", "id": "office"}
        for headers, status in [
            ({"authorization": ""}, 401),
            ({"authorization": "Bearer wrong"}, 401),
            ({"host": f"example.org:{http.base_url.port}"}, 403),
            ({"origin": "http://127.0.0.1:1"}, 403),
            ({"origin": "null"}, 403),
        ]:
            assert http.get("/api/runs", headers=headers).status_code == status
            assert http.post("/api/act", json=cancel, headers=headers).status_code == status
        bare = http.build_request("POST", "/api/act", json=cancel)
        del bare.headers["origin"]
        refused = http.send(bare)
        assert (refused.status_code, refused.headers["connection"]) == (403, "close")
        assert "default-src 'none'" in http.get("/").headers["content-security-policy"]
        for query in ("status=odd", "before=-1", "since=soon", "colour=red"):
            assert http.get(f"/api/runs?{query}").status_code == 400
        assert http.post("/api/act", content=b"{").status_code == 400
        assert "no run 'office'" in http.post("/api/act", json=cancel).json()["error"]
        assert http.get("/api/runs").json() == {"runs": [], "older": None}
        assert not os.path.exists(sandbox.store)

        def get(path, **query):
            return http.get(f"/api/{path}", params=query).raise_for_status().json()

        def act(verb, **fields):
            return http.post("/api/act", json={"verb": verb, "id": "clerk", **fields}).json()

        def question():
            (call,) = until(lambda: [c for r in get("inbox")["parked"] for c in r["approvals"]])
            return call.pop("arguments"), {"step": call["step"], "seq": call["seq"]}

        target = f"{sandbox.app(APP)}:office"
        with sandbox.client() as client:  # It keeps one supervisor up, but waits for nothing more.
            with pytest.raises(RunParked):
                client.run(target, id="office")
            (card,) = get("inbox")["parked"]
            assert card["raise"].items() >= {"id": "clerk", "cap": "max_tokens", "now": 10}.items()
            assert "positive" in act("resume", caps={"max_tokens": 0})["error"]
            stale = {"id": "clerk", "attempt": card["attempt"] - 1}
            assert "has gone on" in act("resume", parked=stale, caps={"max_tokens": 1e6})["error"]
            assert "another run now has its id" in act("cancel", number=999)["error"]
            assert "from 1 to" in act("fork")["error"]
            assert http.get("/api/repeats?id=clerk&at=").status_code == 400
            assert act("resume", caps={"max_tokens": 1e6}) == {"id": "clerk", "by": "dashboard"}
            arguments, first = question()
            assert str(2**70) in arguments
            act("deny", text="too much", **first)
            _, second = question()
            assert "already been answered" in act("approve", **first)["error"]
            act("approve", **second)
            until(lambda: get("counts")["counts"] == {"completed": 2})
            roles = [(row["role"], row["depth"]) for row in get("processes")["processes"]]
            assert roles[0] == ("supervisor", 0) and ("journal", 1) in roles
            for i in range(51):
                client.start(brief, id=f"spare-{i}")

        assert sandbox.ledger() == ["pay 5"]
        parts = [part for m in get("conversation", id="clerk")["items"] for part in m["parts"]]
        assert [p["kind"] for p in parts] == ["text", "call", "error", "call", "result", "text"]
        assert "too much" in parts[2]["text"] and parts[-1]["text"] == "Paid \\u202e5."
        page = get("runs", status="queued")
        rest = get("runs", status="queued", before=page["older"])
        ids = [run["id"] for run in page["runs"] + rest["runs"]]
        assert ids == [f"spare-{i}" for i in range(50, -1, -1)] and rest["older"] is None
        assert [run["id"] for run in get("runs", actor="clerk", since="1h")["runs"]] == ["clerk"]

        with pytest.raises(UsageError, match="cannot listen on port"):
            command(arguments_for(sandbox, "--port", str(http.base_url.port)))


def arguments_for(sandbox, *more):
    return parser.build().parse_args(["dashboard", "--store", sandbox.store, *more])


def test_a_missing_extra_is_named(sandbox, monkeypatch):
    monkeypatch.setitem(sys.modules, "hypercorn", None)
    with pytest.raises(UsageError, match=r"needs hypercorn.*\[dashboard\]"):
        command(arguments_for(sandbox))
