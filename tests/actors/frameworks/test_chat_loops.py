"""The loops that docs/chat.md gives for the frameworks' agents."""

import runpy
import threading

import agents
import pytest

from chaos import Simulation
from chaos._checkers import streams
from chaos.mock import Fault, MockAnthropic, MockOpenAI, Reply
from tests.test_docs import BLOCK, ROOT

SOURCES = {title: body for _, title, body in BLOCK.findall((ROOT / "docs/chat.md").read_text())}


def texts(request):
    contents = [message["content"] for message in request.messages]
    return [y for x in contents for y in ([x] if isinstance(x, str) else [b["text"] for b in x])]


@pytest.mark.parametrize("name", ["pydantic", "openai", "langchain"])
def test_a_loop_streams_remembers_and_outlives_a_stop_and_a_failure(name, tmp_path, monkeypatch):
    def script(request):
        if (said := texts(request)[-1]) == "bad":
            return Fault.error(400, "not allowed")
        return Reply(f"about {said}", pause=threading.Event() if said == "ramble" else None)

    def read_until(kind, value=None):
        for item in sim.stream("c", seen[-1]["cursor"] if seen else None):
            seen.append(item)
            if item["kind"] == kind and value in (None, item["value"]):
                return

    (path := tmp_path / "loop.py").write_text(SOURCES[f"{name}_chat.py"])
    monkeypatch.setattr("agents.models._openai_shared._use_responses_by_default", False)
    agents.set_tracing_disabled(True)
    seen = []
    with (MockOpenAI if name == "openai" else MockAnthropic)(script) as mock, Simulation() as sim:
        closing = {f"{x}_CUSTOM_HEADERS": "Connection: close" for x in ("ANTHROPIC", "OPENAI")}
        for key, value in (mock.env | closing | {"ANTHROPIC_API_URL": mock.url}).items():
            monkeypatch.setenv(key, value)
        monkeypatch.setattr("chaos._simulation.world._SETTLE_S", 0.05)  # A reply hangs on purpose.
        sim.send("c", "one", start=runpy.run_path(str(path))["chat"])
        read_until("status", {"status": "waiting", "reason": None})
        sim.send("c", "ramble")
        read_until("text")
        sim.interrupt("c")
        read_until("reset")
        sim.send("c", "bad")
        read_until("status", {"status": "waiting", "reason": None})
        sim.send("c", "two")
        read_until("reply")
        sim.cancel("c")
        read_until("")
        assert texts(mock.requests[-1]) == ["one", "about one", "ramble", "two"]
        assert [x["value"] for x in seen if x["kind"] == "reply"] == ["about one", "about two"]
        assert [x for x in streams.problems(seen, []) if "log has" not in x] == []
